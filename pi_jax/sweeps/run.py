"""`sweep`: train many seeds and settings on all the hardware at hand."""

import contextlib
import dataclasses
import functools
import inspect
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from pi_jax._base.checks import check_number
from pi_jax._base.fingerprints import fingerprint
from pi_jax._fast.sizes import size_of
from pi_jax.learner.config import Config
from pi_jax.learner.state import State
from pi_jax.storage import files, folders, outputs
from pi_jax.storage.manifests import Manifest
from pi_jax.storage.own_parts import OwnParts
from pi_jax.sweeps import additions, blocks, grids, hosts, identity, memory, plans, signals
from pi_jax.sweeps.ledger import EXTRA, Ledger
from pi_jax.sweeps.programs import Group
from pi_jax.sweeps.progress import Bar, Progress
from pi_jax.sweeps.results import Results
from pi_jax.sweeps.saved_points import SavedPoints

Listener = Callable[[Progress], object]
# With a folder, finished states are written out before they take more memory than this.
_MOST_UNSAVED_BYTES = 64e6


def sweep(
    config: Config,
    key: PRNGKeyArray,
    *,
    num_seeds: int,
    grid: grids.Grid = None,
    out: str | os.PathLike[str] | None = None,
    start: State | Results | None = None,
    eval_episodes: int = 128,
    eval_every: int | None = None,
    checkpoint_seconds: float = 60,
    progress: bool | Listener | None = True,
    callback: Listener | None = None,
) -> Results:
    """Train `num_seeds` seeds at each point of `grid`. Seed i has the key `fold_in(key, i)`.

    Args:
        config: from a preset such as `pi.ppo`.
        key: one random key.
        num_seeds: how many runs to train at each point.
        grid: dotted paths with lists of values, for every combination; or a list of points.
        out: a run folder. A second call trains only the runs that it lacks.
        start: a state whose weights and normalisers every run begins with; or an earlier sweep's
            results, where each run begins from the same seed at the same point.
        eval_episodes: episodes behind each `final_return`; 0 skips evaluation.
        eval_every: also evaluate during training, after every so many environment steps, and
            keep each run's best checkpoint.
        checkpoint_seconds: time between saves to `out`.
        progress: whether to show a progress bar, or a function to call in its place.
        callback: called with a `pi.Progress` after each chunk of iterations.

    >>> grid = {"learning_rate": [0.001, 0.1]}
    >>> pi.sweep(config, key, num_seeds=2, grid=grid, eval_episodes=32, progress=False)
    Results(2 points × 2 seeds: 4 finished, 0 diverged)
    """
    points = grids.points_of(grid)
    with identity.current_code(config, points), hosts.Team() as team:
        folder = None if out is None else files.local_folder("out", out)
        evaluation: Any = {"eval_episodes": eval_episodes, "eval_every": eval_every}
        plan = plans.make(config, key, points, num_seeds=num_seeds, start=start, **evaluation)
        return carry_out(plan, team, folder, checkpoint_seconds, progress, callback)


def carry_out(
    plan: plans.Plan,
    team: hosts.Team,
    folder: Path | None,
    checkpoint_seconds: float = 60,
    progress: bool | Listener | None = True,
    callback: Listener | None = None,
    ledger: Ledger | None = None,
) -> Results:
    """The rest of `sweep`, once it has a plan. With no folder, it goes on from the `ledger`."""
    check_number("checkpoint_seconds", checkpoint_seconds, 0, infinite=True)
    if not (callback is None or _is_listener(callback)):
        raise ValueError(f"callback must be a function of one pi.Progress, got {callback!r}")
    if not (progress is None or _is_listener(progress) or progress in (True, False)):
        raise ValueError(f"progress must be true, false or a function, got {progress!r}")
    manifest = plan.manifest
    memory.check_results(manifest, plan.groups, keeps_states=folder is None)
    _check_agreement(manifest, team)

    listeners = [listener for listener in (progress, callback) if callable(listener)]
    shows_bar = bool(progress) and not callable(progress) and team.is_leader
    train = functools.partial(_train, plan, team, listeners, shows_bar)
    if folder is None:
        ledger = ledger or Ledger(manifest.num_iterations, manifest.num_seeds)
        for _ in train(ledger, list(range(len(manifest.points))), lambda: False):
            pass
        team.gather(ledger, [group.points for group in plan.groups])
        return Results(manifest, ledger, plan.configs.__getitem__)
    ledger, saved, rows = _train_in(folder, plan, team, train, checkpoint_seconds)
    manifest = dataclasses.replace(manifest, launches=saved.launches, sweep_id=saved.sweep_id)
    return Results(manifest, ledger.of_points(rows), plan.configs.__getitem__, folder, rows)


def _is_listener(value: Any) -> bool:
    try:
        inspect.signature(value).bind("report")
    except TypeError:
        return False
    except ValueError:  # a built-in function, such as print, may not say what it takes
        pass
    return not isinstance(value, type)


def _check_agreement(manifest: Manifest, team: hosts.Team) -> None:
    if team.size > 1:
        asked = [manifest.identity(), manifest.start_digests, manifest.num_seeds]
        asked.append(manifest.launches[0]["programs"])
        if len(set(team.exchange(fingerprint(asked)))) > 1:
            raise ValueError("the processes of this job differ in their settings or their code")


def _train_in(
    folder: Path,
    plan: plans.Plan,
    team: hosts.Team,
    train: Callable[..., Iterator[blocks.Chunk]],
    checkpoint_seconds: float,
) -> tuple[Ledger, Manifest, list[int]]:
    """Train what the folder lacks, saving by the clock and on the way out."""
    claim = folders.claimed(folder, functools.partial(additions.added, plan, folder))
    with claim if team.is_leader else contextlib.nullcontext(()) as numbers:
        launch, rows = team.exchange(list(numbers))[0]
        members = [[rows[point] for point in group.points] for group in plan.groups]
        manifest = folders.read(folder)
        store = manifest.store(folder)
        ledger = Ledger(manifest.num_iterations, manifest.num_seeds, launch)
        ledger.read(store)
        if team.is_leader:
            store.delete_drafts()
            if plan.goals is None and ledger.finished[rows, : plan.manifest.num_seeds].all():
                print(f"Nothing to train: {folder} already holds these runs.", file=sys.stderr)
        team.wait()  # so that all share out the same runs

        with signals.deferred() as is_interrupted:
            saved_at, unsaved_bytes = time.monotonic(), 0
            try:
                for chunk in train(ledger, rows, is_interrupted):
                    if chunk.is_last:
                        copies = len(chunk.block.seeds) * (2 if manifest.eval_every else 1)
                        unsaved_bytes += copies * size_of(chunk.block.group.named_layout)
                    is_due = time.monotonic() - saved_at >= checkpoint_seconds
                    if is_due or unsaved_bytes > _MOST_UNSAVED_BYTES:
                        ledger.save(store, members)
                        saved_at, unsaved_bytes = time.monotonic(), 0
            finally:  # a callback that raises costs no training
                ledger.save(store, members)
            have_all_ended = team.wait(gives_up=is_interrupted)
            if team.size > 1:
                ledger.read(store)
            if team.is_leader:
                if have_all_ended:
                    ledger.save(store, [])  # deletes what the others' shards have superseded
                whole = Results(manifest, ledger, SavedPoints(manifest, OwnParts()).config)
                outputs.publish(folder / "metrics.csv", whole.write_csv)
        team.wait()
    return ledger, manifest, rows


def _train(
    plan: plans.Plan,
    team: hosts.Team,
    listeners: list[Listener],
    shows_bar: bool,
    ledger: Ledger,
    rows: list[int],  # the ledger's number for each of the plan's points
    is_interrupted: Callable[[], bool],
) -> Iterator[blocks.Chunk]:
    """Train this process's unfinished runs, and tell the listeners of each chunk."""
    manifest, groups = plan.manifest, [group.renumbered(rows) for group in plan.groups]
    in_the_grid = {row: point for point, row in enumerate(rows)}

    def should_stop() -> bool:
        return is_interrupted() or bool(team.failure())

    @functools.cache
    def evaluated_iterations(group: Group) -> np.ndarray:
        last, batch = group.config.num_iterations, group.config.batch_size
        if not manifest.eval_episodes:
            return np.zeros(0, int)
        every = max(manifest.eval_every or last * batch, batch)
        pauses = [math.ceil(share * last) for share in (*plan.pauses, 1)]
        return np.union1d(-(-np.arange(every, last * batch, every) // batch), pauses)

    def steps(block: blocks.Block, iterations: int) -> int:
        return len(block.seeds) * block.group.config.batch_size * iterations

    goals = np.zeros((len(ledger.planned), manifest.num_seeds), int)
    goals[rows] = ledger.planned[rows, None] if plan.goals is None else plan.goals
    todo = blocks.plan(groups, ledger, goals)
    left = sum(steps(x, x.goal - x.iteration) for x in todo)
    whole = sum(int(goals[x.points].sum()) * x.config.batch_size for x in groups)
    total = max(whole // team.size, left)
    done, began = 0, None
    with Bar() if shows_bar and todo else contextlib.nullcontext() as bar:
        options = plan.threads, bool(manifest.eval_every)
        for chunk in blocks.run(todo, ledger, evaluated_iterations, should_stop, *options):
            metrics = {k.removeprefix(EXTRA): v for k, v in chunk.records.items() if v.ndim == 2}
            count = metrics["env_steps"].shape[1]
            done += steps(chunk.block, count)
            began = began or chunk.began
            report = Progress(
                points=np.array([in_the_grid[row] for row in chunk.block.points]),
                folder_points=chunk.block.points,
                seeds=chunk.block.seeds,
                first_iteration=chunk.start,
                metrics=metrics,
                is_last=chunk.is_last,
                steps_done=total - left + done,
                steps_total=total,
                steps_per_second=done / (time.perf_counter() - began),
            )
            for listener in filter(None, [bar, *listeners]):
                listener(report)
            yield chunk
    if not is_interrupted() and (failure := team.failure()):
        raise ValueError(failure)
