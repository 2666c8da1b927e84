"""Estimate training on an H100 beside its peer, with no GPU: python benchmarks/accelerator.py

Each side's `jit(vmap(train))` is compiled for the card and priced by h100.py, so every figure is
an estimate. It needs `ptxas` on the PATH, and XLA's CUDA compiler at jax's own version:

    pip install --no-deps jax-cuda13-pjrt==VERSION jax-cuda13-plugin==VERSION
"""

import argparse
import os
import sys

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

from h100 import Kernel
from timing import print_table
from training import measure, peer_of, rejax_python
from workloads import WORKLOADS

MANY_SEEDS = {"small": 2048, "wide": 2048, "mountain-car": 2048}


def figures(python, side, workload):
    """Steps a second, and the kernels launched and bytes moved in one iteration."""
    kernels = [Kernel(*x) for x in measure(python, side, workload | {"is_estimated": 1})["kernels"]]
    shape = workload["shape"]
    iterations = shape["total_steps"] // (shape["num_envs"] * shape["num_steps"])
    return (
        shape["total_steps"] * workload["seeds"] / sum(x.seconds for x in kernels),
        sum(x.times for x in kernels) / iterations,
        sum(x.times * x.bytes for x in kernels) / iterations,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--seeds", type=int, nargs="+", help="by default 1, 64 and for some 2,048")
    parser.add_argument("--precision", default="float32", help="ours; the peer stays in float32")
    parser.add_argument("--rejax-python", help="an interpreter that has rejax and the compiler")
    arguments = parser.parse_args()
    python, rows = arguments.rejax_python or rejax_python(), []
    for name in arguments.workloads or [name for name in WORKLOADS if name != "256-seeds"]:
        for seeds in arguments.seeds or filter(None, [1, 64, MANY_SEEDS.get(name)]):
            workload = WORKLOADS[name] | {
                "seeds": seeds,
                "ours": {"precision": arguments.precision},
            }
            speeds, kernels, moved = zip(
                figures(sys.executable, "jit(vmap(train))", workload),
                figures(*peer_of(workload, python), workload),
                strict=True,
            )
            rows.append(
                [
                    name,
                    f"{seeds:,}",
                    " / ".join(f"{x:,.0f}" for x in kernels),
                    " / ".join(f"{x / 1e6:,.0f}" for x in moved),
                    " / ".join(f"{x / 1e6:.3g}" for x in speeds),
                    f"{speeds[0] / speeds[1]:.2f}",
                ]
            )
            print(*rows[-1], sep="  ", file=sys.stderr)
    print("Estimates for an H100, as ours / peer. Kernels and bytes are those of one iteration.")
    print_table(["workload", "seeds", "kernels", "MB", "million steps/s", "× peer"], rows)


if __name__ == "__main__":
    main()
