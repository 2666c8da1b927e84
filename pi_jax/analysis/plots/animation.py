"""One episode as a GIF, drawn by gymnax or by Gymnasium."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jaxtyping import PRNGKeyArray
from PIL import Image

from pi_jax._base.messages import needs_extra
from pi_jax.envs import Env, Wrapper
from pi_jax.envs.gymnasium_adapter import TRAINING, GymnasiumEnv, with_handle
from pi_jax.envs.gymnax_adapter import GymnaxEnv
from pi_jax.learner.actor_critic import ActorCritic
from pi_jax.learner.agent import agent as agent_of
from pi_jax.learner.config import Config
from pi_jax.learner.episodes import start_episodes
from pi_jax.learner.scoring import play_step
from pi_jax.learner.state import Episodes, State
from pi_jax.storage.files import replacing

_NEED_PYGAME = ("Acrobot", "CartPole", "Pendulum", "MountainCar")
_OTHERS = ("Catch", "Asterix", "Breakout", "Freeway", "SpaceInvaders", "Pong")
_OTHERS += ("PointRobot", "MetaMaze", "FourRooms")  # type: ignore[assignment]
_MOST_FRAMES, _SHORTEST_FRAME_MS = 300, 20  # viewers slow a faster GIF down


def save_gif(config: Config, state: State, key: PRNGKeyArray, path: Path, greedy: bool) -> None:
    env, agent = config.env.unwrapped, agent_of(config, state).actor_critic
    if isinstance(env, GymnasiumEnv):
        return _save_hosted_gif(env, agent, key, path, greedy)
    name = env.label() or type(env).__name__
    if not isinstance(env, GymnaxEnv) or not name.startswith(_NEED_PYGAME + _OTHERS):
        raise ValueError(f"{name} cannot be drawn; these can: {', '.join(_NEED_PYGAME + _OTHERS)}")
    if name.startswith(_NEED_PYGAME) and importlib.util.find_spec("pygame") is None:
        raise needs_extra(f"drawing {name}", "gif")
    from gymnax.visualize import Visualizer

    frames = jax.tree.map(lambda x: x[0], jax.device_get(list(_episode(agent, key, greedy))))
    states, returns = (
        [env.own_state(_innermost(config.env, x.env_state)) for x in frames],
        [x.total_reward for x in frames],
    )
    Visualizer(env.source.value, env.params, states, returns).animate(str(path))


def _save_hosted_gif(
    env: GymnasiumEnv, agent: ActorCritic, key: PRNGKeyArray, path: Path, greedy: bool
) -> None:
    frames = []
    with env.simulators() as simulators:
        for now in _episode(with_handle(agent, simulators.handle(TRAINING)), key, greedy):
            # After the last step, the simulator already shows the next episode.
            state = jax.tree.map(lambda x: x[0], simulators.checked(now).env_state)
            if not _innermost(agent.env, state).has_ended:
                frames.append(Image.fromarray(simulators.render(TRAINING)))
    milliseconds = max(1000 / env.facts.frames_per_second, _SHORTEST_FRAME_MS)
    with replacing(path) as file:
        frames[0].save(file, "GIF", append_images=frames[1:], duration=milliseconds, loop=0)


def _episode(agent: ActorCritic, key: PRNGKeyArray, greedy: bool) -> Iterator[Episodes]:
    """One environment at each step of an episode."""
    play, keys = jax.jit(play_step, static_argnames="greedy"), jax.random.split(key, _MOST_FRAMES)
    yield (episodes := start_episodes(agent, keys[0], 1))
    for step_key in keys[1:]:
        episodes, has_ended = play(agent, episodes, step_key, greedy)
        yield episodes
        if has_ended[0]:
            return


def _innermost(env: Env, state: Any) -> Any:
    return _innermost(env.env, env.inner_state(state)) if isinstance(env, Wrapper) else state
