"""The kinds of action space, and how other libraries' spaces are read as them."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pi_jax._base.checks import INT32_MAX, check_count, is_traced

# Libraries write "no bound" as infinity, or as the largest float.
_NO_BOUND = 1e38


@dataclasses.dataclass(frozen=True)
class Discrete:
    """The integers from 0 to `n` - 1."""

    n: int

    def __post_init__(self) -> None:
        vars(self)["n"] = check_count("the n of a Discrete space", self.n, 1, INT32_MAX)


@dataclasses.dataclass(frozen=True)
class MultiDiscrete:
    """Several choices at once: a vector whose i-th entry is an integer below `counts[i]`."""

    counts: tuple[int, ...]

    def __post_init__(self) -> None:
        if np.ndim(self.counts) != 1 or not len(self.counts):
            raise ValueError(f"a MultiDiscrete space needs a list of counts, got {self.counts!r}")
        vars(self)["counts"] = tuple(Discrete(n).n for n in np.asarray(self.counts).tolist())


@dataclasses.dataclass(frozen=True)
class Box:
    """Arrays of `shape` between `low` and `high`, which broadcast to it and may be infinite."""

    low: Any
    high: Any
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        sizes = self.shape if isinstance(self.shape, tuple | list) else [self.shape]
        vars(self)["shape"] = tuple(check_count("the shape of a Box", size) for size in sizes)
        for bound in (self.low, self.high):
            try:
                np.broadcast_to(np.empty(np.shape(bound), bool), self.shape)
            except ValueError:
                raise ValueError(
                    f"a Box of shape {self.shape} has a bound of shape {np.shape(bound)}"
                ) from None
        if not is_traced(self.low, self.high):
            low, high = np.asarray(self.low), np.asarray(self.high)
            if not np.all((low <= high) & (low < np.inf) & (high > -np.inf)):
                raise ValueError(
                    f"a Box holds no action between low = {low.tolist()} and high = {high.tolist()}"
                )

    def lacks_a_bound(self) -> bool:
        """Whether some bound is known to be missing. A traced one is not."""
        bounds = [bound for bound in (self.low, self.high) if not is_traced(bound)]
        return any(np.any(np.abs(np.asarray(bound, float)) >= _NO_BOUND) for bound in bounds)

    def from_unit(self, action: Array) -> Array:
        """Map a flat `action` from [-1, 1] into the box and clip it, so that units do not matter.

        With two bounds, ±1 are the bounds. Otherwise [-1, 1] is moved no further than it takes to
        fit inside. Far from 0 a step of 1 would be lost, so the unit is at least 2% of the bound.
        """
        action = action.reshape(*action.shape[:-1], *self.shape)
        low, high = (jnp.asarray(bound, action.dtype) for bound in (self.low, self.high))
        is_bounded = (low > -_NO_BOUND) & (high < _NO_BOUND)
        open_radius = jnp.maximum(1, jnp.abs(jnp.clip(0, low, high)) / 50)
        open_centre = jnp.clip(0, low + open_radius, high - open_radius)
        radius = jnp.where(is_bounded, (high - low) / 2, open_radius)
        centre = jnp.where(is_bounded, (high + low) / 2, open_centre)
        return jnp.clip(centre + radius * action, low, high)


Space = Discrete | MultiDiscrete | Box


def any_action(space: Space, *batch: int) -> Array:
    """Zeros with the shape and type of an action, or of a batch of them."""
    if isinstance(space, Box):
        return jnp.zeros((*batch, *space.shape), jnp.float32)
    return jnp.zeros(
        batch if isinstance(space, Discrete) else (*batch, len(space.counts)), jnp.int32
    )


def read_action_space(space: Any) -> Space:
    """A space in the style of gymnax or Gymnasium as one of ours."""
    if _is_one_index(space):
        return Discrete(int(space.n))
    if np.ndim(getattr(space, "nvec", 0)) == 1 and not np.any(getattr(space, "start", 0)):
        return MultiDiscrete(space.nvec)
    is_box = all(hasattr(space, name) for name in ("low", "high", "shape", "dtype"))
    if is_box and jnp.issubdtype(space.dtype, jnp.floating):
        return Box(space.low, space.high, space.shape)
    raise ValueError(
        f"env has an unsupported action space, {type(space).__name__}; "
        "expected one integer from 0 to n - 1, a MultiDiscrete vector of those, or a Box of floats"
    )


def read_categories(space: Any, obs: Any) -> Any:
    """The tree of `Env.categories`, from an observation space and the shapes of an observation.

    A wrapper may change the observations and pass the old space on, so both must agree.
    """
    children = getattr(space, "spaces", None)
    if hasattr(children, "get") and isinstance(obs, dict):
        return {name: read_categories(children.get(name), obs[name]) for name in obs}  # type: ignore[union-attr]
    if isinstance(children, list | tuple) and type(obs) is tuple and len(children) == len(obs):
        return tuple(map(read_categories, children, obs))
    if _is_one_index(space) and jnp.issubdtype(getattr(obs, "dtype", float), jnp.integer):
        return Discrete(int(space.n))
    return None


def _is_one_index(space: Any) -> bool:
    """An attribute `n` is not enough: MultiBinary has one too."""
    if not hasattr(space, "n") or np.ndim(space.n):
        return False
    if any(np.count_nonzero(getattr(space, name, 0)) for name in ("start", "low")):
        return False
    if jnp.issubdtype(getattr(space, "dtype", int), jnp.inexact):
        return False
    if hasattr(space, "shape") or not hasattr(space, "sample"):
        return getattr(space, "shape", ()) == ()
    return getattr(jax.eval_shape(space.sample, jax.random.key(0)), "shape", None) == ()
