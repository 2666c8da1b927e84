"""Which config each point of a grid trains, and which settings are refused as idle."""

import pickle
import tomllib
from importlib import resources

import gymnax
import jax
import pytest
from jax import lax
from probes import Steady, small
from test_sweeps import sweep

import pi_jax as pi
from pi_jax._base.dead_code import read_inputs
from pi_jax.cli import arguments
from pi_jax.cli.train_settings import requested
from pi_jax.storage import config_files, settings
from pi_jax.storage.descriptions import describe, describe_changes
from pi_jax.sweeps import grids

ENVS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "forest"]
TUNED = tomllib.loads(resources.files("pi_jax.learner").joinpath("tuned.toml").read_text())


def configs(config, grid):
    return [grids.config_at(config, point) for point in grids.points_of(grid)]


def command(text):
    _, flags, dotted = arguments.parse(["train", *text.split()])
    config, points, *_ = requested(flags, dotted)
    return configs(config, list(map(settings.revive, points)))


@pytest.mark.parametrize("preset", [pi.ppo, pi.kl_policy_iteration])
@pytest.mark.parametrize(
    "overrides",
    [{}, {"gamma": 0.989, "num_envs": 3}, {"network": pi.GRU(4)}, {"network.hidden": (32, 32)}],
)
def test_each_environment_gets_its_own_preset_under_the_users_overrides(preset, overrides):
    found = configs(pickle.loads(pickle.dumps(preset(ENVS[0], **overrides))), {"env": ENVS})
    assert found == [preset(name, **overrides) for name in ENVS]
    if not overrides:
        assert found[1].learning_rate == TUNED[preset.__name__]["Acrobot-v1"]["learning_rate"]


def test_later_changes_count_as_the_users_and_equality_ignores_how_a_config_was_built():
    config, rate = pi.ppo("CartPole-v1"), TUNED["ppo"]["CartPole-v1"]["learning_rate"]
    pinned = config.replace(learning_rate=rate)
    assert (pinned, hash(pinned)) == (config, hash(config))
    assert configs(pinned, {"env": ["Acrobot-v1"]}) == [pi.ppo("Acrobot-v1", learning_rate=rate)]


def test_any_other_axis_changes_only_what_it_names():
    network = pi.MLP((64, 64))
    found = configs(pi.ppo("CartPole-v1"), {"env": ENVS[:2], "network": [network]})
    assert [x.learning_rate for x in found] == [TUNED["ppo"][x]["learning_rate"] for x in ENVS[:2]]
    (alone,) = configs(pi.ppo("CartPole-v1"), {"network": [network]})
    assert (alone, alone.network) == (found[0], network)


def test_the_discount_follows_a_models_own_unless_it_is_set():
    assert [x.gamma for x in command("forest --grid env.gamma=0.1,0.99")] == [0.1, 0.99]
    assert [x.gamma for x in command("forest --gamma 0.5 --grid env.fire=0.1,0.2")] == [0.5, 0.5]


def test_cartpoles_derived_masses_follow_a_grid():
    found = command("CartPole-v1 --env.length 2 --grid env.masspole=1,3")
    masses = [(x.env.params.total_mass, x.env.params.polemass_length) for x in found]
    assert masses == [(2, 2), (4, 6)]


@pytest.mark.parametrize("start", ["", "Acrobot-v1"])
@pytest.mark.parametrize("limit", [5, 500])  # 500 is CartPole's default, but not MountainCar's
def test_a_dotted_setting_applies_to_every_environment(start, limit):
    found = command(f"{start} --env.max_steps_in_episode {limit} --grid env={','.join(ENVS[:3])}")
    assert found == [pi.ppo(name, **{"env.max_steps_in_episode": limit}) for name in ENVS[:3]]
    assert [x.env.time_limit() for x in found] == [limit] * 3


@pytest.mark.parametrize(
    ("overrides", "grid", "message"),
    [
        ({"env.gravity": 5}, {"env": ENVS[:2]}, "unknown parameter of Acrobot-v1 'gravity'"),
        ({"env.gravity": 5}, {"env": [pi.envs.make(ENVS[0], gravity=7)]}, "replaces all of env"),
        ({"env.gravity": 5}, {"env": [Steady()]}, "replaces all of env"),
        ({"estimator.lam": 0.5}, {"estimator": [pi.TD()]}, "replaces all of estimator"),
        ({"network.hidden": [8]}, {"network": [pi.MLP()]}, "replaces all of network"),
    ],
)
def test_a_dotted_setting_that_a_grid_would_drop_is_refused(overrides, grid, message):
    with pytest.raises(ValueError, match=message):
        configs(pi.ppo("CartPole-v1", **overrides), grid)


def test_a_dotted_setting_may_agree_with_the_grid_or_be_replaced_itself():
    config = pi.ppo("CartPole-v1", **{"network.hidden": [8], "estimator.lam": 0.5})
    assert configs(config, {"network": [pi.MLP((8,), "relu")]})[0].network.activation == "relu"
    (found,) = configs(config.replace(estimator=pi.NStep()), {"estimator": [pi.TD()]})
    assert found.estimator == pi.TD()


def test_a_saved_file_keeps_one_environments_parameters_from_the_others(tmp_path):
    envs = [pi.envs.make("CartPole-v1", gravity=5), pi.envs.make("CartPole-v1")]
    points = [*({"env": env} for env in envs), {"gamma": 0.5}]
    plain = list(map(describe_changes, points))
    file = config_files.ConfigFile(describe(pi.ppo(envs[0])), plain, {})
    (tmp_path / "config.toml").write_text(config_files.dumps(file))
    assert [x.env.params.gravity for x in command(f"--config {tmp_path}/config.toml")] == [
        5,
        9.8,
        5,
    ]


def test_a_preset_that_a_file_overrules_is_refused(tmp_path):
    whole, partial = tmp_path / "whole.toml", tmp_path / "partial.toml"
    described = describe(pi.ppo("CartPole-v1"))
    whole.write_text(config_files.dumps(config_files.ConfigFile(described, {}, {})))
    with pytest.raises(ValueError, match="the preset kl_policy_iteration has no effect"):
        command(f"--config {whole} --preset kl_policy_iteration")
    assert command(f"--config {whole} --preset ppo") == [pi.ppo("CartPole-v1")]
    partial.write_text('env = "CartPole-v1"\nestimator = "TD"')
    expected = pi.kl_policy_iteration("CartPole-v1", estimator=pi.TD())
    assert command(f"--config {partial} --preset kl_policy_iteration") == [expected]


def test_dead_code_is_found_inside_every_kind_of_control_flow():
    first = jax.custom_jvp(lambda x, _: x)
    first.defjvp(lambda primals, tangents: (primals[0], tangents[0]))

    def program(bound, step, scale, flag, printed, dead):
        jax.debug.print("{}", printed)
        total = lax.while_loop(
            lambda x: x < first(bound, dead), lambda x: x + first(step, dead), 0.0
        )
        total = lax.scan(
            lambda x, _: (jax.checkpoint(first)(x * scale, dead), None), total, length=2
        )[0]
        return lax.cond(flag, lambda: (total, dead), lambda: jax.jit(lambda x: (-total, x))(dead))[
            0
        ]

    traced = jax.make_jaxpr(program)(1.0, 1.0, 1.0, True, 1.0, 1.0)
    assert read_inputs(traced) == (True, True, True, True, True, False)


class Unweighted(pi.Estimator):
    weight: float = 0.5

    def __call__(self, rewards, next_values, **ends):
        return pi.td_returns(rewards, next_values, **ends)


def acrobot(**params):
    theirs, defaults = gymnax.make("Acrobot-v1")
    return pi.envs.from_gymnax(theirs, defaults.replace(**params))


@pytest.mark.parametrize(
    ("env", "overrides", "grid", "path"),
    [
        ("Acrobot-v1", {"env.link_length_2": 2}, None, "env.link_length_2"),
        ("Acrobot-v1", {}, {"env.dt": [0.1, 0.2], "env.link_length_2": [1, 2]}, "link_length_2"),
        ("Acrobot-v1", {}, [{"gamma": 0.5}, {"env.link_length_2": 2}], "env.link_length_2"),
        (acrobot(link_length_2=2.0), {}, None, "env.link_length_2"),
        (acrobot(), {}, {"env": [acrobot(), acrobot(link_length_2=2.0)]}, "grid over env"),
        ("CartPole-v1", {"env.total_mass": 3}, {"env.masscart": [1, 5]}, "env.masscart"),
        (Steady(), {"estimator": Unweighted(0.1)}, None, "estimator.weight"),
        ("forest", {"gamma": 0.5, "env.gamma": 0.1}, None, "env.gamma"),
        ("forest", {"gamma": 0.1}, {"env.gamma": [0.1, 0.9]}, "env.gamma"),
        ("forest", {}, {"normalize_observations": [True, False]}, "normalize_observations"),
    ],
)
def test_what_training_never_reads_is_refused(env, overrides, grid, path, tmp_path):
    with pytest.raises(ValueError, match=f"{path} has no effect"):
        sweep(small(env, **overrides), grid=grid, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_single_run_refuses_it_too():
    with pytest.raises(ValueError, match="link_length_2 has no effect"):
        pi.train(small("Acrobot-v1", **{"env.link_length_2": 2}), jax.random.key(0))


class Weighted(Unweighted):
    def __call__(self, rewards, next_values, **ends):
        return self.weight * pi.td_returns(rewards, next_values, **ends)


@pytest.mark.parametrize(
    ("env", "overrides", "grid"),
    [
        ("Acrobot-v1", {"env.link_length_2": 1}, {"env.link_length_2": [1.0]}),
        ("CartPole-v1", {"env.masscart": 2}, {"env.gravity": [5, 5]}),
        ("CartPole-v1", {"env.masscart": 2, "env.total_mass": 2.1}, None),
        ("CartPole-v1", {}, {"env.masscart": [1, 2]}),
        (Steady(), {}, {"network.activation": ["tanh", "relu"]}),
        ("forest", {}, [{"env.gamma": x, "gamma": x} for x in (0.1, 0.9)]),
        (Steady(), {}, {"estimator": [Unweighted(), Weighted()], "estimator.weight": [0.1, 1]}),
    ],
)
def test_a_default_and_what_matters_at_some_point_are_accepted(env, overrides, grid):
    config = small(env, **overrides)
    assert grids.configs_of(config, grids.points_of(grid))[0] == configs(config, grid)


@pytest.mark.parametrize(
    ("env", "overrides", "message"),
    [
        (Steady(limit=10**12), {}, "env.limit must fit in a 32-bit integer"),
        (Steady(), {"total_steps": 1e15}, "total_steps must come to at most"),
        (Steady(reward=1e40), {}, "env.reward = 1e.40 is beyond"),
        (Steady(), {"optimizer.eps": 1e-50}, "optimizer.eps = 1e-50 is beyond"),
        ("Pendulum-v1", {"env.max_torque": -2}, "Box holds no action"),
    ],
)
def test_a_value_that_training_cannot_hold_is_refused(env, overrides, message):
    with pytest.raises(ValueError, match=message):
        pi.ppo(env, **overrides)
