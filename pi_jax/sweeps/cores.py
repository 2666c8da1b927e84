"""One single-threaded XLA runtime for each CPU core.

In JAX's shared runtime, every large operation is split over all the cores. When each core
already has a block of its own, that only moves data between caches, and costs a tenth of the speed.
"""

import functools
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
from jax.experimental import serialize_executable
from jaxlib import xla_client

# XLA takes the size of a new runtime's thread pool from this variable, and from nowhere else.
_POOL_SIZE = "PJRT_NPROC"
_LOCK = threading.Lock()


def on_a_free_core(compiled: Any, num_cores: int) -> Callable[..., Any]:
    """`compiled` as a function of NumPy arrays that several threads can call at once."""
    with _LOCK:
        devices, free = _runtimes(num_cores)
    serialized = serialize_executable.serialize(compiled)

    def load(device: Any) -> Any:
        return serialize_executable.deserialize_and_load(
            *serialized, backend=device.client, execution_devices=[device]
        )

    with ThreadPoolExecutor(num_cores) as pool:
        copies = list(pool.map(load, devices))

    def call(*arguments: Any) -> Any:
        arguments, core = jax.device_get(arguments), free.get()
        try:
            return jax.device_get(copies[core](*arguments))
        finally:
            free.put(core)

    return call


@functools.cache
def _runtimes(num_cores: int) -> tuple[list[Any], queue.SimpleQueue[int]]:
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in range(num_cores):
        free.put(core)
    before, os.environ[_POOL_SIZE] = os.environ.get(_POOL_SIZE), "1"
    devices = [xla_client.make_cpu_client().local_devices()[0] for _ in range(num_cores)]
    if before is None:
        del os.environ[_POOL_SIZE]
    else:
        os.environ[_POOL_SIZE] = before
    return devices, free
