"""The backward recurrence behind every estimator, and the checks that they share."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from pi_jax._base.checks import check_number, check_same_shape
from pi_jax._fast.doubling import chained

_LONGEST_SUM_IN_FLOAT32 = 2048  # over more steps, its rounding errors would add up
_MANY_STEPS, _MANY_NUMBERS = 1024, 2**18  # from which a lighter loop repays one more pass
_LONGEST_WINDOW_BY_PASSES = 16  # for a longer one, blocks are faster

# Within `keeping_gradients(True)`, `stop_gradient` is false unless it is given. The learner holds
# its targets fixed by other means, and so a user's estimator has true derivatives there too.
keeping_gradients = jax.make_user_context(False)

_FLAGS = ("terminated", "truncated")
_SCALARS: dict[str, Callable[[str, Any], None]] = {
    "gamma": functools.partial(check_number, low=0, high=1),
    "lam": functools.partial(check_number, low=0, high=1),
    "n": functools.partial(check_number, low=1, whole=True),
    "max_ratio": functools.partial(check_number, positive=True, infinite=True),
    "max_trace": functools.partial(check_number, positive=True, infinite=True),
}


class Link(NamedTuple):
    """The map from a later return G to `offset + factor * G`, or to `offset` where `cut`."""

    offset: Array
    factor: Any
    cut: Array

    def apply(self, later: Array) -> Array:
        # Selecting, where multiplying by 0 would not, keeps a NaN inside its own episode.
        return self.offset + self.factor * jnp.where(self.cut, 0, later)

    def then(self, later: "Link") -> "Link":
        return Link(self.apply(later.offset), self.factor * later.factor, self.cut | later.cut)


def backward(link: Callable[..., Link], *arrays: Array) -> Array:
    """Solve G_t = link(*arrays_t).apply(G_{t+1}). The first array gives shape and dtype.

    `link` must cut at the last step.
    """
    return lax.platform_dependent(
        cpu=lambda: _backward_by_loop(link, *arrays),
        default=lambda: chained(link(*arrays), jnp.zeros_like(arrays[0]), len(arrays[0])),
    )


def _backward_by_loop(link: Callable[..., Link], *arrays: Array) -> Array:
    """`link` runs inside the loop, so that each array is read once, unless the rollout is large."""
    shape, dtype = arrays[0].shape, arrays[0].dtype
    is_long = shape[0] > _LONGEST_SUM_IN_FLOAT32
    if shape[0] >= _MANY_STEPS and arrays[0].size >= _MANY_NUMBERS:
        whole = link(*arrays)
        varying = {name: x for name, x in whole._asdict().items() if jnp.ndim(x)}
        link, arrays = lambda row: whole._replace(**row), (varying,)  # type: ignore[assignment]

    def step(later: Array, row: Any) -> tuple[Array, Array]:
        offset, factor, cut = link(*row)
        widened = Link(offset.astype(later.dtype), jnp.asarray(factor, later.dtype), cut)
        current = widened.apply(later)
        return current, current.astype(dtype)

    with jax.enable_x64(True) if is_long else contextlib.nullcontext():
        last = jnp.zeros(shape[1:], jnp.float64 if is_long else dtype)
        return lax.scan(step, last, arrays, reverse=True)[1]


def windows(links: Link, bootstraps: Array, n: Any) -> Array:
    """Links t to t + n - 1, applied to `bootstraps[t + n - 1]`. The links share one factor."""
    if not len(bootstraps):
        return bootstraps
    is_short = isinstance(n, int) and n <= _LONGEST_WINDOW_BY_PASSES
    return lax.platform_dependent(
        cpu=lambda: (_windows_by_passes if is_short else _windows_by_blocks)(links, bootstraps, n),
        default=lambda: chained(links, bootstraps, jnp.clip(n, 1, len(bootstraps))),
    )


def _windows_by_passes(links: Link, bootstraps: Array, n: int) -> Array:
    """Each pass puts one more link in front of every window."""
    padding = [(0, n - 1)] + [(0, 0)] * (bootstraps.ndim - 1)
    offsets, cuts, lasts = (jnp.pad(x, padding) for x in (links.offset, links.cut, bootstraps))

    def extended(returns: Array, start: Array) -> tuple[Array, None]:
        offset, cut = (lax.dynamic_slice_in_dim(x, start, len(returns)) for x in (offsets, cuts))
        return Link(offset, links.factor, cut).apply(returns), None

    return lax.scan(extended, lasts[n - 1 :], jnp.arange(n), reverse=True)[0]


def _windows_by_blocks(links: Link, bootstraps: Array, n: Any) -> Array:
    """With time cut into blocks of n, a window is the end of one and the start of the next."""
    length, arrays = len(bootstraps), (links.offset, links.cut, bootstraps)
    is_known = isinstance(n, int)
    if is_known:
        arrays = jax.tree.map(lambda x: _side_by_side(x, n), arrays)
    offsets, cuts, bootstraps = arrays
    n, times = jnp.clip(n, 1, length), jnp.arange(len(offsets))
    identity = _identity(Link(offsets[0], links.factor, cuts[0]))

    def unless_first(is_first: Array, link: Link) -> Link:
        return jax.tree.map(functools.partial(jnp.where, is_first), identity, link)

    def from_block_start(earlier: Link, row: Any) -> tuple[Link, Array]:
        is_first, offset, cut, bootstrap = row
        prefix = unless_first(is_first, earlier).then(Link(offset, links.factor, cut))
        return prefix, prefix.apply(bootstrap)

    def to_block_end(later: Link, row: Any) -> tuple[Link, Array]:
        # The window of a block's first step is that block's last prefix, with nothing before it.
        is_first, offset, cut, rest = row
        suffix = unless_first(is_first, Link(offset, links.factor, cut).then(later))
        return suffix, suffix.apply(rest)

    prefixes = lax.scan(from_block_start, identity, (times % n == 0, offsets, cuts, bootstraps))[1]
    if is_known:
        rests = jnp.concatenate([prefixes[-1:], jnp.roll(prefixes[:-1], -1, axis=1)])
    else:
        rests = prefixes[jnp.minimum(times + n - 1, length - 1)]
    rows = (times % n == 0, offsets, cuts, rests)
    returns = lax.scan(to_block_end, identity, rows, reverse=True)[1]
    return _end_to_end(returns)[:length] if is_known else returns


def _identity(like: Link) -> Link:
    return Link(*map(jnp.full_like, like, (0, 1, 0)))


def _side_by_side(array: Array, size: int) -> Array:
    """[time, ...] as [size, blocks, ...], so that one short loop serves every block."""
    array = jnp.pad(array, [(0, -len(array) % size)] + [(0, 0)] * (array.ndim - 1))
    return array.reshape(len(array) // size, size, *array.shape[1:]).swapaxes(0, 1)


def _end_to_end(array: Array) -> Array:
    size, blocks, *batch = array.shape
    return array.swapaxes(0, 1).reshape(size * blocks, *batch)


def is_last_step(array: Array) -> Array:
    """True at the rollout's end, shaped to broadcast against `array`."""
    return (jnp.arange(len(array)) == len(array) - 1).reshape(-1, *[1] * (array.ndim - 1))


def estimator[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Check an estimator's arguments, cast them, compile it and apply `stop_gradient`.

    Flags arrive as booleans, and everything else in one float type of 32 bits or more.
    """
    signature = inspect.signature(function)

    @functools.partial(jax.jit, static_argnums=(2, 3))
    def compiled(arrays: dict[str, Array], scalars: Any, n: int | None, stop: bool) -> R:
        floats = [array for name, array in arrays.items() if name not in _FLAGS]
        dtype = functools.reduce(jnp.promote_types, (x.dtype for x in floats), jnp.float32)
        types = dict.fromkeys(_FLAGS, bool) | {"n": int}
        cast = {name: x.astype(types.get(name, dtype)) for name, x in (arrays | scalars).items()}
        result = function(**cast, **({} if n is None else {"n": n}))  # type: ignore[call-arg,arg-type]
        return lax.stop_gradient(result) if stop else result

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        arrays = signature.bind(*args, **kwargs).arguments
        stop = bool(arrays.pop("stop_gradient", not keeping_gradients.value))
        scalars = {name: arrays.pop(name) for name in _SCALARS if name in arrays}
        for name, value in scalars.items():
            _SCALARS[name](name, value)
            if np.ndim(value):
                raise ValueError(f"{name} must be a scalar; vmap over it to try several values")
        arrays = {k: x if hasattr(x, "dtype") else jnp.asarray(x) for k, x in arrays.items()}
        check_same_shape(**arrays)
        name, first = next(iter(arrays.items()))
        if first.ndim == 0:
            raise ValueError(f"{name} needs time on axis 0, but it is a scalar")
        # A known n can set a shape, which makes the loops shorter.
        known_n = "n" in scalars and not isinstance(scalars["n"], jax.Array)
        n = min(int(scalars.pop("n")), max(len(first), 1)) if known_n else None
        return compiled(arrays, scalars, n, stop)

    return checked
