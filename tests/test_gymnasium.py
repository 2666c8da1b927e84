"""Environments that are stepped on the host, beside their JAX twins and Gymnasium itself."""

import functools
import os

import gymnasium as gym
import jax
import numpy as np
import psutil
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from probes import KEY, Delayed, Steady, small

import pi_jax as pi
from pi_jax._base import machine
from pi_jax.cli import main
from pi_jax.envs.simulator_worker import Batch, Fault

REWARD = 1.0


class HostSteady(gym.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.ones(1), {}

    def step(self, action):
        self.time += 1
        return np.ones(1), REWARD, self.time >= self.length, False, {}


class HostDelayed(gym.Env):
    observation_space, action_space = spaces.Box(-9, 1, (2,)), spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.is_second, self.earned = False, 0.0
        return np.array([1.0, 0.0]), {}

    def step(self, action):
        earns, reward, ends = 1 - (action[0] - 0.5) ** 2, self.earned, self.is_second
        self.is_second, self.earned = True, earns
        return np.array([0.0, earns]), reward, ends, False, {}


class Clock(gym.Env):
    """Shows the time in one reused array, and a number that is drawn for each episode."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space = spaces.Dict(time=spaces.Box(0, 5, (1,)), drawn=spaces.Discrete(50))
    action_space = spaces.Discrete(2)

    def __init__(self, folder=None):
        self.time, self.folder, self.steps = np.zeros(1), folder, 0
        if folder:
            (folder / f"open-{os.getpid()}-{id(self)}").touch()

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time[:], self.drawn = 0, self.np_random.integers(50)
        return {"time": self.time, "drawn": self.drawn}, {}

    def step(self, action):
        self.time += 1
        self.steps += 1
        if self.folder and self.steps == 12 and (self.folder / "broken").exists():
            raise OSError("lost\ncontact")
        return {"time": self.time, "drawn": self.drawn}, action, False, self.time[0] == 5, {}

    def render(self):
        return np.full((4, 4, 3), 40 * self.time[0], np.uint8)

    def close(self):
        if self.folder:
            (self.folder / f"open-{os.getpid()}-{id(self)}").unlink()


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = psutil.Process().children()
    yield
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("make", "twin", "preset"),
    [
        (lambda: gym.wrappers.TimeLimit(HostSteady(99), 5), Steady(2.0, limit=5), pi.pqn),
        (HostDelayed, Delayed(is_continuous=True), pi.ppo),
    ],
)
def test_a_probe_trains_as_its_jax_twin_does(make, twin, preset, monkeypatch):
    monkeypatch.setitem(globals(), "REWARD", 2.0)  # which a fresh import would not see
    ours, theirs = (pi.train(small(x, preset), KEY) for x in (pi.envs.from_gymnasium(make), twin))
    found, expected = ((state.params, metrics) for state, metrics in (ours, theirs))
    jax.tree.map(functools.partial(assert_allclose, atol=1e-5), found, expected)


def test_a_rollout_has_the_true_final_observations_on_any_number_of_cores(monkeypatch):
    config = small(pi.envs.ActionRepeat(pi.envs.from_gymnasium(Clock), 2))

    def rollout(cores):
        monkeypatch.setattr(machine, "num_cores", lambda: cores)
        return pi.rollout(config, lambda key, obs: 1, KEY, num_steps=4)

    steps = rollout(3)
    assert_array_equal(steps.obs["time"][:, 0, 0], [0, 2, 4, 0])
    assert_array_equal(steps.next_obs["time"][:, 0, 0], [2, 4, 5, 2])
    assert_array_equal(steps.reward[:, 0], [2, 2, 1, 2])
    assert steps.truncated[2].all() and not steps.terminated.any()
    assert len(set(steps.obs["drawn"].ravel().tolist())) > 4
    assert_array_equal(steps.obs["drawn"], rollout(1).obs["drawn"])


def test_steps_keep_their_simulators_and_are_refused_under_a_transformation():
    config = small(pi.envs.from_gymnasium(Clock))
    first = pi.step(config, pi.init(config, KEY))[0]
    second, metrics = pi.step(config, first)
    assert (second.episodes.length[0], metrics.episode_length) == (16 % 5, 5)
    with pytest.warns(RuntimeWarning, match="fresh episodes"):
        assert pi.step(config, first)[0].episodes.length[0] == 8 % 5
    for call in (
        jax.jit(lambda: pi.train(config, KEY)),
        lambda: jax.vmap(pi.train, (None, 0))(config, KEY[None]),
        jax.jit(lambda: pi.evaluate(config, second, KEY, num_episodes=1)),
    ):
        with pytest.raises(ValueError, match=r"use pi\.sweep"):
            call()


def test_a_diverged_policy_is_not_blamed_on_the_simulator():
    config = small(pi.envs.from_gymnasium(HostDelayed))
    steps = pi.rollout(config, lambda key, obs: np.full(1, np.nan), KEY, num_steps=3)
    assert np.isnan(steps.reward).all() and np.isfinite(steps.next_obs).all()


def test_a_failure_names_the_run_and_a_resume_loses_no_training(tmp_path):
    config = small(pi.envs.from_gymnasium(functools.partial(Clock, tmp_path)))
    options = {"num_seeds": 1, "out": tmp_path / "run", "eval_episodes": 3, "progress": False}
    (tmp_path / "broken").touch()
    with pytest.raises(ValueError, match=r"Clock \(point 0, seed 0\) failed: it raised OSError.*$"):
        pi.sweep(config, KEY, **options)
    before = pi.load(tmp_path / "run", config).metrics.critic_loss[0, 0]
    assert np.isfinite(before).tolist() == [True, False, False]
    assert not list(tmp_path.glob("open-*"))

    (tmp_path / "broken").unlink()
    results = pi.sweep(config, KEY, **options)
    assert results.metrics.critic_loss[0, 0, 0] == before[0]
    assert_array_equal(results.metrics.env_steps[0, 0], [32, 64, 96])
    assert_array_equal(results.metrics.episodes[0, 0], [4, 4, 8])  # of 8 steps, then of 16
    assert 0 < results.final_return[0, 0] < 5
    assert not list(tmp_path.glob("open-*"))


@pytest.mark.parametrize(
    ("obs", "reward", "message"),
    [
        ([np.nan], 0, r"observation\[0\] = nan is not a finite"),
        ([1.5], 0, "1.5 is outside its declared space"),
        ([1], np.inf, "a reward of inf"),
    ],
)
@pytest.mark.parametrize("ends", [False, True])
def test_what_cannot_be_learned_from_is_refused(obs, reward, message, ends):
    env = HostSteady(1)
    env.step = lambda action: (np.array(obs, float), reward, ends, False, {})
    batch = Batch(lambda: env, 1)
    batch.reset([0])
    with pytest.raises(Fault, match=message):
        batch.step(np.zeros(1), np.zeros(1, bool))


def test_the_command_trains_a_grid_of_a_registered_name_and_draws_it(tmp_path, capsys):
    gym.register("Clock-v0", Clock, max_episode_steps=4)
    flags = ["--num-envs=4", "--num-steps=8", "--total-steps=64", "--network.hidden=8", "--seeds=2"]
    flags += ["--env.max_episode_steps=3", "--grid", "gamma=0.5,0.9", "--eval-episodes=2"]
    main(["train", "gymnasium/Clock-v0", *flags, "--out", str(tmp_path / "run")])
    results = pi.load(tmp_path / "run")
    assert (results.metrics.episode_length == 3).all()
    assert len(np.unique(results.metrics.critic_loss[..., 0])) == 4
    main(["eval", str(tmp_path / "run"), "--episodes=2", "--gif", str(tmp_path / "a.gif")])
    assert Image.open(tmp_path / "a.gif").n_frames == 3


def test_bad_input_is_named():
    def lacking():
        raise gym.error.DependencyNotInstalled("Box2D is not installed")

    with pytest.raises(ModuleNotFoundError, match=r"pi-jax\[box2d\]"):
        pi.envs.from_gymnasium(lacking)
    with pytest.raises(ValueError, match="takes a function"):
        pi.envs.from_gymnasium(Clock())
    with pytest.raises(ValueError, match="Autoreset"):
        pi.envs.from_gymnasium(lambda: gym.wrappers.Autoreset(Clock()))
    with pytest.raises(ValueError, match="did you mean 'is_slippery'"):
        pi.envs.make("gymnasium/FrozenLake-v1", is_slipery=False)


@pytest.mark.suites
def test_a_mujoco_episode_is_gymnasiums_own():
    pytest.importorskip("mujoco")
    config = pi.ppo("gymnasium/Hopper-v5", **{"env.reset_noise_scale": 0.0})
    steps = pi.rollout(config, lambda key, obs: obs[:3] / 2, KEY, num_steps=200, num_envs=1)
    theirs = gym.make("Hopper-v5", reset_noise_scale=0.0)
    theirs.reset()
    for time in range(steps.terminated.argmax() + 1):
        obs, reward, terminated, *_ = theirs.step(np.asarray(steps.action[time, 0]))
        assert_allclose([*steps.next_obs[time, 0], steps.reward[time, 0]], [*obs, reward], 1e-6)
    assert terminated
