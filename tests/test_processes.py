"""Sweeps in real processes: signals, several devices and several hosts."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pi_jax as pi

TRAIN = [sys.executable, "-m", "pi_jax", "train", "CartPole-v1", "--network.hidden=8"]
TRAIN += ["--num-envs=128", "--num-steps=64", "--seeds=5", "--eval-episodes=4"]  # a large run
ON_CPU = {"JAX_PLATFORMS": "cpu"}


def launch(command, **variables):
    return subprocess.Popen(command, env=os.environ | ON_CPU | variables)


def wait_for_a_save(process, folder):
    """Return as a save begins, when Orbax has made its draft folder."""
    before = set(folder.glob("checkpoints/*"))
    while process.poll() is None and not set(folder.glob("checkpoints/*")) - before:
        time.sleep(0.002)


def test_a_sweep_survives_signals_and_kills_in_mid_save(tmp_path):
    command = [*TRAIN, "--total-steps=1000000", "--checkpoint-seconds=0", "--out"]
    assert launch([*command, tmp_path / "whole"]).wait() == 0
    folder = tmp_path / "broken"
    for number, status in [
        (signal.SIGKILL, -9),
        (signal.SIGTERM, 143),
        (signal.SIGINT, 130),
    ]:
        process = launch([*command, folder])
        wait_for_a_save(process, folder)
        process.send_signal(number)
        assert process.wait() == status
        assert status < 0 or 0 < len(pd.read_csv(folder / "metrics.csv")) == len(
            pi.load(folder).table()
        )
    assert launch([*command, folder]).wait() == 0
    assert (folder / "metrics.csv").read_text() == (tmp_path / "whole/metrics.csv").read_text()


SWEEP = """
import sys, time, jax, numpy as np, pi_jax as pi
out, *host = sys.argv[1:]
if host:
    # Collectives would time out on a late host, so a sweep must do without them.
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        coordinator_address=host[0], coordinator_bind_address=host[0], num_processes=2,
        process_id=int(host[1]), cluster_detection_method="deactivate",
    )
config = pi.ppo("CartPole-v1", network=pi.MLP((8,)), num_envs=4, num_steps=8, total_steps=96)
options = {"num_seeds": 5, "grid": {"gamma": [0.5, 0.9]}, "eval_episodes": 4}
if host[1:] == ["1"]:  # a slower host, with one core and so with blocks of another width
    from pi_jax.sweeps import hardware
    hardware.num_threads = lambda: 1
    options["callback"] = lambda report: time.sleep(report.is_last)
for folder in (None, out):
    results = pi.sweep(config, jax.random.key(0), out=folder, **options)
    states = [results.select(point, 4)[1] for point in (0, 1)]
    leaves = [results.metrics.critic_loss, results.final_return, *jax.tree.leaves(states)]
    numbers = np.concatenate([x.ravel() for x in leaves])
    np.save(f"{out}-{jax.process_index()}-{bool(folder)}", numbers)
try:
    pi.sweep(config, jax.random.key(1), out=out, **options)
except ValueError as error:  # on every host, though only the first looks at the folder
    sys.exit("different run" not in str(error))
sys.exit(1)
"""


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.filterwarnings("ignore")
def test_four_devices_and_two_hosts_match_one_device(tmp_path, monkeypatch):
    program, address = [sys.executable, "-c", SWEEP], free_address()
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    assert launch([*program, tmp_path / "one"]).wait() == 0
    assert launch([*program, tmp_path / "four"], JAX_NUM_CPU_DEVICES="4").wait() == 0
    hosts = [launch([*program, tmp_path / "hosts", address, index]) for index in "01"]
    try:
        assert [host.wait(300) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
    found = list(map(np.load, tmp_path.glob("*.npy")))
    assert len(found) == 8
    assert_allclose(found, [found[0]] * 8, atol=1e-4)
    for name, devices in (("four", 4), ("hosts", 2)):
        assert len(pi.load(tmp_path / name).manifest.launches[0]["devices"]) == devices
        assert len(pd.read_csv(tmp_path / name / "metrics.csv")) == 30


SPREAD = """
import jax, numpy as np, pi_jax as pi
from pi_jax.sweeps import plans
key, options = jax.random.key(0), {"num_seeds": 2, "eval_episodes": 0, "eval_every": None}
config = pi.ppo("CartPole-v1", network=pi.MLP((8,)), num_envs=8, num_steps=16, total_steps=384)
spread = pi.sweep(config, key, **options).select(0, 1)[1]
alone = pi.train(config, jax.random.fold_in(key, 1))[0]
jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), spread, alone)
program = plans.make(config, key, [{}], **options).groups[0].programs.advance.result().as_text()
# Each device has 4 of a run's 8 environments, and 32 of a minibatch's 64 samples.
assert "all-reduce" in program and "f32[16,4,4]" in program and "f32[64,8]" not in program

from pi_jax.tabular import functions
functions._NUMBERS_IN_A_BATCH["cpu"] = 4
ring = pi.MDP.from_function(lambda s, a, e: ((s + a) % 19, 1.0, s), (19, 2, 1), 0.5)
backup = jax.jit(pi.backup).lower(ring, values := np.arange(19.0)).compile()
assert "all-gather" in backup.as_text()
np.testing.assert_allclose(backup(ring, values)[:, 1], values + np.roll(values, -1) / 2)
"""


def test_two_runs_and_a_function_spread_over_four_devices_match_one_device():
    variables = {"JAX_NUM_CPU_DEVICES": "4", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    assert launch([sys.executable, "-c", SPREAD], **variables).wait() == 0


TERMINATED_AT_START_UP = """
import functools, os, signal, sys, time, jax
from pi_jax.cli import main, train_command
from pi_jax.sweeps import hosts

def terminate(*_):
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(2)
    os._exit(0)

jax.distributed.initialize = functools.partial(
    jax.distributed.initialize, coordinator_address=sys.argv[1], num_processes=1, process_id=0,
    coordinator_bind_address=sys.argv[1], cluster_detection_method="deactivate",
)
if sys.argv[2] == "command":
    train_command.keep_compilations = terminate
    main(["train", "CartPole-v1", "--distributed"])
jax.distributed.initialize()
with hosts.Team():  # the first thing that a sweep does
    terminate()
"""


@pytest.mark.parametrize("caller", ["command", "library"])
def test_sigterm_stops_a_distributed_job_that_is_starting_up(caller):
    process = launch([sys.executable, "-c", TERMINATED_AT_START_UP, free_address(), caller])
    assert process.wait() == -signal.SIGTERM


@pytest.mark.parametrize(("status", "expected"), [(143, "requeue 7\n"), (0, ""), (2, "")])
def test_the_slurm_recipe_requeues_only_a_job_that_was_told_to_stop(status, expected):
    page = (Path(__file__).parents[1] / "docs/hardware.md").read_text("utf-8")
    (recipe,) = re.findall(r"```sh\n(#!/bin/bash.*?)```", page, re.S)
    slurm = f'SLURM_JOB_ID=7; srun() {{ return {status}; }}; scontrol() {{ echo "$@"; }}\n'
    job = subprocess.run(["bash", "-c", slurm + recipe], capture_output=True, text=True)
    assert (job.stdout, job.returncode) == (expected, status)
