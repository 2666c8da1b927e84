"""Keep Python's garbage collector out of work whose objects nearly all live on."""

import contextlib
import gc
from collections.abc import Iterator

_RARELY = 1_000_000  # allocations between collections


@contextlib.contextmanager
def collected_rarely() -> Iterator[None]:
    """Changes only how long the work inside takes."""
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], _RARELY))  # 0 means never
    try:
        yield
    finally:
        gc.set_threshold(*before)
