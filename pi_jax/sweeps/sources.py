"""Python code as text that stays the same when comments change or lines move."""

import ast
import contextlib
import dis
import functools
import hashlib
import linecache
import re
import types
from pathlib import Path
from typing import Any

_HOST_LAYERS = ("analysis", "cli", "storage", "sweeps")


def spelled(code: types.CodeType) -> str:
    """A function's syntax, or its bytecode if there is no source, as under `exec`."""
    linecache.checkcache(code.co_filename)
    nodes = _functions_in("".join(linecache.getlines(code.co_filename)))
    # Lambdas can share a line. Ours is the innermost that holds all the instructions.
    starts: Any = [(line, first) for line, _, first, last in code.co_positions() if first != last]
    for node in reversed(nodes.get((code.co_name, code.co_firstlineno), [])):
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        if not isinstance(node, ast.Lambda) or all(start <= place < end for place in starts):
            return str(_syntax(node))
    return str([(step.opname, _operand(step)) for step in instructions(code)])


@functools.lru_cache(maxsize=1024)
def instructions(code: types.CodeType) -> list[dis.Instruction]:
    """Those of a function, and of the functions inside it."""
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return [*dis.get_instructions(code), *(step for x in inner for step in instructions(x))]


@functools.cache
def pi_jax_digest() -> str:
    """A digest of the layers of this package that compute, without their comments and layout."""
    package = Path(__file__).parents[1]
    paths = [path.relative_to(package) for path in sorted(package.rglob("*.py"))]
    texts = [(package / path).read_bytes() for path in paths if path.parts[0] not in _HOST_LAYERS]
    words = re.sub(rb"#.*", b"", b"".join(texts)).split()
    return hashlib.sha256(b"".join(words)).hexdigest()[:16]


def _operand(step: dis.Instruction) -> Any:
    if isinstance(step.argval, frozenset):  # its order differs between processes
        return sorted(map(repr, step.argval))
    return "code" if isinstance(step.argval, types.CodeType) else step.argval


@functools.lru_cache(maxsize=32)
def _functions_in(text: str) -> dict[tuple[str, int], list[Any]]:
    """The definitions in a file, outer ones first, by name and first line."""
    nodes: dict[tuple[str, int], list[Any]] = {}
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                first = [*getattr(node, "decorator_list", ()), node][0]
                nodes.setdefault((getattr(node, "name", "<lambda>"), first.lineno), []).append(node)
    return nodes


def _syntax(node: Any) -> Any:
    """Unlike `ast.dump`, this leaves out docstrings and the empty fields that releases add."""
    if isinstance(node, list):
        is_text = [isinstance(x, ast.Expr) and isinstance(x.value, ast.Constant) for x in node]
        return [_syntax(item) for item, skipped in zip(node, is_text, strict=True) if not skipped]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _syntax(value) for name, value in ast.iter_fields(node)}
    return type(node).__name__, {name: x for name, x in fields.items() if x not in (None, [])}
