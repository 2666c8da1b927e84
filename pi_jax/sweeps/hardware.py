"""How many runs go into one call, and how many calls run at once."""

import math
import os
from typing import Any

import jax

# Widening a block spreads each operation's overhead, until the block outgrows the cache.
_CPU_BLOCK_BYTES, _CPU_NARROWEST, _CPU_WIDEST = 110e6, 4, 64
_ACCELERATOR_WIDEST, _SHARE_OF_DEVICE_MEMORY = 2048, 0.4


def num_threads() -> int:
    """One XLA program uses a second core poorly, so on a CPU each core runs its own block."""
    if jax.default_backend() != "cpu":
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // jax.local_device_count(), 1)


def cores_to_keep_apart(num_runs: int, run_bytes: int) -> int:
    """All of them, if each has a run of its own with operations large enough for XLA to split."""
    threads, is_large = num_threads(), run_bytes * _CPU_NARROWEST > _CPU_BLOCK_BYTES
    return threads if is_large and jax.device_count() == 1 and num_runs >= threads > 1 else 0


def runs_per_device(num_runs: int, run_bytes: int) -> int:
    """The widest block that suits the device, narrowed so that the blocks come out even."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        widest = min(_CPU_BLOCK_BYTES // run_bytes, _CPU_WIDEST)
        widest = (
            widest if widest >= _CPU_NARROWEST else 1
        )  # batching has a cost that two or three do not repay
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", 8e9)
        widest = min(_SHARE_OF_DEVICE_MEMORY * memory // run_bytes, _ACCELERATOR_WIDEST)
    share = math.ceil(num_runs / (jax.device_count() * num_threads()))
    return math.ceil(share / math.ceil(share / max(widest, 1)))


def bytes_touched(jaxpr: Any) -> int:
    """The size of every array in a program, with loops counted once: a bound on its memory."""
    total = 0
    for equation in jaxpr.eqns:
        total += sum(size_of(variable.aval) for variable in equation.outvars)
        if equation.primitive.name == "custom_jvp_call":
            continue  # an activation, whose steps fuse into one
        inner = (getattr(value, "jaxpr", value) for value in jax.tree.leaves(equation.params))
        total += sum(bytes_touched(value) for value in inner if hasattr(value, "eqns"))
    return total


def size_of(tree: Any) -> int:
    arrays = [leaf for leaf in jax.tree.leaves(tree) if hasattr(leaf, "dtype")]
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in arrays)
