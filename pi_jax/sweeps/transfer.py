"""`evaluate_grid`: score a trained policy in environments with other parameters."""

import functools
import operator
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from pi_jax._base.dead_code import read_inputs
from pi_jax._base.part import are_equal
from pi_jax.envs.gymnasium_adapter import is_hosted
from pi_jax.envs.wrappers import without_draws
from pi_jax.learner import effects, training
from pi_jax.learner.agent import agent as agent_of
from pi_jax.learner.config import Config
from pi_jax.learner.scoring import evaluate, play
from pi_jax.learner.state import State
from pi_jax.learner.warm_start import start_from
from pi_jax.sweeps import grids


def evaluate_grid(
    config: Config,
    state: State,
    key: PRNGKeyArray,
    grid: grids.Grid,
    *,
    num_episodes: int,
    greedy: bool = False,
    max_steps: int | None = None,
) -> np.ndarray:
    """`pi.evaluate` at each point, as [points, episodes] or [points, seeds, episodes].

    Args:
        config: the run's settings.
        state: one run's state, or several seeds' from `results.states`.
        key: draws the episodes and the actions. Every point and seed gets the same.
        grid: as for `sweep`, over "env" and paths such as "env.gravity". A parameter that
            `Randomize` drew in training is held at the grid's value.
        num_episodes, greedy, max_steps: as for `pi.evaluate`.
    """
    if not isinstance(state, State) or np.ndim(state.iteration) > 1:
        raise ValueError("state must be that of one run, or of one run for each seed")
    is_batch, points = bool(np.ndim(state.iteration)), grids.points_of(grid)
    one = jax.tree.map(lambda x: x[0], state) if is_batch else state
    configs = [config_in(config, point) for point in points]
    for first, *_ in grids.groups_of(configs):
        try:
            training.init.eval_shape(configs[first], key, start_from(one))
        except ValueError as error:
            raise ValueError(f"the policy cannot act at {points[first]}: {error}") from None
    _check_effects(config, one, key, points)

    def returns(config: Config) -> Any:
        options: Any = {"num_episodes": num_episodes, "greedy": greedy, "max_steps": max_steps}
        score: Any = functools.partial(evaluate, config, key=key, **options)
        if is_batch and is_hosted(config.env):
            seeds = range(len(state.iteration))
            return np.stack([score(jax.tree.map(operator.itemgetter(x), state)) for x in seeds])
        return jax.vmap(score)(state) if is_batch else score(state)

    return np.stack(list(map(returns, configs)))


def config_in(config: Config, point: dict[str, Any]) -> Config:
    """`config` with only its environment changed."""
    for path in (path for path in point if path.partition(".")[0] != "env"):
        raise ValueError(f"a trained policy can be evaluated only over env paths, not over {path}")
    env = without_draws(config.env, {path.removeprefix("env.") for path in point})
    return config.replace(**{"env": env} | point)


def _check_effects(config: Config, state: State, key: Any, points: list[dict[str, Any]]) -> None:
    for path in dict.fromkeys(path for point in points for path in point):
        around = next(point for point in points if path in point)
        values = {id(point[path]): point[path] for point in points if path in point}
        configs = (config_in(config, around | {path: value}) for value in values.values())
        first, *others = (agent_of(x, state).actor_critic for x in configs)
        if not (others := [other for other in others if other.env != first.env]):
            continue
        is_read = read_inputs(play.trace(first, key, None, 1, False).jaxpr)
        if all(
            jax.tree.structure(other) == jax.tree.structure(first)  # type: ignore[operator]
            and are_equal(*(effects.values_read(x, is_read) for x in (first, other)))
            for other in others
        ):
            raise ValueError(f"the grid over {path} has no effect: its values all play the same")
