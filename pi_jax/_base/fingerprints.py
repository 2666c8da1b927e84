"""Compare users' objects by what they hold, within a process and across processes."""

import dataclasses
import functools
import hashlib
import types
from typing import Any

import jax
import numpy as np

from pi_jax._base.part import recorded_settings


class ByValue:
    """Makes an object such as a gymnax environment equal to another one built the same way."""

    def __init__(self, value: Any) -> None:
        self.value = value
        # Two classes can share a name, as when a notebook cell is run again.
        code: list[Any] = []
        self._identity = (_spell(value, code, ()), tuple(code))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByValue) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return getattr(self.value, "__name__", type(self.value).__name__)


def fingerprint(value: Any) -> str:
    """A digest of names and data, not of code, that is the same in another process.

    Run folders hold these for users' own parts, so a value's digest must never change.
    """
    return hashlib.sha256(_spell(value, [], ()).encode()).hexdigest()[:16]


def _spell(value: Any, code: list[Any], parents: tuple[int, ...]) -> str:
    """Write out `value`, and add to `code` whatever only this process can tell apart."""
    if value is None or isinstance(value, bool | int | float | str | bytes | np.dtype):
        return repr(value)
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _spell_array(value)
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        code.append(value)
        return value.__name__
    if id(value) in parents:
        return "..."
    code.append(type(value))
    contents = [_spell(item, code, (*parents, id(value))) for item in _contents(value, code)]
    if isinstance(value, dict | set | frozenset):
        contents.sort()
    return f"{type(value).__name__}({', '.join(contents)})"


def _spell_array(array: Any) -> str:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    if array.ndim == 0 or array.dtype == object:
        return repr(array.tolist())
    return f"{array.dtype}{array.shape}:{hashlib.sha256(array.tobytes()).hexdigest()}"


def _contents(value: Any, code: list[Any]) -> Any:
    if isinstance(value, ByValue):
        return [value.value]
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_names, value.co_consts]
    if hasattr(value, "__wrapped__") and str(value.__module__).partition(".")[0] == "jax":
        code.append(value)
        return [value.__name__]
    if isinstance(value, types.FunctionType):
        code.append((value.__code__, id(value.__globals__)))
        closure = [cell.cell_contents for cell in value.__closure__ or ()]
        # A named function is known by its name, so that an upgrade does not disown saved runs.
        body = value.__code__ if value.__name__ == "<lambda>" else value.__name__
        return [body, closure, value.__defaults__]
    if dataclasses.is_dataclass(value) and hasattr(value, "lazy_init"):
        return [recorded_settings(value)]
    if type(value).__module__ == "pi_jax.tabular.mdp":
        return [_fields_of_model(value)]
    if hasattr(value, "__dict__"):
        return [vars(value)]
    code.append(id(value))
    return []


def _fields_of_model(mdp: Any) -> dict[str, Any]:
    """An MDP as format 1 knew it. What it derives from its tables has changed since."""
    fields = {k: v for k, v in vars(mdp).items() if k not in ("stopping", "remainders")}
    probs, terminal = np.asarray(mdp.probs), np.asarray(mdp.terminal)
    live = np.asarray(mdp.allowed) & ~terminal[:, None]
    if mdp.outcome_rewards is not None:
        fields["rewards"] = np.where(live, (probs * np.asarray(mdp.outcome_rewards)).sum(-1), 0)
    stops = terminal if mdp.next_states is None else terminal[np.asarray(mdp.next_states)]
    stops = stops if mdp.ends is None else stops | np.asarray(mdp.ends)
    survival = np.where(stops, 0, probs).sum(-1)
    least = survival.min(where=live, initial=survival.max())
    return fields | {"survival": np.stack([least, survival.max()])}
