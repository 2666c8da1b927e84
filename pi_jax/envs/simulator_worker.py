"""The process that steps a share of one run's Gymnasium environments.

It is run by its path and imports nothing of pi_jax or JAX, so it starts in a fraction of a second.
It reads requests from its input, answers on its output, and ends when its input closes.
"""

import contextlib
import copy
import os
import pickle
import random
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array


class Fault(Exception):
    """The simulator gave something that cannot be learned from."""


def entries(space: Any, value: Any, path: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each array in `value` with its path and its space, in the order of JAX's leaves."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key in sorted(space.keys()) if isinstance(space, spaces.Dict) else range(len(space)):
            yield from entries(space[key], value[key], f"{path}[{key!r}]")
    else:
        yield path, space, value


def dtype_of(space: Any) -> type:
    """Training runs in 32 bits."""
    if space.dtype.kind == "f":
        return np.float32
    return space.dtype.type if space.dtype.itemsize < 4 else np.int32


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + getattr(space, "nvec", getattr(space, "n", None)) - 1


class _Pausable(gym.Wrapper):
    """Stands still while it is paused, and drops `info`, which is slow to gather."""

    is_paused = False

    def reset(self, **options: Any) -> Any:
        self._obs, _ = self.env.reset(**options)
        return self._obs, {}

    def step(self, action: Any) -> Any:
        if self.is_paused:
            return self._obs, 0.0, False, False, {}
        self._obs, reward, terminated, truncated, _ = self.env.step(action)
        # The reset that follows an ending may write into the same array.
        obs = copy.deepcopy(self._obs) if terminated or truncated else self._obs
        return obs, np.asarray(reward).item(), terminated, truncated, {}


class Batch:
    """Environments that step together. Each starts a new episode in the step that ends one."""

    def __init__(self, make: Callable[[], Any], size: int) -> None:
        self.envs: list[_Pausable] = []
        self._make, self._size = make, size

    def reset(self, seeds: list[int]) -> list[np.ndarray]:
        if not self.envs:
            with _silenced():  # what building prints was shown once, by `from_gymnasium`
                self._vector = gym.vector.SyncVectorEnv(
                    [self._new_env] * self._size, copy=False, autoreset_mode="SameStep"
                )
            # Box2D's tasks leave the bounds that they declare in ordinary play.
            module = type(self.envs[0].unwrapped).__module__
            self._has_bounds = not module.startswith("gymnasium.envs.box2d.")
        return self._checked(self._vector.reset(seed=seeds)[0])

    def step(self, actions: np.ndarray, paused: np.ndarray) -> list[np.ndarray]:
        """[reward, terminated, truncated], the true successors, and what to act on next."""
        for env, is_paused in zip(self.envs, paused.tolist(), strict=True):
            env.is_paused = is_paused
        actions = actions.astype(self._vector.single_action_space.dtype)
        obs, rewards, terminated, truncated, info = self._vector.step(actions)
        outcomes = np.array([rewards, terminated, truncated], np.float32).T
        if not np.isfinite(outcomes).all():
            raise Fault(f"it returned a reward of {rewards[~np.isfinite(outcomes[:, 0])][0]}")
        upcoming = successors = self._checked(obs)
        if "final_obs" in info:
            space, ends = self._vector.single_observation_space, terminated | truncated
            last = concatenate(
                space, list(info["final_obs"][ends]), create_empty_array(space, int(ends.sum()))
            )
            successors = [array.copy() for array in upcoming]
            for array, rows in zip(successors, self._checked(last), strict=True):
                array[ends] = rows
        return [outcomes, *successors, *upcoming]

    def render(self) -> np.ndarray:
        env = self.envs[0]
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise Fault("it cannot be drawn, since rgb_array is not among its render_modes")
        env.unwrapped.render_mode = "rgb_array"
        return np.asarray(env.render())

    def _new_env(self) -> _Pausable:
        self.envs.append(_Pausable(self._make()))  # so that it is closed if the next one fails
        return self.envs[-1]

    def _checked(self, obs: Any) -> list[np.ndarray]:
        arrays = []
        for path, space, values in entries(self._vector.single_observation_space, obs):
            array = values.astype(dtype_of(space))
            if array.dtype.kind == "f":
                _require(np.isfinite(array), values, path, "is not a finite float32")
            else:
                _require(array == values, values, path, "does not fit in 32 bits")
            if self._has_bounds:
                low, high = _bounds(space)
                is_inside = (low <= values) & (values <= high)
                _require(is_inside, values, path, "is outside its declared space")
            arrays.append(array)
        return arrays


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    kept = {number: os.dup(number) for number in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for number in kept:
                os.dup2(nowhere.fileno(), number)
        yield
    finally:
        sys.stdout.flush()
        for number, original in kept.items():
            os.dup2(original, number)
            os.close(original)


def _require(is_right: np.ndarray, values: np.ndarray, path: str, complaint: str) -> None:
    if not is_right.all():
        first = np.argwhere(~is_right)[0].tolist()
        raise Fault(f"its observation{path}{first[1:] or ''} = {values[*first]} {complaint}")


class Worker:
    """Its methods are the requests. A batch is known by its role: training or evaluation."""

    def __init__(self) -> None:
        self._batches: dict[int, Batch] = {}

    def load(self, paths: list[str], pickled: bytes) -> None:
        sys.path[:] = paths
        self._make = pickle.loads(pickled)

    def reset(self, role: int, seeds: list[int]) -> list[np.ndarray]:
        if role not in self._batches:
            self._batches[role] = Batch(self._make, len(seeds))
        if not role:  # for simulators that draw from the global generators
            random.seed(seeds[0])
            np.random.seed(seeds[0])
        return self._batches[role].reset(seeds)

    def step(self, role: int, actions: np.ndarray, paused: np.ndarray) -> list[np.ndarray]:
        return self._batches[role].step(actions, paused)

    def render(self, role: int) -> list[np.ndarray]:
        return [self._batches[role].render()]

    def close(self) -> None:
        for env in (env for batch in self._batches.values() for env in batch.envs):
            env.close()


def main() -> None:
    # The parent decides when to stop, since it has to finish its iteration and save.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    worker, answers = Worker(), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a simulator prints must not mix with the answers
    try:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            name, *arguments = pickle.load(sys.stdin.buffer)
            try:
                answer: Any = getattr(worker, name)(*arguments), None
            except Exception as error:
                cause = str(error) if isinstance(error, Fault) else f"it raised {error!r}"
                answer = None, (cause, traceback.format_exc())
            pickle.dump(answer, answers)
            answers.flush()
    except BrokenPipeError:  # the parent has gone
        pass
    finally:
        worker.close()


if __name__ == "__main__":
    main()
