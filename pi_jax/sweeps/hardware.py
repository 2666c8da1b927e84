"""How many runs go into one call, and how many calls run at once."""

import math
from typing import Any, NamedTuple

import jax

from pi_jax._base import machine

# Widening a block spreads each operation's overhead, until the block outgrows the cache.
_CPU_BLOCK_BYTES, _CPU_NARROWEST, _CPU_WIDEST = 60e6, 3, 64
_ACCELERATOR_WIDEST, _SHARE_OF_DEVICE_MEMORY = 2048, 0.4


def num_threads() -> int:
    """One XLA program uses a second core poorly, so on a CPU each core runs its own block."""
    if jax.default_backend() != "cpu":
        return 1
    return max(machine.num_cores() // jax.local_device_count(), 1)


class Placement(NamedTuple):
    """How the runs of a group are laid on the hardware."""

    platform: str
    width: int  # runs in one call, over all this process's devices
    mesh_shape: tuple[int, int]  # the runs' shares of the devices, and the devices in each share
    fills_cores: bool  # whether every CPU core has a block of its own
    is_large: bool  # whether a run is too large to gain from a block on a CPU


def place(num_runs: int, run_bytes: int, num_envs: int) -> Placement:
    threads, is_cpu = num_threads(), jax.default_backend() == "cpu"
    fills_cores = is_cpu and num_runs >= threads * jax.device_count() > 1
    is_large = run_bytes * _CPU_NARROWEST > _CPU_BLOCK_BYTES
    shares = min(math.ceil(num_runs / jax.process_count()), jax.local_device_count())
    # With devices to spare, each run spreads its environments evenly over several.
    spare = jax.local_device_count() // shares
    each = max(count for count in range(1, spare + 1) if num_envs % count == 0)
    width = runs_per_device(num_runs, run_bytes) * shares
    return Placement(jax.default_backend(), width, (shares, each), fills_cores, is_large)


def compiler_options(placement: Placement, is_hot: bool) -> dict[str, Any]:
    if placement.platform != "cpu":
        # Timing each product's candidate kernels pays only in a program that runs many times.
        return {"xla_gpu_autotune_level": 0} if placement.platform == "gpu" and not is_hot else {}
    options: dict[str, Any] = {}
    if placement.fills_cores:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    # Higher levels compile more slowly, and only the training of large runs gains from them.
    wants_less = jax.config.read("jax_disable_most_optimizations")
    if not (wants_less or (is_hot and placement.is_large)):
        options["xla_backend_optimization_level"] = 1
    return options


def runs_per_device(num_runs: int, run_bytes: int) -> int:
    """The widest block that suits the device, narrowed so that the blocks come out even."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        widest = min(_CPU_BLOCK_BYTES // run_bytes, _CPU_WIDEST)
        if widest < _CPU_NARROWEST:
            widest = 1  # batching has a cost that two runs do not repay
    else:
        memory = (device.memory_stats() or {}).get("bytes_limit", 8e9)
        widest = min(_SHARE_OF_DEVICE_MEMORY * memory // run_bytes, _ACCELERATOR_WIDEST)
    share = math.ceil(num_runs / (jax.device_count() * num_threads()))
    return math.ceil(share / math.ceil(share / max(widest, 1)))
