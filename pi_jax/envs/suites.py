"""Brax, Jumanji and Navix. Each is used without its auto-reset, which loses what we need."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from pi_jax._base.fingerprints import ByValue
from pi_jax._base.part import static
from pi_jax.envs import foreign_wrappers as wrappers
from pi_jax.envs.base import Env, Transition
from pi_jax.envs.spaces import Box, Discrete

_MAX_JOINT_ACTIONS = 100_000
_BRAX_TIME_LIMIT = 1000
_BRAX_LIMIT_NAMES = (*wrappers.LIMIT_NAMES, "episode_length")
# Brax and Jumanji give their own wrappers the same names.
_RESETS, _BATCHES = "AutoResetWrapper", ("VmapWrapper", "VmapAutoResetWrapper")


class SuiteEnv(Env):
    source: ByValue = static()
    name: str | None = static(default=None)
    options: tuple[tuple[str, Any], ...] = static(default=())  # arguments of the constructor

    def label(self) -> str | None:
        return self.name

    def _settings(self) -> dict[str, Any]:
        own = {
            k: v for k, v in super()._settings().items() if k not in ("source", "name", "options")
        }
        return dict(self.options) | own

    def _with_settings(self, changes: dict[str, Any]) -> Any:
        if rebuilt := sorted(changes.keys() & dict(self.options).keys()):
            raise ValueError(f"env.{rebuilt[0]} builds the environment: give it to pi.envs.make")
        return super()._with_settings(changes)


def _as_physics(method: Any) -> Any:
    """A GPU's usual products keep ten bits, which is too few for contacts."""

    @functools.wraps(method)
    @jax.jit  # traced once for its several uses, which take seconds each
    def precise(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return method(*arguments)

    return precise


class BraxEnv(SuiteEnv):
    max_steps: int = _BRAX_TIME_LIMIT

    def __post_init__(self) -> None:
        self._require("max_steps", 1, _episode_limit(self.source.value) or math.inf, whole=True)

    @_as_physics
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        state = self.source.value.reset(key)
        return state.obs, (state, jnp.int32(0))

    @_as_physics
    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> Transition:
        env = self.source.value
        inner, time = env.step(_copied(state[0]), action), state[1] + 1
        terminated = jnp.logical_and(inner.done, jnp.logical_not(inner.info.get("truncation", 0)))
        others = [x for x in wrappers.layers(env) if not _is_own(x, "brax", "EpisodeWrapper")]
        if any(wrappers.limits_in(layer, _BRAX_LIMIT_NAMES) for layer in others):
            # Only Brax's own wrapper is sure to say that it cut the episode.
            patient = wrappers.with_later_limits(env, _BRAX_LIMIT_NAMES)
            terminated &= patient.step(_copied(state[0]), action).done != 0
        truncated = jnp.logical_and(inner.done, ~terminated) | (time >= self.max_steps)
        return Transition(inner.obs, (inner, time), inner.reward, terminated, truncated)

    def action_space(self) -> Box:
        return Box(-1.0, 1.0, (self.source.value.action_size,))

    def time_limit(self) -> Any:
        return self.max_steps

    def family(self) -> str:
        return "brax"

    def _defaults(self) -> dict[str, Any]:
        return {"max_steps": _BRAX_TIME_LIMIT}


def from_brax(env: Any, *, max_steps: int | None = None) -> Env:
    """Adapt a Brax environment.

    Args:
        env: the environment, in any wrappers. Brax's auto-reset and batching are taken off.
        max_steps: the time limit; by default that of its `EpisodeWrapper`, or else 1000.
    """
    if max_steps is None:
        max_steps = _episode_limit(env) or _BRAX_TIME_LIMIT
    env = single(env, "brax")
    if getattr(getattr(env, "sys", None), "enable_fluid", False):
        key = jax.random.PRNGKey(0)
        try:
            jax.eval_shape(lambda: env.step(env.reset(key), jnp.zeros(env.action_size)))
        except TypeError as error:
            raise ValueError(f"Brax's fluid forces do not run on this JAX: {error}") from error
    return BraxEnv(ByValue(env), max_steps=max_steps)


def _episode_limit(env: Any) -> int | None:
    """The most steps that the `EpisodeWrapper`s in a stack allow."""
    limits = (
        math.ceil(layer.episode_length / vars(layer).get("action_repeat", 1))
        for layer in wrappers.layers(env)
        if "episode_length" in vars(layer)
    )
    return min(limits, default=None)


class JumanjiEnv(SuiteEnv):
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        state, timestep = self.source.value.reset(key)
        return timestep.observation, state

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> Transition:
        env, spec = self.source.value, self.source.value.action_spec
        if hasattr(spec, "num_values") and spec.shape:
            action = jnp.stack(jnp.unravel_index(action, self._counts)).reshape(spec.shape)
        successor, timestep = env.step(_copied(state), action)
        terminated = timestep.last() & jnp.all(timestep.discount == 0)
        if self.time_limit() is not None:
            # Jumanji reports its time limit as a termination. Ask what a later limit would do.
            terminated &= wrappers.with_later_limits(env).step(_copied(state), action)[1].last()
        truncated = timestep.last() & ~terminated
        return Transition(timestep.observation, successor, timestep.reward, terminated, truncated)

    def action_space(self) -> Discrete | Box:
        env, spec = self.source.value, self.source.value.action_spec
        if env.reward_spec.shape:
            raise ValueError(
                "env has several agents, each with its own reward; "
                "jumanji.wrappers.MultiToSingleWrapper adds them up"
            )
        if not hasattr(spec, "num_values"):
            if not hasattr(spec, "minimum") or not jnp.issubdtype(spec.dtype, jnp.floating):
                raise ValueError("env has an unsupported action space; expected discrete or floats")
            return Box(spec.minimum, spec.maximum, spec.shape)
        if (count := math.prod(self._counts)) > _MAX_JOINT_ACTIONS:
            raise ValueError(
                f"env has {count} joint actions; expected {_MAX_JOINT_ACTIONS} at most"
            )
        return Discrete(count)

    def action_mask(self, obs: Any, state: Any) -> Array | None:
        mask = super().action_mask(obs, state)
        if mask is None or isinstance(self.action_space(), Box):
            return None
        counts = self._counts
        is_joint = mask.shape in (counts, (math.prod(counts),))
        has_rows = mask.shape == (len(counts), max(counts))
        if is_joint == has_rows:
            raise ValueError(
                f"a mask of shape {mask.shape} for actions with {counts} values must be either "
                "the table of joint actions or one row for each agent; flatten the table"
            )
        if has_rows:
            # An agent that has finished has an empty row, and its action is ignored.
            rows = [row[:count].astype(bool) for row, count in zip(mask, counts, strict=True)]
            mask = functools.reduce(jnp.logical_and.outer, [row | ~row.any() for row in rows])
        return jnp.ravel(mask)

    def time_limit(self) -> Any:
        return min(wrappers.limits_of(self.source.value), default=None)

    @property
    def _counts(self) -> tuple[int, ...]:
        """How many values each part of an action takes."""
        return tuple(np.ravel(np.asarray(self.source.value.action_spec.num_values)).tolist())


def from_jumanji(env: Any) -> Env:
    """Adapt a Jumanji environment with one reward. Several discrete actions become one.

    Args:
        env: the environment, in any wrappers. Jumanji's auto-reset and batching are taken off.
    """

    def first_step(env: Any) -> Any:
        return env.step(env.reset(jax.random.PRNGKey(0))[0], env.action_spec.generate_value())

    env = single(env, "jumanji")
    wrappers.check_limits_can_move(env, first_step)
    return JumanjiEnv(ByValue(env))


class NavixEnv(SuiteEnv):
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        timestep = self.source.value.reset(key)
        return timestep.observation, timestep

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> Transition:
        # Navix resets one step after an ending. A constant step type compiles that branch away.
        now = self.source.value.step(state.replace(step_type=jnp.int32(0)), action)
        return Transition(
            now.observation, now, now.reward, now.is_termination(), now.is_truncation()
        )

    def action_space(self) -> Discrete:
        return Discrete(len(self.source.value.action_set))

    def time_limit(self) -> Any:
        return self.source.value.max_steps

    def family(self) -> str:
        return "navix"


def from_navix(env: Any) -> Env:
    """Adapt `env`, a Navix environment as `navix.make` gives it."""
    return NavixEnv(ByValue(env))


def single(env: Any, suite: str) -> Any:
    """One environment that does not reset itself, with every other wrapper still in place."""

    def without_reset(layer: Any) -> Any:
        return wrappers.layers(layer)[1] if _is_own(layer, suite, _RESETS) else layer

    env = wrappers.rebuilt(env, without_reset)
    # An outermost time limit is counted here instead, so that a grid can vary it.
    while (
        _is_own(env, suite, *_BATCHES, "EpisodeWrapper") and vars(env).get("action_repeat", 1) == 1
    ):
        env = wrappers.layers(env)[1]
    for layer in wrappers.layers(env):
        ancestry = " ".join(kind.__name__.lower() for kind in type(layer).__mro__)
        if "vmap" in ancestry or "autoreset" in ancestry:
            raise ValueError(
                f"env holds a {type(layer).__name__} that cannot be taken off; "
                "pass one environment that neither batches nor resets itself"
            )
    return env


def _is_own(layer: Any, suite: str, *names: str) -> bool:
    return type(layer).__name__ in names and type(layer).__module__.startswith(f"{suite}.")


def _copied(state: Any) -> Any:
    """Brax and Jumanji update the containers of a state in place."""
    return jax.tree.map(lambda leaf: leaf, state)
