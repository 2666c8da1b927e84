"""From plain values, as flags and files have them, to a config. Text is parsed, never executed."""

import ast
import contextlib
import inspect
import re
from typing import Any

from pi_jax import envs
from pi_jax._base.messages import unknown
from pi_jax.learner.config import Config
from pi_jax.learner.presets import PRESETS, preset_name
from pi_jax.storage import built_ins
from pi_jax.storage.descriptions import OWN
from pi_jax.storage.own_parts import OwnParts, as_part, built
from pi_jax.storage.text import REFERENCE, literal, references_in

_NO_PARTS = OwnParts()
_PREFIX = re.compile(r"^\s*(pi\.)?(envs\.)?")
_SCHEDULE = re.compile(rf"(?i)({'|'.join(kind.__name__ for kind in built_ins.SCHEDULES)})\s*\(")


def build(settings: dict[str, Any], preset: str = "ppo", own: OwnParts = _NO_PARTS) -> Config:
    """The config with these plain values, and the preset's for the rest."""
    recipe, changes = PRESETS[preset_name(preset)], revive(settings, own)
    if "env" not in changes:
        raise ValueError("env is missing: name an environment, such as CartPole-v1")
    return recipe(**changes)


def revive(settings: dict[str, Any], own: OwnParts = _NO_PARTS) -> dict[str, Any]:
    """Plain values as `Config.replace` takes them."""
    return {path: revive_value(path, value, own) for path, value in settings.items()}


def revive_value(path: str, value: Any, own: OwnParts = _NO_PARTS) -> Any:
    if isinstance(value, list):
        return tuple(revive_value(path, item, own) for item in value)
    if not isinstance(value, str):
        return value
    if value.startswith(OWN):
        return _Reader(path, own).described(value)
    if value.lower() == "none":
        return {"baseline": "none", "extensions": ()}.get(path)
    text = _PREFIX.sub("", value.strip())
    is_own = bool(REFERENCE.match(text)) and not path.startswith("env.")
    if path in built_ins.SLOTS and not is_own:
        if path == "env" and "(" not in text:
            return value
        text = _with_full_name(path, text)
    elif not (is_own or path == "extensions" or _SCHEDULE.match(text)):
        return value
    try:
        return _Reader(path, own).read(text)
    except (SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"{path} = {value!r}: {getattr(error, 'msg', error)}") from None


def _with_full_name(path: str, text: str) -> str:
    """`gae`, `monte-carlo` or `lambda(0.9)`, as a call of the class."""
    names = {kind.__name__.lower(): kind.__name__ for kind in built_ins.SLOTS[path]}
    name, bracket, arguments = text.partition("(")
    key = re.sub(r"[-_ ]", "", name).lower()
    if (key := built_ins.SHORT_NAMES.get(key, key)) not in names:
        raise unknown(path, name, names.values())
    return f"{names[key]}({arguments if bracket else ')'}"


class _Reader:
    """Reads literals, and calls of the built-in parts and of those that the user has named."""

    def __init__(self, path: str, own: OwnParts) -> None:
        self._path, self._own = path, own
        self._named: dict[str, Any] = {}

    def read(self, text: str) -> Any:
        for place in reversed(references_in(text)):
            self._named[name := f"_own_{len(self._named)}"] = self._own.by_name(place[0])
            text = text[: place.start()] + name + text[place.end() :]
        return self._value(ast.parse(text, mode="eval").body, self._path)

    def described(self, description: str) -> Any:
        fields, arguments = {}, description.rpartition(" ")[0].partition("(")[2]
        with contextlib.suppress(SyntaxError):
            for keyword in getattr(ast.parse(f"f({arguments}", mode="eval").body, "keywords", ()):
                with contextlib.suppress(TypeError, ValueError):  # the digest has the last word
                    fields[keyword.arg] = self._value(keyword.value, keyword.arg)
        return self._own.by_description(self._path, description, fields)

    def _value(self, node: ast.expr, slot: str) -> Any:
        match node:
            case ast.List() | ast.Tuple():
                return tuple(self._value(item, slot) for item in node.elts)
            case ast.Dict():
                pairs: Any = zip(node.keys, node.values, strict=True)
                return {literal(name): self._value(value, slot) for name, value in pairs}
            case ast.Name(id=name) if name in self._named:
                return as_part(self._named[name], slot)
            case ast.Call():
                return self._result(node)
            case ast.Constant(value=str(text)) if text.startswith(OWN):
                return _Reader(slot, self._own).described(text)
            case ast.BinOp() if slot == "env":
                raise ValueError("put the environment's name in quotes")
        return literal(node)

    def _result(self, call: ast.Call) -> Any:
        name = _PREFIX.sub("", ast.unparse(call.func))
        known = {x.lower(): kind for x, kind in built_ins.ALL.items()} | {"make": envs.make}
        if (function := self._named.get(name, known.get(name.lower()))) is None:
            if not name.isidentifier():
                raise ValueError("expected one name and its arguments")
            raise unknown("part", name, built_ins.ALL)
        fields = [x for x in inspect.signature(function).parameters if x not in ("parent", "name")]
        if name not in self._named and function is not envs.make:
            for keyword in (keyword for keyword in call.keywords if keyword.arg not in fields):
                raise unknown("field", keyword.arg, fields)
            if len(call.args) > len(fields):
                raise ValueError(f"its arguments are {', '.join(fields) or 'none'}")
        slots = fields + [""] * len(call.args)
        named = {str(x.arg): self._value(x.value, str(x.arg)) for x in call.keywords}
        return built(function, *map(self._value, call.args, slots), **named)
