"""What the subcommands share: plain tables, and the compilation cache."""

from collections.abc import Iterable
from typing import Any

import jax
import platformdirs
from rich import box
from rich.console import Console
from rich.table import Column, Table


def print_table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    columns = (Column(name, overflow="fold") for name in header)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # a log has no edge to wrap at
    console.print(table)


def keep_compilations() -> None:
    """Cache compiled programs on disk, in the user's cache folder unless JAX was given another."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("pi_jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
