import errno
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from probes import KEY, Steady, small
from test_sweeps import sweep

import pi_jax as pi
from pi_jax.sweeps import blocks

SAVED_RUN = Path(__file__).parent / "saved_runs" / "format-1"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stop(report):
    raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def single_iterations(monkeypatch):
    monkeypatch.setattr(blocks, "_CHUNK_SECONDS", 0)


@pytest.mark.parametrize(
    "config",
    [small("CartPole-v1"), small(Steady(length=5), network=pi.GRU(4), objective=pi.AdaptiveKL())],
    ids=["built-in", "own and recurrent"],
)
def test_a_resumed_sweep_equals_the_unbroken_one(config, tmp_path):
    whole = sweep(config, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        sweep(config, out=tmp_path / "broken", callback=stop)
    assert pi.load(tmp_path / "broken").iterations.sum() == 1
    sweep(config, out=tmp_path / "broken")
    assert len({(tmp_path / x / "metrics.csv").read_text() for x in ("whole", "broken")}) == 1
    loaded = pi.load(tmp_path / "broken", config)
    jax.tree.map(assert_array_equal, loaded.select(0, 1), whole.select(0, 1))
    assert len(list((tmp_path / "broken" / "checkpoints").iterdir())) == 1


def test_convolutions_keep_the_names_that_format_1_saves():
    network, images = pi.CNN((2, 2), (4,)), [np.zeros((1, 6, 6))] * 2
    params = jax.eval_shape(lambda: network.init(KEY, images, 2))["params"]
    assert sorted(params) == ["_Dense_0", "_Dense_1", "_Dense_2", "_Dense_3", "actor", "critic"]


def test_more_seeds_extend_a_folder_and_fewer_lose_nothing(tmp_path):
    first, reports = sweep(out=tmp_path), []
    more = sweep(out=tmp_path, num_seeds=3, callback=reports.append)
    assert {seed for report in reports for seed in report.seeds} == {2}
    assert_array_equal(more.metrics.kl[:, :2], first.metrics.kl)
    assert sweep(out=tmp_path, num_seeds=1).final_return.shape == (1, 1)
    assert_array_equal(pi.load(tmp_path).final_return, more.final_return)


def test_another_run_or_one_in_use_is_refused_untouched(tmp_path):
    def intrude(report):
        with pytest.raises(ValueError, match="in use"):
            sweep(out=tmp_path)

    sweep(out=tmp_path, callback=intrude)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=r"different run: its gamma is .*, not 0.5"):
        sweep(small("CartPole-v1", gamma=0.5), out=tmp_path)
    assert contents(tmp_path) == before


def test_a_users_own_files_are_not_replaced(tmp_path):
    (tmp_path / "config.toml").write_text("mine")
    with pytest.raises(ValueError, match="not a run folder"):
        sweep(out=tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_own_parts_need_their_config_but_the_metrics_do_not(tmp_path):
    sweep(small(Steady(length=4)), out=tmp_path)
    results = pi.load(tmp_path)
    assert results.final_return.tolist() == [[4, 4]]
    with pytest.raises(ValueError, match="env is your own Steady"):
        results.select(0, 0)
    with pytest.raises(ValueError, match="its env is"):
        pi.load(tmp_path, small(Steady(length=5)))


def test_a_damaged_checkpoint_is_named_and_the_metrics_still_open(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        sweep(out=tmp_path, callback=stop)
    for path, data in contents(tmp_path / "checkpoints").items():
        path.write_bytes(data[: len(data) // 2])
    with pytest.raises(ValueError, match=r"checkpoint .* is damaged"):
        sweep(out=tmp_path)
    assert len(pi.load(tmp_path).table()) >= 1


def test_a_full_disk_loses_nothing_saved_before(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = sweep(out=tmp_path)
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(OSError, match=r"cannot write .* No space"):
        sweep(out=tmp_path, num_seeds=3)
    loaded = pi.load(tmp_path)
    assert loaded.finished.tolist() == [[True, True, False]]
    jax.tree.map(assert_array_equal, loaded.select(0, 1), first.select(0, 1))


def test_a_run_saved_in_format_1_opens_whole():
    import pandas as pd

    results, saved = pi.load(SAVED_RUN), pd.read_csv(SAVED_RUN / "metrics.csv")
    assert_allclose(results.table()[saved.columns], saved, rtol=1e-6)
    config, state = results.select(1, 1)
    assert (config.gamma, state.iteration, state.obs_moments[0].size) == (0.99, 3, 96)
    assert pi.evaluate(config, state, KEY, num_episodes=2).min() >= 8


def test_a_newer_format_and_code_in_a_folder_are_refused(tmp_path):
    folder = shutil.copytree(SAVED_RUN, tmp_path / "run")
    manifest = json.loads((folder / "run.json").read_text())
    manifest["settings"]["objective"] = f"Clip(open({str(tmp_path / 'ran')!r}, 'w'))"
    (folder / "run.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="objective"):
        pi.load(folder).select(0, 0)
    assert not (tmp_path / "ran").exists()
    (folder / "run.json").write_text(json.dumps(manifest | {"format": 99}))
    with pytest.raises(ValueError, match="upgrade"):
        pi.load(folder)
