"""Against the real packages: pip install ".[dev,suites]", then pytest -m suites."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import KEY

import pi_jax as pi

pytestmark = pytest.mark.suites


def episode(env, step_theirs, their_state, action):
    """Step both sides with one action until the suite says that it is done."""
    step, state, length = jax.jit(env.step), env.reset(KEY)[1], 0
    while True:
        ours, length = step(KEY, state, action), length + 1
        their_state, obs, reward, done = step_theirs(their_state)
        jax.tree.map(
            lambda a, b: assert_allclose(a, b, atol=1e-4), (ours.obs, ours.reward), (obs, reward)
        )
        assert (
            bool(ours.terminated) or bool(ours.truncated)
            if done
            else not (ours.terminated or ours.truncated)
        )
        if done:
            return bool(ours.terminated), their_state, length
        state = ours.state


@pytest.mark.parametrize(("limit", "falls"), [(2, False), (100, True)])
def test_brax_endings(limit, falls):
    from brax import envs

    theirs = envs.create("inverted_pendulum", episode_length=limit, auto_reset=False)
    action, step = jnp.full(1, 0.1), jax.jit(theirs.step)

    def step_theirs(state):
        state = step(state, action)
        return state, state.obs, state.reward, state.done

    terminated, last, _ = episode(pi.envs.from_brax(theirs), step_theirs, theirs.reset(KEY), action)
    assert terminated == falls == (not last.info["truncation"])


@pytest.mark.parametrize(("limit", "crashes"), [(1, False), (100, True)])
def test_jumanji_endings(limit, crashes):
    import jumanji

    theirs = jumanji.make("Snake-v1", time_limit=limit)
    state, first = theirs.reset(KEY)
    action, step = first.observation.action_mask.argmax(), jax.jit(theirs.step)

    def step_theirs(state):
        state, now = step(state, action)
        return state, now.observation, now.reward, now.last()

    ours = pi.envs.make("jumanji/Snake-v1", time_limit=limit)
    terminated, _, length = episode(ours, step_theirs, state, action)
    assert terminated == crashes == (length < limit)


def test_navix_endings():
    import navix

    theirs = navix.make("Navix-Empty-5x5-v0", max_steps=6)
    ours, step = pi.envs.from_navix(theirs), jax.jit(theirs.step)

    def step_theirs(now):
        now = step(now, jnp.int32(0))
        return now, now.observation, now.reward, now.is_done()

    terminated, last, length = episode(ours, step_theirs, theirs.reset(KEY), jnp.int32(0))
    assert (terminated, bool(last.is_truncation()), length) == (False, True, 6)
    state = ours.reset(KEY)[1]
    for action in (2, 2, 1, 2, 2):  # forward twice, right, forward twice
        _, state, _, terminated, _ = ours.step(KEY, state, jnp.int32(action))
    assert terminated


@pytest.mark.parametrize(("limit", "dies"), [(3, False), (10_000, True)])
def test_craftax_endings(limit, dies):
    ours = pi.envs.make("craftax/Craftax-Classic-Symbolic-v1", max_timesteps=limit)
    theirs, step = ours.source.value, jax.jit(ours.source.value.step_env, static_argnums=3)

    def step_theirs(state):
        obs, state, reward, done, _ = step(KEY, state, 0, ours.params)
        return state, obs, reward, done

    terminated, last, _ = episode(
        ours, step_theirs, theirs.reset(KEY, ours.params)[1], jnp.int32(0)
    )
    assert terminated == dies == (last.player_health <= 0)


@pytest.mark.parametrize(
    ("name", "overrides", "gain"),
    [
        ("brax/inverted_pendulum", {"total_steps": 100_000}, 200),
        ("jumanji/Game2048-v1", {"total_steps": 300_000}, 300),
        ("navix/Navix-Empty-5x5-v0", {"total_steps": 60_000}, 0.4),
        ("craftax/Craftax-Classic-Symbolic-v1", {"total_steps": 150_000}, 1),
    ],
)
def test_training_beats_a_random_policy(name, overrides, gain):
    config = pi.ppo(name, **overrides)
    states = pi.init(config, KEY), pi.train(config, KEY)[0]
    before, after = (np.mean(pi.evaluate(config, x, KEY, num_episodes=64)) for x in states)
    print(name, before, after)
    assert after > before + gain
