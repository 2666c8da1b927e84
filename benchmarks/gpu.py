"""Time training on a GPU beside peers: python benchmarks/gpu.py [WORKLOAD:SEEDS[:PRECISION] ...]

The programs compile side by side, and then run one at a time, each for about a second.
"""

import argparse
import json
import os
import subprocess
import sys

os.environ |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONWARNINGS": "ignore"}

import numpy as np
from timing import print_table
from training import HERE, peer_of, rejax_python
from workloads import WORKLOADS, flops_per_step

MAX_ITERATIONS, FLOPS_PER_RUN, OTHER_FLOPS_PER_STEP = 200, 2e13, 1e7
ROWS = [f"{name}:{n}" for name in ("small", "wide", "mountain-car") for n in (1, 64, 2048)]
ROWS += [f"{name}:{n}" for name in ("pixels", "continuous", "car-continuous") for n in (1, 64)]
ROWS += [f"{name}:{n}" for name in ("pqn", "pqn-cnn", "cnn", "gru") for n in (1, 64)]
ROWS += ["256-wide:64", "small:2048:bfloat16", "wide:2048:bfloat16"]


def lengthened(name, seeds, precision="float32"):
    workload, seeds = WORKLOADS[name], int(seeds)
    batch = workload["shape"]["num_envs"] * workload["shape"]["num_steps"]
    flops = np.nan_to_num(flops_per_step(workload), nan=OTHER_FLOPS_PER_STEP)
    iterations = round(FLOPS_PER_RUN / (float(flops) * batch * seeds))
    shape = workload["shape"] | {"total_steps": batch * min(max(iterations, 4), MAX_ITERATIONS)}
    return workload | {"seeds": seeds, "shape": shape, "ours": {"precision": precision}}


def speeds(jobs):
    """Steps a second for each (python, side, workload), in waves of one process for each core."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    for start in range(0, len(jobs), os.cpu_count()):
        wave = [
            subprocess.Popen(
                [python, HERE / "contestants.py", side, json.dumps(workload | {"waits": True})],
                **pipes,
            )
            for python, side, workload in jobs[start : start + os.cpu_count()]
        ]
        for process in wave:
            process.stdout.readline()  # it has compiled
        for process in wave:
            output, _ = process.communicate("\n")
            yield float("nan") if process.returncode else json.loads(output)["steps_per_second"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=ROWS, help="such as small:64")
    parser.add_argument("--sweep", action="store_true", help="time sweep, not jit(vmap(train))")
    parser.add_argument("--rejax-python", help="an interpreter that already has rejax")
    arguments = parser.parse_args()
    ours = sys.executable, "sweep" if arguments.sweep else "jit(vmap(train))"
    python = arguments.rejax_python or rejax_python()
    workloads = [lengthened(*x.split(":")) for x in arguments.rows]
    found = speeds([(*side, x) for x in workloads for side in (ours, peer_of(x, python))])
    rows = []
    for row, speed, peer in zip(arguments.rows, found, found, strict=False):
        rows.append([row, f"{speed / 1e6:.3g}", f"{peer / 1e6:.3g}", f"{speed / peer:.2f}"])
        print(*rows[-1], sep="  ", file=sys.stderr)
    print_table(["workload and seeds", "ours, million steps/s", "peer", "× peer"], rows)


if __name__ == "__main__":
    main()
