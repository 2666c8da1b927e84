"""What the benchmarks share: timers, a table and a line that names the machine."""

import os
import platform
import time

import jax
import numpy as np
from rich.console import Console
from rich.table import Table, box

ROUNDS = 3  # in which the sides take turns, since a machine's speed drifts


def seconds_of(function, *arguments):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def best_seconds(function, *arguments, repeats=3):
    """The best of `repeats` calls, after one that compiles."""
    return min([seconds_of(function, *arguments) for _ in range(repeats + 1)][1:])


def with_range(ratios, digits=1):
    """The median of the rounds' ratios, and their range."""
    middle, low, high = (f"{x:.{digits}f}" for x in np.quantile(ratios, [0.5, 0, 1]))
    return f"{middle} ({low} to {high})"


def print_table(header, rows):
    """Print Markdown, ready for docs/performance.md."""
    device = jax.devices()[0].device_kind
    print(f"{device}, {os.cpu_count()} cores, Python {platform.python_version()}, ", end="")
    print(f"jax {jax.__version__}")
    table = Table(*header, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=200, markup=False, highlight=False).print(table)
