"""The user's own parts, which a file may mention but only the user can hand over."""

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pi_jax import envs
from pi_jax._base.fingerprints import fingerprint
from pi_jax._base.part import Part, recorded_settings, replace_paths, settings_of
from pi_jax.storage.descriptions import digest_in

_SLOTS_OF_FUNCTIONS = ("estimator", "critic_target", "optimizer")


class OwnParts:
    """What the user has handed over. A file can choose among these, and can import nothing.

    Args:
        values: a config, a grid's values, and so on. The parts inside them count too.
        named: what each `module:name` on the command line stands for.
    """

    def __init__(self, values: Iterable[Any] = (), named: Mapping[str, Any] | None = None) -> None:
        self._values, self.named = list(values), dict(named or {})

    def by_name(self, reference: str) -> Any:
        if reference not in self.named:
            raise ValueError(
                f"{reference} is imported only if the command line names it; add --own {reference}"
            )
        return self.named[reference]

    def by_description(self, slot: str, description: str, fields: dict[str, Any]) -> Any:
        """The part with this description's digest, given those of its `fields` that are known."""
        digest = digest_in(description)
        if digest in self._by_digest:
            return self._by_digest[digest]
        for thing in (*self.named.values(), *self._one_of_each_kind):
            with contextlib.suppress(TypeError, ValueError):  # it is some other part
                if fingerprint(part := _with_fields(thing, slot, fields)) == digest:
                    return part
        name = description.removeprefix("<own ").rpartition(" ")[0]
        raise ValueError(
            f"{slot} is your own {name}, which no file can rebuild; name it with --own MODULE:NAME "
            "or, in Python, pass the config (and grid) to pi.load or pi.sweep"
        )

    @functools.cached_property
    def _parts(self) -> list[Any]:
        given = [*self._values, *self.named.values()]
        return list({id(part): part for value in given for part in _within(value)}.values())

    @functools.cached_property
    def _by_digest(self) -> dict[str, Any]:
        return {fingerprint(part): part for part in self._parts}

    @functools.cached_property
    def _one_of_each_kind(self) -> list[Any]:
        return list({type(x): x for x in self._parts if dataclasses.is_dataclass(x)}.values())


def as_part(thing: Any, slot: str) -> Any:
    """What a bare `module:name` means: a class, or a function that builds a part, is called."""
    is_builder = inspect.isfunction(thing) and slot not in _SLOTS_OF_FUNCTIONS
    return built(thing) if isinstance(thing, type) or is_builder else _adapted(thing)


def built(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """What a call gives, as a part. A Gymnasium environment keeps the call, to build more."""
    value, gymnasium = function(*arguments, **keywords), sys.modules.get("gymnasium")
    if gymnasium is None or not isinstance(value, gymnasium.Env):
        return _adapted(value)
    value.close()
    has_any = arguments or keywords
    return envs.from_gymnasium(
        functools.partial(function, *arguments, **keywords) if has_any else function
    )


def _adapted(value: Any) -> Any:
    """A gymnax environment, alone or with its parameters, as one of ours. Else `value` itself."""
    pair = value if type(value) is tuple and len(value) == 2 else (value,)
    is_gymnax = hasattr(pair[0], "default_params") and not isinstance(pair[0], type | envs.Env)
    return envs.from_gymnax(*pair) if is_gymnax else value


def _with_fields(thing: Any, slot: str, fields: dict[str, Any]) -> Any:
    if isinstance(thing, type) and dataclasses.is_dataclass(thing):
        return thing(**fields)
    part = as_part(thing, slot)
    if isinstance(part, envs.Wrapper):
        return dataclasses.replace(part, **fields)
    return replace_paths(part, fields) if fields and settings_of(part) else part


def _within(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _within(item)
    if not isinstance(value, bool | int | float | str | list | tuple | None):
        yield value
    if isinstance(value, Part) and not (isinstance(value, envs.Env) and value.label()):
        for field in recorded_settings(value).values():
            if callable(field) or isinstance(field, Part | tuple):
                yield from _within(field)
