"""Values as people type them. They are parsed, never executed."""

import ast
import math
from typing import Any

_WORDS = {"true": True, "false": False, "inf": math.inf, "nan": math.nan}


def parse_text(text: str) -> Any:
    """What a flag's text means: a number, true or false, a list of them, or else itself."""
    try:
        return literal(ast.parse(text.strip(), mode="eval").body, bare_words=False)
    except (SyntaxError, ValueError):
        return text.strip()


def literal(node: ast.expr, bare_words: bool = True) -> Any:
    if isinstance(node, ast.List | ast.Tuple):
        return [literal(item, bare_words) for item in node.elts]
    if isinstance(node, ast.Name) and (bare_words or node.id.lower() in _WORDS):
        return _WORDS.get(node.id.lower(), node.id)
    return ast.literal_eval(node)
