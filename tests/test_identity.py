"""A folder holds the runs of one program, whatever the names in it."""

import functools
import importlib.util
import json
import sys
from importlib import metadata

import jax
import numpy as np
import pytest
from probes import KEY, Steady, small
from test_run_folders import contents, interrupted
from test_sweeps import sweep

import pi_jax as pi
from pi_jax._base.fingerprints import fingerprint
from pi_jax._fast.backward import linear
from pi_jax.cli import train_command
from pi_jax.learner import training
from pi_jax.storage import config_files, folders, launches, settings
from pi_jax.sweeps import additions, grids, identity, own_code, plans, sources

SOURCE = """
import jax, numpy as np, optax, probes

SCALE, TABLE = 1.0, np.array([1.0, 1.0])

@jax.jit
def bonus(action):
    return 0 * action

class Paying(probes.Steady):
    def step(self, key, time, action):
        obs, time, reward, *ends = super().step(key, time, action)
        return obs, time, +reward * SCALE * jax.numpy.asarray(TABLE)[action] + bonus(action), *ends

estimator, optimizer = lambda r, v, **_: r + v, lambda rate: optax.sgd(rate)
"""
EDITS = {
    "Paying.step": ("+reward", "-reward"),
    "bonus": ("0 * action", "1 * action"),
    "<lambda>": ("r + v", "r - v"),
    "Paying.step, a global": ("= 1.0,", "= 2.0,"),
    "Paying.step, an array": ("1.0])", "2.0])"),
}
COMMENTED = "# A comment.\n\n" + SOURCE.replace("action):\n", "action):  # and another\n\n")


@pytest.fixture
def imported(tmp_path_factory, monkeypatch):
    """Imports a source file as the user's module, and gives the module and its config."""

    def run(source):
        path = tmp_path_factory.mktemp("code") / "mine.py"
        path.write_text(source)
        spec = importlib.util.spec_from_file_location("mine", path)
        monkeypatch.setitem(sys.modules, "mine", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        parts = {"estimator": module.estimator, "optimizer": module.optimizer}
        return module, small(module.Paying(length=4), **parts, network=pi.MLP(()))

    return run


def plan(config, points=({},), num_seeds=2):
    options = {"num_seeds": num_seeds, "eval_episodes": 0, "eval_every": None}
    with identity.current_code(config):
        return plans.make(config, KEY, list(points), **options)


def manifest(*arguments, **options):
    return plan(*arguments, **options).manifest


def claim(folder, config, *points):
    """Start a sweep, and stop before it compiles."""
    with folders.claimed(
        folder, functools.partial(additions.added, plan(config, points or [{}]), folder)
    ):
        pass


def as_if_from_another_release(launch, package):
    return launch | {
        "packages": launch["packages"] | {package: "0.0"},
        "programs": {"0": "another"},
    }


def test_an_edit_in_one_process_is_refused_by_the_folder_and_trains_in_another(imported, tmp_path):
    module, config = imported(SOURCE)
    assert sweep(config, num_seeds=1, out=tmp_path, eval_episodes=0).scores.tolist() == [[4]]
    module.SCALE, before = -1.0, contents(tmp_path)
    for num_seeds in (1, 4):
        with pytest.raises(ValueError, match=r"other code: your Paying\.step"):
            sweep(config, num_seeds=num_seeds, out=tmp_path, eval_episodes=0)
    with pytest.raises(ValueError, match="other code"):
        pi.load(tmp_path, config)
    assert contents(tmp_path) == before
    assert sweep(config, num_seeds=1, eval_episodes=0).scores.tolist() == [[-4]]


def test_the_program_follows_what_the_code_computes_and_nothing_else(imported):
    def program(source, num_seeds=2):
        return manifest(imported(source)[1], num_seeds=num_seeds).launches[0]["programs"]

    original = program(SOURCE)
    assert program(COMMENTED.replace("bonus", "renamed"), num_seeds=100) == original
    for name in ("bonus", "<lambda>", "Paying.step, an array"):
        assert program(SOURCE.replace(*EDITS[name])) != original


@pytest.mark.parametrize("name", EDITS)
def test_under_another_release_only_an_edit_is_refused(name, imported):
    def launch(source):
        return launches.current({"0": "new"}, own_code.digests(imported(source)[1]), "same")

    earlier = [as_if_from_another_release(launch(SOURCE), "jax")]
    assert launches.changed_code(earlier, launch(COMMENTED)) is None
    change = launches.changed_code(earlier, launch(SOURCE.replace(*EDITS[name])))
    assert change.startswith(f"your {name.partition(',')[0]},")


def test_code_with_no_source_file_and_code_behind_a_callback_count_too():
    def program(body):
        source = f"lambda x: jax.pure_callback(lambda y: {body}, x, x)"
        function = eval(source, {"jax": jax})
        return identity._digest(jax.make_jaxpr(function)(1.0), {})

    assert program("y + 1") == program("y  +  1") != program("y - 1")


def test_the_functions_inside_a_custom_primitive_count_too():
    def program(function):
        traced = jax.make_jaxpr(lambda x: linear(jax.vmap(function), jax.vmap(function), x))
        return identity._digest(traced(np.ones(2)), {})

    assert program(lambda x: 2 * x) == program(lambda x: 2 * x) != program(lambda x: 3 * x)


def test_an_edit_to_pi_jax_is_refused_and_the_default_folder_follows_it(tmp_path, monkeypatch):
    config, usual = small("CartPole-v1"), tmp_path / "run"
    claim(usual, config)
    assert train_command._default_folder(usual, manifest(config)) == usual

    step = training.step
    edited = jax.jit(lambda config, state: step(config.replace(gamma=0.5), state))
    monkeypatch.setattr(training, "step", edited)
    monkeypatch.setattr(identity, "forget_stale_compilations", lambda _: None)  # others need them
    asked = manifest(config)
    with pytest.raises(ValueError, match="other code: the traced program"):
        claim(usual, config)
    assert train_command._default_folder(usual, asked).name.startswith("run-")

    monkeypatch.setattr(sources, "pi_jax_digest", lambda: "edited")
    saved, (launch,) = folders.read(usual).launches[0], manifest(config).launches
    assert launches.changed_code([as_if_from_another_release(saved, "pi-jax")], launch) is None
    assert "pi_jax" in launches.changed_code([as_if_from_another_release(saved, "jax")], launch)


def test_another_release_resumes_says_so_and_records_its_share(tmp_path, capsys):
    interrupted(tmp_path)
    first_share = pi.load(tmp_path).iterations[0].tolist()
    saved = json.loads((tmp_path / "run.json").read_text())
    saved["launches"] = [as_if_from_another_release(saved["launches"][0], "jax")]
    (tmp_path / "run.json").write_text(json.dumps(saved))
    sweep(out=tmp_path)
    assert f"jax 0.0 (now {metadata.version('jax')})" in capsys.readouterr().err
    results = pi.load(tmp_path)
    assert [x["packages"]["jax"] == "0.0" for x in results.manifest.launches] == [True, False]
    (shard,) = tmp_path.glob("results/*")
    assert np.load(shard)["launch"].tolist() == [[0] * n + [1] * (3 - n) for n in first_share]


def test_a_folder_keeps_the_values_that_a_points_environment_brought(tmp_path, monkeypatch):
    def tune(rate):
        def configs_of(config, points):
            configs = [config.replace(**{"learning_rate": rate} | point) for point in points]
            return configs, grids.groups_of(configs)

        monkeypatch.setattr(grids, "configs_of", configs_of)

    config, point = small("CartPole-v1"), {"env": "CartPole-v1"}
    tune(0.25)
    claim(tmp_path, config, point)
    tune(0.5)  # as a later release might
    assert pi.load(tmp_path, config).config(0).learning_rate == 0.25
    with pytest.raises(ValueError, match=r"point 0, where learning_rate is 0\.25, not 0\.5"):
        claim(tmp_path, config, point)
    file = config_files.read(tmp_path / "config.toml")
    claim(tmp_path, settings.build(file.settings), *grids.points_of(file.grid))


def test_a_point_implies_only_what_it_does_not_name():
    config, named = small("CartPole-v1"), {"estimator.lam": 0.5, "env.gravity": 5}
    assert manifest(config, [named]).implied == {}
    implied = manifest(config, [{"env": "MountainCar-v0", "estimator.lam": 0.5}]).implied["0"]
    assert implied["gamma"] == pi.ppo("MountainCar-v0").gamma != config.gamma
    assert "estimator" not in implied


def test_own_parts_keep_the_fingerprints_that_format_1_saved():
    import gymnax

    parts = [
        Steady(length=4),
        lambda r, v, **_: r + v,
        pi.envs.from_gymnax(*gymnax.make("CartPole-v1")),
        pi.envs.from_mdp(pi.models.slippery_grid(), max_steps=5),
    ]
    saved = ["684a366be5295412", "de7a4a4ff90c7683", "bcda2e05a7d384c6", "0c7c7cca90bc5744"]
    assert list(map(fingerprint, parts)) == saved
