"""What the benchmarks share: a timer, a table and a line that names the machine."""

import os
import platform
import time

import jax
from rich.console import Console
from rich.table import Table, box


def best_seconds(function, *arguments, repeats=3):
    """The best of `repeats` calls, after one that compiles."""
    seconds = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:])


def print_table(header, rows):
    """Print Markdown, ready for docs/performance.md."""
    device = jax.devices()[0].device_kind
    print(f"{device}, {os.cpu_count()} cores, Python {platform.python_version()}, ", end="")
    print(f"jax {jax.__version__}")
    table = Table(*header, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=200, markup=False, highlight=False).print(table)
