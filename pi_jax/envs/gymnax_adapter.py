"""gymnax environments, in the six-value protocol of gymnax 1.1 and the five-value one before it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from pi_jax._base.checks import is_traced
from pi_jax._base.fingerprints import ByValue
from pi_jax._base.part import settings_of, static
from pi_jax.envs import foreign_wrappers as wrappers, parameters
from pi_jax.envs.base import Env, Transition
from pi_jax.envs.spaces import Space, any_action, read_action_space, read_categories
from pi_jax.envs.suites import from_navix

# These report the task's own end as a time limit, though nothing comes after it.
_FINITE_HORIZON = {
    "BernoulliBandit-misc",
    "DiscountingChain-bsuite",
    "Freeway-MinAtar",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
}


class GymnaxEnv(Env):
    """An environment whose `step` is gymnax's own, so that its reset can wait until it is due."""

    source: ByValue = static()
    params: Any
    name: str | None = static(default=None)
    options: tuple[tuple[str, Any], ...] = static(default=())  # arguments of the constructor

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        return self.source.value.reset(key, self.params)

    def step(self, key: PRNGKeyArray, state: Any, action: Array) -> Transition:
        env, step = self.source.value, functools.partial(self._step, key, state, action)
        if _is_gymnax_own(env):
            outcome = step(env, self.params)
        else:
            outcome = _with_limit_apart(step, env, self.params)
        if getattr(wrappers.layers(env)[-1], "name", None) in _FINITE_HORIZON:
            has_ended = jnp.logical_or(outcome.terminated, outcome.truncated)
            return outcome._replace(terminated=has_ended, truncated=jnp.array(False))
        return outcome

    def _step(self, key: Array, state: Any, action: Array, env: Any, params: Any) -> Transition:
        """One step as `env` reports it, so `terminated` may include the time limit."""
        obs, state, reward, terminated, _ = env.step_env(key, state, action, params)
        return Transition(obs, state, reward, terminated, env.is_truncated(state, params))

    def action_space(self) -> Space:
        return read_action_space(self.source.value.action_space(self.params))

    def action_mask(self, obs: Any, state: Any) -> Array | None:
        owners = [x for x in wrappers.layers(self.source.value) if "action_mask" in dir(x)]
        if not owners:
            return super().action_mask(obs, state)
        if state is None:
            raise ValueError("this environment's mask depends on its state, so pass mask=")
        return owners[0].action_mask(self._state_of(owners[0], state), self.params)

    def metrics(self, last: Transition) -> dict[str, Any]:
        layers = wrappers.layers(self.source.value)
        owners = [x for x in layers if callable(getattr(type(x), "episode_metrics", None))]
        if not owners:
            return {}
        return owners[0].episode_metrics(self._state_of(owners[0], last.state), self.params)

    def own_state(self, state: Any) -> Any:
        """The state as the wrapped environment knows it."""
        return state

    def _state_of(self, layer: Any, state: Any) -> Any:
        """The part of the state that belongs to one layer, since wrappers nest it in their own."""
        state = self.own_state(state)
        if layer is self.source.value:
            return state
        kind = type(jax.eval_shape(layer.reset, jax.random.key(0), self.params)[1])
        return next(x for x in jax.tree.leaves(state, lambda x: type(x) is kind) if type(x) is kind)

    def categories(self) -> Any:
        try:
            space = self.source.value.observation_space(self.params)
        except (NotImplementedError, AttributeError):
            return None
        if not hasattr(space, "n") and not hasattr(space, "spaces"):
            return None
        return read_categories(space, jax.eval_shape(self.reset, jax.random.key(0))[0])

    def time_limit(self) -> Any:
        env, in_params = self.source.value, wrappers.limits_in(self.params)
        has_no_clock = wrappers.layers(env)[-1].__dict__.get("is_truncated") is _never
        if has_no_clock and getattr(env.default_params, "max_steps_in_episode", None) == 1:
            in_params.pop("max_steps_in_episode", None)  # a placeholder, which may go unread
        limits = [*in_params.values(), *wrappers.limits_of(env)]
        minimum = jnp.minimum if is_traced(limits) else np.minimum
        return functools.reduce(minimum, limits) if limits else None

    def is_sparse_binary(self) -> bool:
        from gymnax.environments import minatar

        # A subclass or a wrapper may observe something else.
        return type(self.source.value) in [getattr(minatar, name) for name in minatar.__all__]

    def family(self) -> str | None:
        core = wrappers.layers(self.source.value)[-1]
        return "craftax" if type(core).__module__.startswith("craftax.") else None

    def label(self) -> str | None:
        return self.name

    def _settings(self) -> dict[str, Any]:
        return dict(self.options) | settings_of(self.params)

    def _defaults(self) -> dict[str, Any]:
        return parameters.defaults(self.params, getattr(self.source.value, "default_params", None))

    def _with_settings(self, changes: dict[str, Any]) -> Self:
        if rebuilt := sorted(changes.keys() - settings_of(self.params).keys()):
            raise ValueError(f"env.{rebuilt[0]} builds the environment: give it to pi.envs.make")
        return dataclasses.replace(self, params=parameters.changed(self.params, changes))


class SelfResettingEnv(GymnaxEnv):
    """A wrapper, or an environment with its own `step`. Only that `step` may be trusted.

    The state is the pair of observation and state that `step` has already reset.
    """

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        obs, state = super().reset(key)
        return obs, (obs, state)

    def _step(self, key: Array, state: Any, action: Array, env: Any, params: Any) -> Transition:
        obs, state, reward, *flags, info = env.step(key, state[1], action, params)
        if len(flags) == 1:
            is_cut = jnp.logical_and(info["truncated"], jnp.logical_not(info["terminated"]))
            flags = [jnp.logical_and(flags[0], ~is_cut), is_cut]
        choose = functools.partial(jnp.where, jnp.logical_or(*flags))
        successor = jax.tree.map(choose, info["final_observation"], obs)
        return Transition(successor, (obs, state), reward, *flags)

    def restart(self, key: PRNGKeyArray, state: Any) -> tuple[Any, Any]:
        return state[0], state

    def metrics(self, last: Transition) -> dict[str, Any]:
        if super().metrics(last):
            raise ValueError(
                "a gymnax wrapper resets the state before episode_metrics can read it; "
                "adapt the environment inside it, and wrap that in a pi.envs.Wrapper"
            )
        return {}

    def own_state(self, state: Any) -> Any:
        return state[1]


class FiveValueEnv(GymnaxEnv):
    """An environment with one `done` flag and its own base class, such as Craftax."""

    def _step(self, key: Array, state: Any, action: Array, env: Any, params: Any) -> Transition:
        obs, state, reward, done, _ = env.step_env(key, state, action, params)
        return Transition(obs, state, reward, done, jnp.array(False))


def from_gymnax(env: Any, params: Any = None) -> Env:
    """Adapt a gymnax environment or wrapper, in the protocol of gymnax 1.1 or the one before.

    Args:
        env: the environment. For action masks, it puts "action_mask" in a dict observation or has
            a method `action_mask(state, params)`.
        params: its parameters; by default `env.default_params`.
    """
    from gymnax.environments.environment import Environment

    if type(env).__name__ == "ToGymnax" and type(env).__module__.startswith("navix"):
        return from_navix(env.env)  # Navix's own type says why an episode ended
    if not all(hasattr(env, name) for name in ("reset", "step", "action_space")):
        raise ValueError(f"env must have reset, step and action_space, got {type(env).__name__}")
    params = env.default_params if params is None else params
    params = parameters.rederived(params, before=type(params))
    space = read_action_space(env.action_space(params))

    def allow_no_clock(layer: Any) -> Any:
        """gymnax 1.1 reads a time and a limit that older environments need not have."""
        if getattr(type(layer), "is_truncated", None) is not Environment.is_truncated:
            return layer
        state = jax.eval_shape(layer.reset, jax.random.key(0), params)[1]
        has_clock = hasattr(state, "time") and hasattr(params, "max_steps_in_episode")
        return layer if has_clock else wrappers.with_attributes(layer, is_truncated=_never)

    def first_step(env: Any) -> Any:
        key = jax.random.key(0)
        return env.step(key, env.reset(key, params)[1], any_action(space), params)

    with jax.enable_x64(False):
        env = env if _is_gymnax_own(env) else wrappers.rebuilt(env, allow_no_clock)
        if all(_owner(env, name) is Environment for name in ("reset", "step")):
            return GymnaxEnv(ByValue(env), params)
        return _adapter_for(env, first_step)(ByValue(env), params)


def _adapter_for(env: Any, first_step: Callable[[Any], Any]) -> type[GymnaxEnv]:
    """Choose by what `step` returns, and refuse a `step` that loses the true successor."""
    name = type(env).__name__
    *values, info = jax.eval_shape(lambda: first_step(env))
    needed = {"final_observation"} | (set() if len(values) == 5 else {"terminated", "truncated"})
    if needed <= set(info):
        if not _is_gymnax_own(env) and not _final_observation_agrees(lambda: first_step(env)):
            raise ValueError(
                f'{name} changes the observation but not info["final_observation"], '
                "from which a time limit bootstraps"
            )
        return SelfResettingEnv
    if len(values) == 5:
        raise ValueError(f'{name}.step must put the true successor in info["final_observation"]')
    # `step_env` can stand in for `step` unless a wrapper or a subclass has added to `step`.
    raw, whole = _owner(env, "step_env"), _owner(env, "step")
    if raw is None or whole is None or not issubclass(raw, whole):
        raise ValueError(
            f"{name}.step returns five values and loses the final observation; pass the "
            'environment inside it, or return six values with info["final_observation"]'
        )
    return FiveValueEnv


def _final_observation_agrees(first_step: Callable[[], Any]) -> bool:
    """Whether it is the observation itself while the episode goes on."""
    obs, _, _, *flags, info = jax.jit(first_step)()
    seen, final = (jax.tree.leaves(tree) for tree in (obs, info["final_observation"]))
    if [x.shape for x in seen] != [x.shape for x in final]:
        return False
    same = functools.partial(np.allclose, equal_nan=True)
    return is_traced(obs) or any(flags) or all(map(same, seen, final))


def _with_limit_apart(step: Callable[[Any, Any], Transition], env: Any, params: Any) -> Transition:
    """A step that counts as terminated only if it would under later time limits too."""
    limits = wrappers.limits_in(params)
    later, in_layers = wrappers.later(limits), wrappers.limits_of(env)
    if not limits and not in_layers:
        return step(env, params)
    if all(map(is_traced, limits.values())) and not in_layers:
        # Under `vmap`, only what depends on the limit is computed twice.
        pairs = {name: jnp.stack([limits[name], later[name]]) for name in limits}
        both = jax.vmap(lambda limits: step(env, parameters.replaced(params, limits)))(pairs)
        outcome, ends_anyway = jax.tree.map(lambda x: x[0], both), both.terminated[1]
    else:
        outcome = step(env, params)
        ends_anyway = step(
            wrappers.with_later_limits(env), parameters.replaced(params, later)
        ).terminated
    terminated = jnp.logical_and(outcome.terminated, ends_anyway)
    truncated = jnp.logical_or(outcome.terminated, outcome.truncated) & ~terminated
    return outcome._replace(terminated=terminated, truncated=truncated)


def _is_gymnax_own(env: Any) -> bool:
    """Whether every layer is gymnax's, and so keeps to its protocol."""
    return all(type(layer).__module__.startswith("gymnax.") for layer in wrappers.layers(env))


def _owner(env: Any, method: str) -> type | None:
    """The class whose `method` this is."""
    owners = (kind for kind in type(env).__mro__ if method in vars(kind))
    return None if method in vars(env) else next(owners, None)


def _never(state: Any, params: Any) -> bool:
    return False
