"""What each run of a sweep has done so far, and where its state is."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from pi_jax.storage import shards
from pi_jax.storage.shards import Arrays, Shard

_COUNTS = {"env_steps": np.int64, "episodes": np.int32}


class Source(Protocol):
    def states(self) -> Arrays: ...


class InMemory(NamedTuple):
    arrays: dict[str, Any]

    def states(self) -> Arrays:
        return jax.device_get(self.arrays)


class Ledger:
    """Runs are named by two index arrays, `points` and `seeds`, as NumPy's indexing takes them."""

    def __init__(self, num_iterations: list[int], num_seeds: int) -> None:
        shape = (len(num_iterations), num_seeds)
        self.planned = np.array(num_iterations)
        self.iterations = np.zeros(shape, int)
        self.diverged = np.zeros(shape, bool)
        self.history: Arrays = {}
        self._sources: dict[tuple[int, int], tuple[Source, int]] = {}

    @property
    def finished(self) -> np.ndarray:
        return self.iterations == self.planned[:, None]

    def column(self, name: str) -> np.ndarray:
        """One metric, [points, seeds, iterations]."""
        if name not in self.history:
            shape, dtype = (*self.iterations.shape, self.planned.max()), _COUNTS.get(name)
            self.history[name] = np.full(shape, 0 if dtype else np.nan, dtype or np.float32)
        return self.history[name]

    def add(self, records: Arrays, source: Source, start: int = 0) -> None:
        """Take in records whose metrics begin at iteration `start`. The furthest state wins."""
        rows = np.flatnonzero(
            (records["seeds"] < self.iterations.shape[1])
            & (records["points"] < self.iterations.shape[0])
        )
        runs = records["points"][rows], records["seeds"][rows]
        rows = rows[records["iterations"][rows] > self.iterations[runs]]
        runs = records["points"][rows], records["seeds"][rows]
        self.iterations[runs] = records["iterations"][rows]
        self.diverged[runs] = records["diverged"][rows]
        for name, values in records.items():
            if values.ndim == 2:
                self.column(name)[(*runs, slice(start, start + values.shape[1]))] = values[rows]
        for point, seed, row in zip(*(x.tolist() for x in (*runs, rows)), strict=True):
            self._sources[point, seed] = source, row

    def records(self, points: np.ndarray, seeds: np.ndarray) -> Arrays:
        iterations = self.iterations[points, seeds]
        history = {name: x[points, seeds, : iterations.max()] for name, x in self.history.items()}
        own = {"iterations": iterations, "diverged": self.diverged[points, seeds]}
        return {"points": points, "seeds": seeds} | own | history

    def states(self, points: Any, seeds: Any) -> Arrays:
        """The runs' states, stacked."""
        fetched: dict[int, Arrays] = {}
        rows = []
        for run in zip(points, seeds, strict=True):
            source, row = self._sources[run]
            if id(source) not in fetched:
                fetched[id(source)] = source.states()
            rows.append({name: array[row] for name, array in fetched[id(source)].items()})
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}

    def unsaved(self, points: list[int]) -> np.ndarray:
        """Flags [points, seeds] for those runs of `points` whose state is only in memory."""
        flags = np.zeros_like(self.diverged)
        for run, (source, _) in self._sources.items():
            flags[run] = isinstance(source, InMemory)
        return flags & np.isin(np.arange(len(flags)), points)[:, None]

    def shards(self) -> set[Shard]:
        return {source for source, _ in self._sources.values() if isinstance(source, Shard)}

    def read(self, folder: Path) -> None:
        for shard in shards.find(folder):
            try:
                self.add(shard.records(), shard)
            except FileNotFoundError:  # a sweep that is still running has just superseded it
                return self.read(folder)

    def save(self, folder: Path, groups: list[list[int]]) -> None:
        """Write what is only in memory, and delete the shards that this supersedes."""
        before = self.shards()
        for points in groups:
            unsaved = self.unsaved(points)
            # Apart, so that a finished run is written once and an unfinished one leaves no trace.
            for flags in (unsaved & self.finished, unsaved & ~self.finished):
                if flags.any():
                    runs = np.nonzero(flags)
                    shard = shards.write(folder, self.records(*runs), self.states(*runs))
                    for row, (point, seed) in enumerate(np.transpose(runs).tolist()):
                        self._sources[point, seed] = shard, row
        for shard in before - self.shards():
            shard.delete()
