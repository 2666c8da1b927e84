"""MuJoCo Playground, whose environments follow Brax's protocol."""

import functools
import importlib
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from pi_jax._base.fingerprints import ByValue
from pi_jax.envs.base import Env, Transition
from pi_jax.envs.suites import BraxEnv, single

_PRIVILEGED = "privileged_state"
# Playground's trainer reads these, and its environments do not.
_NOT_OF_THE_TASK = ("episode_length", "action_repeat")


class PlaygroundEnv(BraxEnv):
    def reset(self, key: PRNGKeyArray) -> tuple[Any, Any]:
        obs, (inner, time) = super().reset(key)
        return obs, (self._with_buffers(inner, None), time)

    def step(self, key: PRNGKeyArray, state: Any, action: Any) -> Transition:
        outcome = super().step(key, (self._with_buffers(state[0], self._blank), state[1]), action)
        inner, time = outcome.state
        return outcome._replace(state=(self._with_buffers(inner, None), time))

    def privileged(self) -> tuple[str, ...]:
        return (_PRIVILEGED,) * (_PRIVILEGED in _entries(self.source))

    def family(self) -> str:
        return "playground"

    def _with_buffers(self, inner: Any, make: Any) -> Any:
        """Warp shares its working buffers among all environments, so no one state can hold them."""
        if self.source.value.mjx_model.impl.value != "warp":
            return inner
        return inner.replace(data=inner.data.replace(_impl=make and make()))

    def _blank(self) -> Any:
        from mujoco import mjx

        env = self.source.value
        sizes = {name: env._config.get(name) for name in ("naconmax", "naccdmax", "njmax")}
        with jax.ensure_compile_time_eval():
            return mjx.make_data(env.mj_model, impl="warp", **sizes)._impl


@functools.lru_cache(maxsize=32)  # tracing a reset takes seconds
def _entries(source: ByValue) -> Any:
    obs = jax.eval_shape(source.value.reset, jax.random.key(0)).obs
    return obs.keys() if isinstance(obs, dict) else ()


def from_playground(env: Any, *, max_steps: int | None = None) -> Env:
    """Adapt a MuJoCo Playground environment.

    Args:
        env: as `mujoco_playground.registry.load` gives it.
        max_steps: the time limit; by default its config's `episode_length`.
    """
    env = single(env, "brax")
    if env._config.get("action_repeat", 1) != 1:
        raise ValueError("env's action_repeat must be 1; wrap the result in pi.envs.ActionRepeat")
    limit = env._config.episode_length if max_steps is None else max_steps
    return PlaygroundEnv(ByValue(env), max_steps=limit)


def registered() -> list[str]:
    """The DM Control tasks. The robots need a download, and go through `from_playground`."""
    return list(importlib.import_module("mujoco_playground").dm_control_suite.ALL_ENVS)


def arguments_of(name: str) -> dict[str, Any]:
    """What a task can be built with, and the defaults. MJX's JAX form is the faster on a CPU."""
    config = importlib.import_module("mujoco_playground").registry.get_default_config(name)
    return {k: v for k, v in config.items() if k not in _NOT_OF_THE_TASK} | {"impl": "jax"}


def by_name(name: str, options: dict[str, Any]) -> Env:
    if unknown := options.keys() - arguments_of(name):
        raise KeyError(unknown)
    load = importlib.import_module("mujoco_playground").registry.load
    try:
        env = load(name, config_overrides={"impl": "jax"} | options)
    except AttributeError as error:
        raise ValueError(f"Playground's {name} does not build on this MuJoCo: {error}") from error
    return from_playground(env)
