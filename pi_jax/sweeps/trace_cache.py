"""What tracing a config gave, kept on disk so that a repeated command need not trace it again.

JAX's compilation cache knows a program by its lowered form, so it saves none of that work. An entry
here is used only while every module that was loaded when it was made is unchanged. The user's own
code may read anything, so a config that has any is always traced.
"""

import contextlib
import functools
import json
import os
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import psutil

from pi_jax._base.fingerprints import fingerprint
from pi_jax.envs.gymnax_adapter import GymnaxEnv
from pi_jax.learner.config import Config
from pi_jax.storage import files
from pi_jax.storage.descriptions import OWN, describe

folder: Path | None = None  # only the command line sets one
_MOST_ENTRIES = 600
_ENTRY = "[0-9a-f]" * 16 + ".zip"


class Entries(NamedTuple):
    """Those of all the configs that differ only in traced values."""

    subject: str | None  # None if nothing is kept for them

    @classmethod
    def of(cls, config: Config) -> "Entries":
        env = config.env.unwrapped
        is_gymnax = isinstance(env, GymnaxEnv) and "/" not in str(env.name)  # not another suite's
        if folder is None or not is_gymnax or OWN in str(describe(config)):
            return cls(None)
        blank = jax.tree.map(lambda leaf: f"{jnp.result_type(leaf)}{jnp.shape(leaf)}", config)
        setting = [__file__, sys.executable, str(jax.config.values), str(jax.devices())]
        return cls(fingerprint([blank, setting]))

    def value(self, question: Any, find: Callable[[], Any]) -> Any:
        """`find()`, which gives plain values. `question` holds all else that they depend on."""
        if self.subject is None:
            return find()
        return json.loads(self._answer(question, lambda: json.dumps(find()).encode()))

    def traced(self, question: Any, function: Any, arguments: Any, **shardings: Any) -> Any:
        """`jax.jit(function, **shardings).trace(*arguments)`."""
        program = jax.jit(function, **shardings)
        if self.subject is None:
            return program.trace(*arguments)
        saved = self._answer(
            [question, str(arguments), str(shardings)],
            lambda: bytes(jax.export.export(program)(*arguments).serialize()),
        )
        return jax.jit(jax.export.deserialize(bytearray(saved)).call, **shardings).trace(*arguments)

    def _answer(self, question: Any, find: Callable[[], bytes]) -> bytes:
        assert folder is not None
        path = folder / f"{fingerprint([self.subject, question])}.zip"
        with contextlib.suppress(Exception), zipfile.ZipFile(path) as entry:  # absent or damaged
            modules = json.loads(entry.read("modules"))
            if all(_stamp(_file_of(name) or was[0]) == was for name, was in modules.items()):
                return entry.read("answer")
        answer = find()
        with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
            _keep(path, answer)
        return answer


def _keep(path: Path, answer: bytes) -> None:
    _stamp.cache_clear()
    modules = {name: _stamp(file) for name in list(sys.modules) if (file := _file_of(name))}
    if max(changed for _, changed, _ in modules.values()) > _started():
        return  # what is on the disk may not be what was imported
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as new, zipfile.ZipFile(new, "w", zipfile.ZIP_DEFLATED) as entry:
        entry.writestr("modules", json.dumps(modules))
        entry.writestr("answer", answer)
    for old in sorted(path.parent.glob(_ENTRY), key=os.path.getmtime)[:-_MOST_ENTRIES]:
        old.unlink()


def _file_of(name: str) -> str | None:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec.origin if spec and spec.has_location and name != "__main__" else None


@functools.cache
def _stamp(file: str) -> list[Any]:
    status = os.stat(file)
    return [file, status.st_mtime, status.st_size]


def _started() -> float:
    return psutil.Process().create_time()
