"""What seeds, grids and saving cost a sweep: python benchmarks/scaling.py"""

import json
import os
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np
from contestants import peak_bytes
from timing import print_table, seconds_of

import pi_jax as pi

KEY = jax.random.key(0)
GRIDS = {
    "100,000 traced points": {
        "learning_rate": np.geomspace(1e-4, 1e-2, 1000),
        "estimator.lam": np.linspace(0.5, 1, 100),
    },
    "20 static points": {"num_envs": [4, 8, 16, 32, 64], "num_steps": [8, 16, 32, 64]},
}


def sweep(config, is_saved=False, **options):
    with tempfile.TemporaryDirectory() as folder:
        out = folder if is_saved else None
        pi.sweep(config, KEY, out=out, eval_episodes=0, **{"progress": False} | options)


def many_seeds(num_seeds, is_saved):
    """Run in a process of its own, so that the peak memory is its own."""
    config = pi.ppo("CartPole-v1", total_steps=4096)
    sweep(config, is_saved, num_seeds=min(num_seeds, 256))
    seconds = seconds_of(lambda: sweep(config, is_saved, num_seeds=num_seeds))
    print(json.dumps([f"{seconds:.2f}", f"{peak_bytes() / 1e6:.0f}"]))


def seed_counts():
    rows = []
    for num_seeds in (16, 256, 4096):
        unsaved, saved = (in_a_new_process(many_seeds, num_seeds, x) for x in (False, True))
        rows.append([num_seeds, *unsaved, *saved])
    print_table(["seeds", "seconds", "peak (MB)", "seconds with out", "peak with out"], rows)


def overheads():
    config = pi.ppo("CartPole-v1", total_steps=300_000)
    grid = {"learning_rate": np.geomspace(3e-3, 1e-2, 4), "estimator.lam": [0.9, 0.93, 0.96, 0.99]}
    cases = {
        "32 seeds": lambda: sweep(config, num_seeds=32),
        "16 points × 2 seeds": lambda: sweep(config, num_seeds=2, grid=grid),
        "32 seeds, progress and out": lambda: sweep(config, True, num_seeds=32, progress=True),
    }
    # Taking turns spreads the machine's drift over all three. The first round compiles.
    seconds = np.min([list(map(seconds_of, cases.values())) for _ in range(3)], axis=0)
    rows = [[x, f"{s:.2f}", f"{seconds[0] / s:.1%}"] for x, s in zip(cases, seconds, strict=True)]
    print_table(["sweep", "seconds", "speed"], rows)


def until_training(grid):
    """This ends the process at the first report of progress."""

    def stop(_):
        print(json.dumps(f"{time.perf_counter() - start:.1f}"), flush=True)
        os._exit(0)

    config, start = pi.ppo("CartPole-v1", total_steps=4096), time.perf_counter()
    sweep(config, num_seeds=1, grid=GRIDS[grid], callback=stop)


def in_a_new_process(function, *arguments):
    command = [sys.executable, __file__, function.__name__, json.dumps(arguments)]
    return json.loads(subprocess.check_output(command))


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]](*json.loads(sys.argv[2]))
    else:
        seed_counts()
        overheads()
        waits = [[grid, in_a_new_process(until_training, grid)] for grid in GRIDS]
        print_table(["grid", "seconds until training, with compiling"], waits)
