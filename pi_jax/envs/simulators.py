"""The live Gymnasium environments of one run, which a compiled program reaches by a handle."""

import contextlib
import itertools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import cloudpickle
import jax
import numpy as np

from pi_jax._base import machine
from pi_jax.envs import simulator_worker

_SECONDS_TO_CLOSE = 10
_OPEN: weakref.WeakValueDictionary[int, "Simulators"] = weakref.WeakValueDictionary()
_NUMBERS, _PICKLING = itertools.count(1), threading.Lock()


class SimulatorError(ValueError):
    """A simulator raised, or gave something that cannot be learned from."""


class Simulators:
    """Worker processes, each of which steps a share of the environments.

    Args:
        make: builds one environment.
        own_modules: the names of the user's modules that define it.
        label: names the environment and the run in an error.
        num_workers: by default one for each core. They start when they are first needed.
    """

    def __init__(
        self,
        make: Callable[[], Any],
        own_modules: Iterable[str],
        label: str,
        num_workers: int | None = None,
    ) -> None:
        self._label, self._most_workers = label, num_workers or machine.num_cores()
        self._pickled = _pickled(make, own_modules)
        self._workers: list[subprocess.Popen[bytes]] = []
        self._shares: dict[int, list[slice]] = {}
        self._times: dict[int, np.ndarray] = {}  # the steps that each environment has taken
        self._failure: BaseException | None = None
        self._number = next(_NUMBERS)
        _OPEN[self._number] = self
        self.close = weakref.finalize(self, _close, self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def handle(self, role: int) -> np.int32:
        return np.int32(2 * self._number + role)

    def checked[R](self, result: R) -> R:
        """A program's `result`, or else the failure that could not be raised inside it."""
        jax.block_until_ready(result)
        if self._failure is not None:
            self.close()
            raise self._failure
        return result

    def reset(self, role: int, seeds: list[int]) -> list[np.ndarray]:
        count = min(self._most_workers, len(seeds))
        self._start(count)
        edges = [len(seeds) * i // count for i in range(count + 1)]
        self._shares[role] = [slice(*pair) for pair in itertools.pairwise(edges)]
        self._times[role] = np.zeros(len(seeds), np.int32)
        return self._ask([("reset", role, seeds[share]) for share in self._shares[role]])

    def step(
        self, role: int, times: np.ndarray, paused: np.ndarray, actions: np.ndarray
    ) -> list[np.ndarray]:
        if not (paused | (times == self._times[role])).all():
            raise self._error("it was stepped twice from one state, and cannot go back")
        self._times[role] += ~paused
        return self._ask([("step", role, actions[x], paused[x]) for x in self._shares[role]])

    def render(self, role: int) -> np.ndarray:
        return self._ask([("render", role)])[0]

    def _start(self, count: int) -> None:
        # Not multiprocessing: a fork is unsafe under JAX, and a spawn runs the user's script again.
        command = [sys.executable, "-P", simulator_worker.__file__]
        variables = {"OMP_NUM_THREADS": "1"} | dict(os.environ) | {"JAX_PLATFORMS": "cpu"}
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        first = len(self._workers)
        for _ in range(first, count):
            self._workers.append(subprocess.Popen(command, env=variables, **pipes))
        self._ask([("load", sys.path, self._pickled)] * (count - first), first)

    def _ask(self, requests: Sequence[Any], first: int = 0) -> list[np.ndarray]:
        """One request to each worker, and their answers' arrays joined."""
        workers: Any = self._workers[first : first + len(requests)]
        answers = []
        try:
            for worker, request in zip(workers, requests, strict=True):
                pickle.dump(request, worker.stdin)
                worker.stdin.flush()
            for worker in workers:
                arrays, failure = pickle.load(worker.stdout)
                if failure:
                    raise self._error(failure[0]) from RuntimeError(
                        f"in its process:\n{failure[1]}"
                    )
                answers.append(arrays or [])
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise self._error(f"its process ended with status {worker.wait()}") from None
        return [np.concatenate(arrays) for arrays in zip(*answers, strict=True)]

    def _error(self, cause: str) -> SimulatorError:
        return SimulatorError(f"{self._label} failed: {cause}")


def served(handle: int, request: Callable[..., list[np.ndarray]], *arguments: Any) -> Any:
    """The answer of the simulators behind `handle`, or None once they have failed."""
    number, role = divmod(handle, 2)
    if (simulators := _OPEN.get(number)) is None:
        raise ValueError("no simulator is open; use pi.sweep, pi.train or pi.rollout")
    if simulators._failure is None:
        try:
            return request(simulators, role, *arguments)
        except BaseException as error:  # Ctrl-C too
            simulators._failure = error
    return None


def _pickled(make: Callable[[], Any], own_modules: Iterable[str]) -> bytes:
    """The user's code goes by value, so that a worker sees its globals as they are now."""
    with _PICKLING:
        with contextlib.suppress(Exception), _by_value(own_modules):
            return cloudpickle.dumps(make)
        try:  # a global such as a loaded library, which the worker must import for itself
            return cloudpickle.dumps(make)
        except Exception as error:
            raise ValueError(f"make_env cannot be sent to another process: {error}") from error


@contextlib.contextmanager
def _by_value(names: Iterable[str]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in set(names) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def _close(workers: list[Any]) -> None:
    for pipe in (pipe for worker in workers for pipe in (worker.stdin, worker.stdout)):
        with contextlib.suppress(OSError):
            pipe.close()
    for worker in workers:
        try:
            worker.wait(_SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()
