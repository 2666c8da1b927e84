"""The little that processes say to each other under `jax.distributed`. Runs are independent."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from pi_jax.sweeps.ledger import InMemory, Ledger


def exchange(message: Any = None) -> list[Any]:
    """Every process's message, made of dicts, lists, text and arrays. All wait for the last."""
    if jax.process_count() == 1:
        return [message]
    data = np.frombuffer(serialization.msgpack_serialize(message), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(data)))
    rows = multihost_utils.process_allgather(np.pad(data, (0, sizes.max() - len(data))))
    pairs = zip(rows, sizes, strict=True)
    return [serialization.msgpack_restore(row[:size].tobytes()) for row, size in pairs]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Wait for the others afterwards, and fail with any that was refused."""
    try:
        yield
    except (ValueError, OSError) as error:
        exchange(str(error))
        raise
    for refusal in filter(None, exchange()):
        raise ValueError(refusal)


def gather(ledger: Ledger, groups: list[list[int]]) -> None:
    """Give every process the runs of the others."""
    if jax.process_count() == 1:
        return
    own = [np.nonzero(ledger.unsaved(points)) for points in groups]
    message = [[ledger.records(*runs), ledger.states(*runs)] for runs in own if len(runs[0])]
    for other in exchange(message):
        for records, states in other:
            ledger.add(records, InMemory(states))
