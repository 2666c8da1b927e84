"""What a sweep may take of memory, descriptors and disk."""

import os
import struct

import jax
import numpy as np
import pytest
from probes import small

import pi_jax as pi
from pi_jax._base import machine
from pi_jax._fast.sizes import bytes_touched
from pi_jax.cli import main, startup
from pi_jax.sweeps import hardware, identity, memory

pytestmark = pytest.mark.optimized


@pytest.mark.parametrize(
    "flag", ["--num-envs=10000000", "--network.hidden=100000,100000", "--eval-episodes=1e9"]
)
def test_a_run_that_cannot_fit_is_refused_at_once(flag, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(machine, "memory_bytes", lambda: 8 * 10**9)
    monkeypatch.setattr(memory, "_compiled_bytes", None)
    with pytest.raises(SystemExit, match="2"):
        main(["train", "CartPole-v1", flag, f"--out={tmp_path / 'run'}"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "one run needs at least" in line
    assert not os.listdir(tmp_path)


def test_runs_that_fit_only_one_at_a_time_take_turns(monkeypatch):
    program = jax.jit(lambda x: ((x + 1) * 2 + 3) * 4 + 5).trace(np.zeros(1000, np.float32))
    config = small("CartPole-v1")
    monkeypatch.setattr(identity, "programs_of", lambda *_: [program])
    monkeypatch.setattr(hardware, "num_threads", lambda: 4)
    assert bytes_touched(program.jaxpr.jaxpr, "cpu") == 20_000  # where the compiler needs 8,000
    for limit, blocks in [(100_000, 4), (17_000, 2), (9_000, 1)]:
        monkeypatch.setattr(machine, "memory_bytes", lambda limit=limit: limit)
        assert memory.blocks_at_once(config, 0) == blocks
    monkeypatch.setattr(machine, "memory_bytes", lambda: 7_000)
    with pytest.raises(ValueError, match="one run needs"):
        memory.blocks_at_once(config, 0)


def test_the_commands_own_cache_is_capped(tmp_path, monkeypatch):
    updates = {}
    monkeypatch.setattr(startup.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(jax.config, "update", updates.__setitem__)
    startup.keep_compilations()
    assert updates["jax_compilation_cache_max_size"] == 500_000_000


def test_tensorboard_holds_no_file_open_and_writes_what_its_own_writer_would(tmp_path):
    import psutil
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter

    log, runs, before = pi.TensorBoard(tmp_path), 340, psutil.Process().num_fds()
    for step, kl in enumerate([0.5, np.nan, 0.25]):
        metrics = {"env_steps": np.full((runs, 1), 2**31 + step), "kl": np.full((runs, 1), kl)}
        log(pi.Progress(np.zeros(runs, int), np.arange(runs), step, metrics, False, 1, 2, 1.0))
    assert psutil.Process().num_fds() <= before

    (path,) = tmp_path.glob("point0-seed339/events.out.tfevents.*")
    data, found, reference = path.read_bytes(), [], RecordWriter(str(tmp_path / "reference"))
    while data:
        (size,) = struct.unpack("<Q", data[:8])
        reference.write(record := data[12 : 12 + size])
        event, data = Event.FromString(record), data[16 + size :]
        found += [(event.step - 2**31, x.tag, x.simple_value) for x in event.summary.value]
    reference.close()
    assert found == [(0, "kl", 0.5), (2, "kl", 0.25)]
    assert path.read_bytes() == (tmp_path / "reference").read_bytes()
