"""Time training beside its peer, on the same work: python benchmarks/training.py [WORKLOAD ...]

Each side runs in a process of its own, and they take turns. The peer is rejax, or plain Flax for
the networks that rejax lacks. rejax needs an older gymnax, so it gets a virtual environment, made
here on first use with our version of jax.
"""

import argparse
import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import jax
import numpy as np
from peers import python_with
from timing import ROUNDS, print_table, with_range
from workloads import HEADLINE, WORKLOADS, flops_per_second, flops_per_step

HERE = Path(__file__).parent


def rejax_python():
    """The interpreter of an environment with rejax, and with our jax and its device plugins."""
    ours = [f"{d.name}=={d.version}" for d in metadata.distributions()]
    pinned = sorted({p for p in ours if p.startswith(("jax=", "jaxlib=", "libtpu=", "flax="))})
    plugins = [p for p in ours if "cuda" in p and "plugin" in p]
    has_gpu = jax.default_backend() == "gpu"
    pinned += [p.replace("==", "[with-cuda]==") if has_gpu else p for p in plugins]
    name = f"rejax-jax{jax.__version__}-{jax.default_backend()}" + "-cuda" * bool(plugins)
    return python_with(name, "rejax==0.1.3", "gymnax==0.0.9", *pinned)


def measure(python, side, workload):
    """One side's figures, as `contestants.py` prints them."""
    variables = os.environ | {"PYTHONWARNINGS": "ignore"}
    command = [python, HERE / "contestants.py", side, json.dumps(workload)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=variables)
    return json.loads(output.stdout.splitlines()[-1])


def in_turns(sides, workload):
    """By side: the seconds of its first run, which compiles, and of each round; and its memory."""
    variables, processes, seconds = os.environ | {"PYTHONWARNINGS": "ignore"}, {}, {}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    for side, python in sides.items():
        command = [
            python,
            HERE / "contestants.py",
            side,
            json.dumps(workload | {"takes_turns": True}),
        ]
        processes[side] = subprocess.Popen(command, env=variables, **pipes)
        seconds[side] = [float(processes[side].stdout.readline())]
    for _ in range(ROUNDS):
        for side, process in processes.items():
            print(file=process.stdin)
            seconds[side].append(float(process.stdout.readline()))
    peaks = {side: json.loads(x.communicate()[0])["peak_bytes"] for side, x in processes.items()}
    return {side: np.array(x) for side, x in seconds.items()}, peaks


def peer_of(workload, python_with_rejax):
    """The peer's interpreter and name."""
    has_rejax = workload["network"] == "MLP" or workload.get("is_pqn")
    return (python_with_rejax, "rejax") if has_rejax else (sys.executable, "plain Flax")


def row(name, workload, ours, their_python, ceiling):
    python, peer = peer_of(workload, their_python)
    sides = {ours: sys.executable, peer: python, f"{peer}, sharded by hand": python}
    seconds, peaks = in_turns(sides, workload)
    mine, *theirs = (x[1:] for x in seconds.values())
    speed = workload["shape"]["total_steps"] * workload["seeds"] / np.median(mine)
    ratios = (with_range(x / mine, 2) for x in theirs)
    share = speed * flops_per_step(workload) / ceiling
    return [
        *(f"{name}, {workload['seeds']} seeds", f"{speed:,.0f}", peer, *ratios),
        f"{share:.0%}" * bool(np.isfinite(share)),
        " / ".join(f"{seconds[x][0] - np.median(seconds[x][1:]):.1f}" for x in (ours, peer)),
        " / ".join(f"{peaks[x] / 1e6:.0f}" for x in (ours, peer)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}, or all")
    parser.add_argument("--seeds", type=int, nargs="+", help="in place of each workload's own")
    parser.add_argument("--vmap", action="store_true", help="time jit(vmap(train)), not sweep")
    parser.add_argument("--precision", default="float32", help="ours alone; or bfloat16")
    parser.add_argument("--rejax-python", help="an interpreter that already has rejax")
    arguments = parser.parse_args()
    names = list(WORKLOADS) if arguments.workloads == ["all"] else arguments.workloads or HEADLINE
    # This process must leave the accelerator's memory to those that it times.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    ours, python = (
        "jit(vmap(train))" if arguments.vmap else "sweep",
        arguments.rejax_python or rejax_python(),
    )
    ceiling, rows = flops_per_second(), []
    for name in names:
        for seeds in arguments.seeds or [WORKLOADS[name]["seeds"]]:
            workload = WORKLOADS[name] | {
                "seeds": seeds,
                "ours": {"precision": arguments.precision},
            }
            rows.append(row(name, workload, ours, python, ceiling))
            print(*rows[-1], sep="  ", file=sys.stderr)
    header = [
        "workload",
        "steps/s",
        "peer",
        "× peer (range)",
        "× peer sharded by hand",
        "of ceiling",
    ]
    print_table([*header, "compile (s), ours / peer", "peak (MB)"], rows)
    print(f"The ceiling is the networks' arithmetic at {ceiling / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
