"""What seeds, grids and saving cost a sweep: python benchmarks/scaling.py"""

import json
import subprocess
import sys
import tempfile

import jax
import numpy as np
from contestants import peak_bytes, timed
from timing import print_table

import pi_jax as pi

KEY = jax.random.key(0)


def sweep(config, is_saved=False, **options):
    with tempfile.TemporaryDirectory() as folder:
        out = folder if is_saved else None
        pi.sweep(config, KEY, out=out, eval_episodes=0, **{"progress": False} | options)


def many_seeds(num_seeds, is_saved):
    """Run in a process of its own, so that the peak memory is its own."""
    config = pi.ppo("CartPole-v1", total_steps=4096)
    sweep(config, is_saved, num_seeds=min(num_seeds, 256))
    seconds = timed(lambda: sweep(config, is_saved, num_seeds=num_seeds))
    print(json.dumps([f"{seconds:.2f}", f"{peak_bytes() / 1e6:.0f}"]))


def seed_counts():
    rows = []
    for num_seeds in (16, 256, 4096):
        outputs = [
            subprocess.check_output([sys.executable, __file__, json.dumps([num_seeds, is_saved])])
            for is_saved in (False, True)
        ]
        rows.append([num_seeds, *(cell for output in outputs for cell in json.loads(output))])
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
    seconds = np.min([list(map(timed, cases.values())) for _ in range(3)], axis=0)
    rows = [[x, f"{s:.2f}", f"{seconds[0] / s:.1%}"] for x, s in zip(cases, seconds, strict=True)]
    print_table(["sweep", "seconds", "speed"], rows)


if __name__ == "__main__":
    if sys.argv[1:]:
        many_seeds(*json.loads(sys.argv[1]))
    else:
        seed_counts()
        overheads()
