"""What the command keeps of its traces must give the same run, and never outlive its code."""

import os
import sys
import time

import jax
import numpy as np
import pytest
from probes import KEY, Steady, small

import pi_jax as pi
from pi_jax.learner import training
from pi_jax.sweeps import programs, trace_cache
from pi_jax.sweeps.trace_cache import Entries


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_cache, "folder", tmp_path / "traced")
    monkeypatch.setattr(trace_cache, "_started", time.time)  # tests write modules as they go
    return trace_cache.folder


def test_a_repeated_sweep_traces_nothing_and_gives_the_same_runs(folder, monkeypatch):
    def sweep(rate):
        config = small("CartPole-v1", learning_rate=rate)
        results = pi.sweep(config, KEY, num_seeds=2, eval_episodes=4, progress=False)
        return results.metrics.critic_loss, results.final_return, results.manifest.launches[0]

    with monkeypatch.context() as patch:
        patch.setattr(trace_cache, "folder", None)
        expected = sweep(0.02)
    other = sweep(0.001)
    programs._programs.cache_clear()
    for name in ("init", "step"):
        monkeypatch.setattr(training, name, None)
    found = sweep(0.02)
    np.testing.assert_equal(found[:2], expected[:2])
    assert found[2]["programs"] == expected[2]["programs"] != other[2]["programs"]


def test_whatever_changes_a_trace_has_entries_of_its_own(folder):
    changes = [{}, {"num_envs": 8}, {"network": pi.MLP((8,), "relu")}, {"precision": "bfloat16"}]
    changes += [{"estimator": pi.NStep(3)}, {"target_kl": 0.1}, {"preset": pi.a2c}]
    configs = [small("CartPole-v1", **change) for change in changes]
    configs += [small("Acrobot-v1"), small(pi.envs.make("DeepSea-bsuite", size=5))]
    configs += [small(pi.envs.make("DeepSea-bsuite", size=6))]
    subjects = {Entries.of(config).subject for config in configs}
    with jax.default_matmul_precision("bfloat16"):
        subjects.add(Entries.of(configs[0]).subject)
    assert len(subjects - {None}) == len(configs) + 1


def test_nothing_is_kept_for_the_users_own_code(folder):
    class Own(pi.Clip):
        pass

    for config in (small(Steady()), small("CartPole-v1", objective=Own(0.2))):
        assert Entries.of(config).value("question", lambda: 1) == 1
    assert not folder.exists()


def test_an_entry_ends_with_an_edit_or_with_damage(folder, tmp_path, monkeypatch):
    (module := tmp_path / "a_library.py").write_text("size = 1")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("a_library")
    entries, count = Entries("subject"), iter(range(9))

    def asked():
        trace_cache._stamp.cache_clear()  # as in a new process
        return entries.value("question", lambda: next(count))

    assert [asked(), asked()] == [0, 0]
    os.utime(module, (1, 1))
    assert [asked(), asked()] == [1, 1]
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:-30])
    assert [asked(), asked()] == [2, 2]
    os.utime(module, (time.time() + 100,) * 2)  # edited after this process imported it
    assert [asked(), asked()] == [3, 4]
    del sys.modules["a_library"]


def test_only_the_newest_entries_stay_and_other_files_are_left(folder, monkeypatch):
    monkeypatch.setattr(trace_cache, "_MOST_ENTRIES", 2)
    folder.mkdir()
    (folder / "mine.zip").write_text("")
    for question in range(4):
        Entries("subject").value(question, lambda: "kept")
        time.sleep(0.02)
    assert len(list(folder.iterdir())) == 3 and (folder / "mine.zip").exists()
    assert Entries("subject").value(3, lambda: "found again") == "kept"
