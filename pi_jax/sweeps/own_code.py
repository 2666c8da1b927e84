"""The user's own code behind a config: its functions and classes, and the values that they read.

Anything that is not installed as a package counts as the user's. The digests follow the source,
so they outlast a change of JAX or of Python, and ignore comments, docstrings and line numbers.
"""

import argparse
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from pi_jax._base.fingerprints import ByValue, fingerprint
from pi_jax._base.modules import is_own_module
from pi_jax._base.part import settings_of
from pi_jax.sweeps import sources

_PLAIN = (bool, int, float, complex, str, bytes, range, slice, type(None), np.dtype, enum.Enum)
_ARRAYS = (np.ndarray, np.generic, jax.Array)
_NAMESPACES = (argparse.Namespace, types.SimpleNamespace)


def digests(root: Any) -> list[str]:
    """A name and a digest for each piece of the user's code that `root` leads to."""
    entries = set()
    for piece in _pieces(root):
        read = _reachable(_children(piece), lambda value: not _is_definition(value))
        source = sources.spelled(piece.__code__) if isinstance(piece, types.FunctionType) else ""
        digest = hashlib.sha256("\n".join([source, *map(_label, read)]).encode()).hexdigest()
        entries.add(f"{_label(piece)} {digest[:16]}")
    return sorted(entries)


def loaded_version(root: Any) -> Any:
    """A value that changes whenever that code does in this process. None if there is no code."""
    # The files on disk may be newer than what was imported, so the code objects count too.
    code = [piece.__code__ for piece in _pieces(root) if isinstance(piece, types.FunctionType)]
    return (*digests(root), *code) or None


def _pieces(root: Any) -> Iterable[Any]:
    """Definitions, and objects that can change after they are built."""
    return {
        id(value): value
        for value in _reachable([root], lambda _: True)
        if _is_definition(value)
        or (_is_definition(type(value)) and not dataclasses.is_dataclass(value))
    }.values()


def _reachable(roots: Iterable[Any], enters: Callable[[Any], bool]) -> list[Any]:
    found, entered = list(roots), set()
    for value in found:  # it grows as we go
        if not isinstance(value, _PLAIN + _ARRAYS) and id(value) not in entered and enters(value):
            entered.add(id(value))
            found += _children(value)
    return found


def _children(value: Any) -> list[Any]:
    if isinstance(value, type):
        return _members(value) if _is_definition(value) else []
    if isinstance(value, types.FunctionType) and _is_definition(value):
        return [*_globals_read(value), *_closure(value), value.__defaults__, value.__kwdefaults__]
    if isinstance(value, types.ModuleType | set | frozenset):
        return []
    own_type = [type(value)] * _is_definition(type(value))
    return own_type + _contents(value)


def _contents(value: Any) -> list[Any]:
    match value:
        case dict() | types.MappingProxyType():
            return [*value.keys(), *value.values()]
        case list() | tuple():
            return list(value)
        case ByValue():
            return [value.value]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [value.__func__]
        case property():
            return [value.fget]
        case functools.cached_property():
            return [value.func]
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes:  # by jit, custom_vjp or the like
        name = attributes.get("__qualname__", getattr(value, "__qualname__", ""))
        is_library = not is_own_module(value.__module__) and "<locals>" not in name
        rules = [rule for rule in attributes.values() if _is_definition(rule)]
        return [] if is_library else list(dict.fromkeys([attributes["__wrapped__"], *rules]))
    if isinstance(value, types.FunctionType):
        return _closure(value) if "<locals>" in value.__qualname__ else []
    if dataclasses.is_dataclass(value) and (hasattr(type(value), "lazy_init") or not attributes):
        return [settings_of(value)]
    # The standard library's objects, such as loggers, hold bookkeeping and not settings.
    is_standard = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    is_opaque = is_standard and not (isinstance(value, _NAMESPACES) or _is_definition(type(value)))
    return [] if is_opaque else [dict(attributes)]


def _members(kind: type) -> list[Any]:
    """A class's methods, constants and bases, less what dataclasses and Flax add to it."""
    methods = _methods(kind)
    mentioned = {name for method in methods.values() for name in _names(method)}
    members = {
        name: member
        for name, member in sorted(vars(kind).items())
        if name in methods or not name.startswith("_") or name in mentioned
        if name in methods or not (name.startswith("__") or name in ("name", "parent", "scope"))
    }
    return [*members.keys(), *members.values(), *filter(_is_definition, kind.__mro__[1:])]


def _methods(kind: type) -> dict[str, types.FunctionType]:
    """The functions that the user wrote in this class, without their decorators."""
    methods = {}
    for name, member in vars(kind).items():
        while isinstance(member, types.FunctionType) and not _is_definition(member):
            member = vars(member).get("__wrapped__")
        if isinstance(member, types.FunctionType):
            is_generated = member.__code__.co_qualname != f"{kind.__qualname__}.{name}"
            if name == "__call__" or not (name.startswith("__") and is_generated):
                methods[name] = member
    return methods


def _globals_read(function: types.FunctionType) -> list[Any]:
    """The globals that a function names. Of a module or of parsed flags, only what it names."""
    scopes = {"LOAD_GLOBAL": function.__globals__, "IMPORT_NAME": sys.modules}
    steps = [step for step in sources.instructions(function.__code__) if step.opname in scopes]
    reads = {step.argval: scopes[step.opname].get(step.argval) for step in steps}
    found, opened = [reads[name] for name in sorted(reads)], set()
    for value in found:  # it grows as we go
        is_own = isinstance(value, types.ModuleType) and is_own_module(value.__name__)
        if (is_own or isinstance(value, _NAMESPACES)) and id(value) not in opened:
            opened.add(id(value))
            found += [vars(value)[x] for x in sorted(_names(function) & vars(value).keys())]
    return [value for value in found if not isinstance(value, _NAMESPACES)]


def _closure(function: types.FunctionType) -> list[Any]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    return values


def _names(function: types.FunctionType) -> set[str]:
    return {
        step.argval
        for step in sources.instructions(function.__code__)
        if step.opcode in dis.hasname
    }


def _is_definition(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        return is_own_module(value.__globals__.get("__name__"))
    return isinstance(value, type) and _is_own_class(value)


@functools.lru_cache(maxsize=1024)
def _is_own_class(kind: type) -> bool:
    module = kind.__module__
    return (module in sys.modules and is_own_module(module)) or bool(_methods(kind))


def _label(value: Any) -> str:
    """What a value is, apart from its children."""
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, _ARRAYS) and not isinstance(value, jax.core.Tracer):
        return fingerprint(value)
    if isinstance(value, set | frozenset):
        return str(sorted(map(_label, value)))
    if isinstance(value, dict | list | tuple):
        return f"{type(value).__name__} of {len(value)}"
    if _is_definition(value):
        return value.__qualname__.rpartition("<locals>.")[2]
    is_named = callable(value) or isinstance(value, types.ModuleType)
    return str(getattr(value, "__name__", "") if is_named else "") or type(value).__name__
