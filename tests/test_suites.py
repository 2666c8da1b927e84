"""Against the real packages. Each test is skipped unless its suite is installed."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import KEY, small

import pi_jax as pi

pytestmark = pytest.mark.suites


@pytest.fixture
def brax():
    return pytest.importorskip("brax.envs")


@pytest.fixture
def jumanji():
    pytest.importorskip("jumanji.wrappers")
    return pytest.importorskip("jumanji")


def episode(env, action):
    """Our transitions under one action, up to the first ending."""
    step = jax.jit(type(env).step)
    steps = [step(env, KEY, jax.jit(type(env).reset)(env, KEY)[1], action)]
    while not (steps[-1].terminated or steps[-1].truncated):
        steps.append(step(env, KEY, steps[-1].state, action))
    return steps


def ending(env, action):
    steps = episode(env, action)
    return "terminated" if steps[-1].terminated else "truncated", len(steps)


def assert_same(ours, obs, reward):
    found, expected = (ours.obs, ours.reward), (obs, reward)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), found, expected)


def test_brax_endings(brax):
    theirs = brax.create("inverted_pendulum", episode_length=100, auto_reset=False)
    action, step, state = jnp.full(1, 0.1), jax.jit(theirs.step), jax.jit(theirs.reset)(KEY)
    env = pi.envs.from_brax(theirs)
    for ours in episode(env, action):
        assert not state.done
        state = step(state, action)
        assert_same(ours, state.obs, state.reward)
    assert (ours.terminated, state.done, state.info["truncation"]) == (True, 1, 0)
    assert ending(env.replace(max_steps=2), action) == ("truncated", 2)


def test_brax_limits_under_a_users_wrapper(brax):
    class Falls(brax.Wrapper):
        def step(self, state, action):
            state = self.env.step(state, action)
            return state.replace(done=jnp.maximum(state.done, action[0] < 0))

    class Timed(brax.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.max_steps = 3

        def reset(self, key):
            return self.env.reset(key).replace(info={"time": 0})

        def step(self, state, action):
            time, state = state.info["time"] + 1, self.env.step(state, action)
            done = jnp.maximum(state.done, time >= self.max_steps)
            return state.replace(done=done, info={"time": time})

    forward, plain = jnp.ones(1), brax.get_environment("fast")
    final_obs = episode(pi.envs.from_brax(plain, max_steps=3), forward)[-1].obs
    for wrapped in (Falls(brax.create("fast", episode_length=3)), Timed(Falls(plain))):
        env = pi.envs.from_brax(wrapped)
        assert ending(env, forward) == ("truncated", 3)
        assert ending(env, -forward) == ("terminated", 1)
        assert_allclose(episode(env, forward)[-1].obs, final_obs)
    repeated = brax.create("fast", episode_length=6, action_repeat=2, batch_size=4)
    assert ending(pi.envs.from_brax(repeated), forward) == ("truncated", 3)
    with pytest.raises(ValueError, match="VmapWrapper that cannot be taken off"):
        pi.envs.from_brax(Falls(brax.create("fast", batch_size=4)))


@pytest.mark.parametrize(("limit", "crashes"), [(1, False), (100, True)])
def test_jumanji_endings_under_any_wrappers(jumanji, limit, crashes):
    class Own(jumanji.wrappers.Wrapper):
        pass

    theirs = jumanji.make("Snake-v1", time_limit=limit)
    state, now = jax.jit(theirs.reset)(KEY)
    action, step = now.observation.action_mask.argmax(), jax.jit(theirs.step)
    steps = episode(pi.envs.from_jumanji(Own(jumanji.wrappers.AutoResetWrapper(theirs))), action)
    for ours in steps:
        assert not now.last()
        state, now = step(state, action)
        assert_same(ours, now.observation, now.reward)
    assert now.last()
    assert ours.terminated == crashes == (len(steps) < limit)


def test_a_jumanji_wrapper_that_hides_the_limit_is_refused(jumanji):
    class Compiled(jumanji.wrappers.Wrapper):
        def __init__(self, env):
            super().__init__(env)
            self.step = jax.jit(env.step)

    with pytest.raises(ValueError, match="hides the time limit"):
        pi.envs.from_jumanji(Compiled(jumanji.make("Snake-v1")))


def test_a_finished_agent_leaves_the_other_agents_masks_in_force(jumanji):
    rows = np.zeros((3, 36), bool)
    rows[0, [1, 2]] = rows[2, 5] = True
    mask = pi.envs.make("jumanji/MMST-v0").action_mask({"action_mask": jnp.asarray(rows)}, None)
    allowed = np.argwhere(np.reshape(mask, (36, 36, 36)))
    assert list(map(tuple, allowed)) == list(itertools.product([1, 2], range(36), [5]))


def test_navix_endings():
    theirs = pytest.importorskip("navix").make("Navix-Empty-5x5-v0", max_steps=6)
    env, step, now = pi.envs.from_navix(theirs), jax.jit(theirs.step), jax.jit(theirs.reset)(KEY)
    for ours in episode(env, jnp.int32(0)):
        now = step(now, jnp.int32(0))
        assert_same(ours, now.observation, now.reward)
    assert (ours.terminated, now.is_truncation(), now.t) == (False, True, 6)
    state = jax.jit(type(env).reset)(env, KEY)[1]
    for action in (2, 2, 1, 2, 2):  # forward twice, right, forward twice
        _, state, _, terminated, _ = jax.jit(type(env).step)(env, KEY, state, jnp.int32(action))
    assert terminated


@pytest.mark.slow
def test_craftax_endings():
    pytest.importorskip("craftax")
    env, rest = pi.envs.make("craftax/Craftax-Classic-Symbolic-v1"), jnp.int32(0)
    cut, whole = (episode(env.replace(max_timesteps=n), rest)[-1] for n in (3, 10_000))
    assert (cut.terminated, cut.state.timestep) == (False, 3)
    assert whole.terminated and whole.state.player_health <= 0 < cut.state.player_health
    theirs = env.source.value
    assert theirs.is_terminal(cut.state, env.params.replace(max_timesteps=3))
    assert_allclose(cut.obs, jax.jit(theirs.get_obs)(cut.state))


def test_playground_has_its_time_limit_fresh_starts_and_precise_physics():
    registry = pytest.importorskip("mujoco_playground").registry
    config = small(pi.envs.make("playground/PendulumSwingup", max_steps=3))
    steps = pi.rollout(config, lambda key, obs: jnp.ones(1), KEY, num_steps=4, env_states=True)
    assert steps.truncated[:, 0].tolist() == [False, False, True, False]
    assert not steps.terminated.any() and not np.allclose(steps.obs[0], steps.obs[3])
    theirs = registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
    before = jax.tree.map(lambda x: x[2, 0], steps.env_state)
    assert_allclose(steps.next_obs[2, 0], jax.jit(theirs.step)(before[0], jnp.ones(1)).obs, 1e-4)
    with jax.default_matmul_precision("default"):
        program = str(jax.make_jaxpr(config.env.step)(KEY, before, jnp.ones(1)))
    assert "Precision.HIGHEST" in program and "Precision.DEFAULT" not in program


def test_only_the_critic_sees_playgrounds_privileged_state():
    playground = pytest.importorskip("mujoco_playground")

    class Watched(playground.wrapper.Wrapper):
        def reset(self, key):
            obs = {"state": jnp.ones(2), "privileged_state": jnp.ones(5)}
            return playground.State(None, obs, 0.0, 0.0, {}, {})

        def step(self, state, action):
            return state

    theirs = playground.registry.load("PendulumSwingup", config_overrides={"impl": "jax"})
    config = pi.ppo(pi.envs.from_playground(Watched(theirs))).replace(network=pi.MLP((8,)))
    params = jax.eval_shape(pi.init, config, KEY).params
    assert params["actor"]["network"]["actor"]["hidden_0"]["kernel"].shape == (2, 8)
    assert params["critic"]["hidden_0"]["kernel"].shape == (7, 8)


# One for each way in which a suite's actions, masks and observations are laid out.
@pytest.mark.parametrize(
    "name",
    [
        "brax/reacher",
        "craftax/Craftax-Classic-Symbolic-v1",
        "jumanji/Cleaner-v0",
        "jumanji/Minesweeper-v0",
        "jumanji/RubiksCube-partly-scrambled-v0",
        "navix/Navix-DoorKey-5x5-v0",
    ],
)
def test_listed_names_trace_through_training(name):
    suite = name.partition("/")[0]
    pytest.importorskip(suite)
    assert name in pi.envs.names(suite)
    assert jax.eval_shape(pi.train, small(name), KEY)[1].episode_return.shape == (3,)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("brax/swimmer", "fluid forces"),
        ("jumanji/Connector", "several agents"),
        ("jumanji/JobShop", "joint actions"),
        ("jumanji/LevelBasedForaging", "several agents"),
        ("jumanji/MultiCVRP", "unsupported action space"),
        ("jumanji/SearchAndRescue", "several agents"),
        ("playground/ReacherHard", "does not build on this MuJoCo"),
    ],
)
def test_what_cannot_run_is_not_listed_and_says_why(name, message):
    suite = name.partition("/")[0]
    pytest.importorskip(suite.replace("playground", "mujoco_playground"))
    (name,) = (x for x in pi.envs.catalog._registered(suite) if x.startswith(name))
    assert name not in pi.envs.names(suite)
    with pytest.raises(ValueError, match=message):
        pi.envs.make(name).action_space()


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(
    ("name", "overrides", "gain"),
    [
        ("brax/inverted_pendulum", {"total_steps": 20_000, "env.backend": "positional"}, 50),
        ("jumanji/Snake-v1", {"total_steps": 40_000, "env.num_rows": 4, "env.num_cols": 4}, 2),
        ("navix/Navix-Empty-5x5-v0", {"total_steps": 20_000}, 0.2),
    ],
)
def test_training_beats_the_untrained_policy(name, overrides, gain):
    pytest.importorskip(name.partition("/")[0])

    def late_return(learning_rate):
        _, metrics = pi.train(pi.ppo(name, learning_rate=learning_rate, **overrides), KEY)
        return np.nanmean(metrics.episode_return[-10:])

    assert late_return(3e-3) > late_return(0) + gain
