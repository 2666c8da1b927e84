"""A sweep is known by what it computes: the programs that its configs trace to."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import numbers
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from pi_jax._base.fingerprints import fingerprint
from pi_jax.learner import training
from pi_jax.learner.config import Config
from pi_jax.storage import launches
from pi_jax.sweeps import own_code, programs, sources, trace_cache

_CODE_VERSION = jax.make_user_context()  # part of the key of every trace that JAX caches
_PLAIN = (int, str, bytes, enum.Enum, np.dtype, numbers.Number)
_compiled_digests: dict[int, str] = {}


@contextlib.contextmanager
def current_code(*roots: Any) -> Iterator[None]:
    """Trace the user's code as it is now, though JAX has cached it from before an edit."""
    before = _CODE_VERSION.get_global()
    _CODE_VERSION.set_global(own_code.loaded_version(roots))  # the sweep's threads trace too
    try:
        yield
    finally:
        _CODE_VERSION.set_global(before)


class Traces(NamedTuple):
    """All that one run of a config computes."""

    config: Config
    digests: list[str]  # of its programs


def trace(config: Config, eval_episodes: int) -> Traces:
    def digests() -> list[str]:
        return [_whole_digest(program.jaxpr) for program in programs_of(config, eval_episodes)]

    return Traces(config, trace_cache.Entries.of(config).value(["digests", eval_episodes], digests))


def programs_of(config: Config, eval_episodes: int) -> list[jax.stages.Traced]:
    """A run's start, an iteration and, if it has one, its evaluation."""
    with jax.enable_x64(False):
        shapes, key = _shapes(config), jax.eval_shape(jax.random.key, 0)
        start = training.init.trace(shapes, key, None)
        traced = [start, training.step.trace(shapes, start.out_info)]
        if eval_episodes:
            traced.append(programs.scored.trace(shapes, start.out_info, eval_episodes))
    return traced


def forget_stale_compilations(traces: Traces) -> None:
    """Compiled programs are kept by the config's structure, which an edit leaves as it was."""
    shapes, structure = jax.tree.flatten(_shapes(traces.config))
    slot, digest = hash((structure, *shapes)), str(traces.digests[:2])
    if _compiled_digests.get(slot, digest) != digest:
        programs._programs.cache_clear()
    _compiled_digests[slot] = digest


def _shapes(config: Config) -> Config:
    with jax.enable_x64(False):
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(
                np.shape(leaf), jax.dtypes.canonicalize_dtype(jnp.result_type(leaf))
            ),
            config,
        )


def launch(points: dict[int, Traces], *roots: Any) -> launches.Launch:
    """The record of this process's code. `roots` are the config and the grid's points."""

    def digest(traces: Traces) -> str:
        # The values count too, since no setting spells out the arrays of a built-in model.
        values = [np.asarray(leaf, np.float32) for leaf in jax.tree.leaves(traces.config)]
        return fingerprint([traces.digests, values, jax.config.jax_threefry_partitionable])  # type: ignore[attr-defined]

    digests = {str(point): digest(points[point]) for point in sorted(points)}
    return launches.current(digests, own_code.digests(roots), sources.pi_jax_digest())


@functools.lru_cache(maxsize=32)  # JAX gives the same object for a trace that it has cached
def _whole_digest(program: Any) -> str:
    return _digest(program, {})


def _digest(program: Any, known: dict[int, str]) -> str:
    """Of the operations and constants of a jaxpr, without the names of variables or functions."""
    if id(program) in known:
        return known[id(program)]
    jaxpr, numbers_of = getattr(program, "jaxpr", program), dict[Any, int]()

    def spell(variable: Any) -> str:
        if isinstance(variable, Literal):
            value = np.asarray(variable.val)
            return _type(variable.aval) + _literal(value.tobytes(), value.dtype, value.shape)
        if variable in numbers_of:
            return str(numbers_of[variable])
        numbers_of[variable] = len(numbers_of)
        return _type(variable.aval)

    lines = [_parameter(list(getattr(program, "consts", ())), known)]
    lines += map(spell, (*jaxpr.constvars, *jaxpr.invars))
    for equation in jaxpr.eqns:
        lines += [equation.primitive.name, *map(spell, (*equation.invars, *equation.outvars))]
        for name, value in sorted(equation.params.items()):
            if name == "callback" and not equation.primitive.name.startswith("debug"):
                lines += own_code.digests(value)  # it runs in Python, where no trace can see
            elif name != "name":
                lines.append(f"{name}={_parameter(value, known)}")
    lines += map(spell, jaxpr.outvars)
    known[id(program)] = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    return known[id(program)]


@functools.lru_cache(maxsize=4096)
def _type(aval: Any) -> str:
    return str([getattr(aval, name, None) for name in ("dtype", "shape")])


@functools.lru_cache(maxsize=4096)
def _literal(data: bytes, dtype: np.dtype, shape: tuple[int, ...]) -> str:
    return fingerprint(np.frombuffer(data, dtype).reshape(shape))


def _parameter(value: Any, known: dict[int, str]) -> str:
    """Only values are spelled out. The text of another object may hold an address or a device."""
    if value is None or isinstance(value, _PLAIN):
        return str(value)
    if hasattr(value, "eqns"):
        return _digest(value, known)
    if isinstance(value, list | tuple):
        return str([_parameter(item, known) for item in value])
    if isinstance(value, jax.Array):
        return fingerprint(value)
    if hasattr(value, "__array__"):
        return fingerprint(np.asarray(value))
    if isinstance(value, types.FunctionType | functools.partial):
        return _function(value)
    if dataclasses.is_dataclass(value) and not callable(value):
        return _parameter([getattr(value, x.name) for x in dataclasses.fields(value)], known)
    return type(value).__name__


def _function(value: Any) -> str:
    """A custom primitive may hold its work as a function, of which the trace shows nothing."""
    function = inspect.unwrap(value)
    if isinstance(function, functools.partial):
        return _function(function.func)
    is_jax = str(function.__module__).partition(".")[0] == "jax"
    return "" if is_jax or not hasattr(function, "__code__") else sources.spelled(function.__code__)
