"""A group whose environment is stepped on the host. Each block is one run, with its simulators."""

from typing import Any, NamedTuple

import jax
import numpy as np

from pi_jax._base import machine
from pi_jax.envs.gymnasium_adapter import EVALUATION, TRAINING, with_handle
from pi_jax.learner import hosted
from pi_jax.learner.config import Config
from pi_jax.learner.named_arrays import named, restored
from pi_jax.sweeps import hardware
from pi_jax.sweeps.programs import Group


class Run(NamedTuple):
    config: Config
    simulators: Any
    training: Any  # the programs' settings, with the handle of each batch of simulators
    evaluation: Any


class HostedGroup(Group):
    def settings(self, points: np.ndarray, seeds: np.ndarray, runs_at_once: int) -> Run:
        config: Any = self.config_of(points[0])
        label = f" (point {points[0]}, seed {seeds[0]})"
        simulators = config.env.unwrapped.simulators(label, -(-machine.num_cores() // runs_at_once))
        shared, varied = super().settings(points, seeds, runs_at_once)

        def reaching(role: int) -> Any:
            handle = simulators.handle(role)
            leaves = zip(shared, jax.tree.leaves(with_handle(config, handle)), strict=True)
            return [self.programs.share(x) if x is handle else old for old, x in leaves], varied

        return Run(config, simulators, reaching(TRAINING), reaching(EVALUATION))

    def release(self, run: Run) -> None:
        run.simulators.close()

    def start(self, run: Run, points: np.ndarray, seeds: np.ndarray) -> dict[str, Any]:
        return run.simulators.checked(super().start(run.training, points, seeds))

    def resume(self, run: Run, saved: dict[str, np.ndarray]) -> dict[str, Any]:
        state = restored({name: rows[0] for name, rows in saved.items()}, self.layout)
        state = hosted.on(run.simulators, hosted.with_fresh_episodes, run.config, state)
        return super().resume(run, {name: np.asarray(x)[None] for name, x in named(state).items()})

    def advance(self, run: Run, state: Any, count: int) -> tuple[Any, Any, Any]:
        return run.simulators.checked(super().advance(run.training, state, count))

    def evaluate(self, run: Run, state: Any) -> tuple[np.ndarray, np.ndarray]:
        return run.simulators.checked(super().evaluate(run.evaluation, state))

    def _place(self, num_runs: int, run_bytes: int) -> hardware.Placement:
        return hardware.place(1, run_bytes, num_envs=1)._replace(
            width=1, mesh_shape=(1, 1), fills_cores=True
        )
