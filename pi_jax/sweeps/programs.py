"""The three programs that a block of runs goes through: start, advance and evaluate."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from pi_jax._fast import spreading
from pi_jax._fast.keys import as_key
from pi_jax._fast.sizes import bytes_touched
from pi_jax.learner import training
from pi_jax.learner.agent import agent
from pi_jax.learner.config import Config
from pi_jax.learner.named_arrays import named, restored
from pi_jax.learner.scoring import play
from pi_jax.learner.state import State
from pi_jax.storage.shards import Arrays
from pi_jax.sweeps import hardware, trace_cache
from pi_jax.sweeps.ledger import EXTRA

LONGEST_CHUNK = 256
_SHARED, _SPREAD = PartitionSpec(), PartitionSpec("runs")
_INPUTS = (_SHARED, _SPREAD, _SPREAD, _SHARED)
# Compiling overlaps with tracing and training. One program at a time keeps the peak memory down.
_COMPILER = ThreadPoolExecutor(1)


class Group:
    """Grid points that differ only in traced values, and so run on one compilation."""

    def __init__(
        self,
        configs: dict[int, Config],
        num_seeds: int,
        key: Any,
        eval_episodes: int,
        starts: dict[int, Arrays] | None = None,  # by point, each [seeds, ...]
        share_at_once: float = 1,  # of its runs; a search trains only some in each round
    ):
        self.points = list(configs)
        self.config = configs[self.points[0]]
        self._configs, self._key, self.eval_episodes = list(configs.values()), key, eval_episodes
        self._rows = {point: row for row, point in enumerate(configs)}
        columns = zip(*map(jax.tree.leaves, configs.values()), strict=True)
        # Only values that differ get one copy per run; a large model is shared.
        self._shared, self._varied = map(list, zip(*map(_shared_or_varied, columns), strict=True))
        structure: Any = jax.tree.structure(self.config)
        self._example = structure.unflatten(
            varied[0] if shared is None else shared
            for shared, varied in zip(self._shared, self._varied, strict=True)
        )
        self._starts = starts and list(starts.values())
        self.start_layout = self._starts and jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self._starts[0]
        )
        # Tracing now finds a bad network or environment before anything compiles or is saved.
        if starts:
            with jax.enable_x64(False):
                training.init.eval_shape(self._example, key, self.start_layout)
        self._cached = trace_cache.Entries.of(self.config)
        run_bytes, self.extra_metrics, arrays = self._cached.value("sizes", self._sizes)
        self.named_layout = {name: jax.ShapeDtypeStruct(*x) for name, x in arrays.items()}
        self._placement = self._place(
            math.ceil(len(configs) * num_seeds * share_at_once), run_bytes
        )
        self.width = self._placement.width

    @functools.cached_property
    def layout(self) -> State:
        with jax.enable_x64(False):
            return training.layout(self._example)

    @functools.cached_property
    def step(self) -> jax.stages.Traced:
        with jax.enable_x64(False):
            return training.step.trace(self._example, self.layout)

    def renumbered(self, numbers: list[int]) -> "Group":
        """The same group, with `numbers[point]` in place of each point."""
        group = copy.copy(self)
        group.points = [numbers[point] for point in self.points]
        group._rows = {numbers[point]: row for point, row in self._rows.items()}
        return group

    def alone(self, point: int, key: Any) -> "Group":
        """One point as point 0, with seeds from another `key`, on the same compilation."""
        group = copy.copy(self)
        group.points, group._rows, group._key = [0], {0: self._rows[point]}, key
        return group

    @functools.cached_property
    def programs(self) -> "Programs":
        arguments = (self._shared, self._varied_rows(self.points[:1] * self.width), self._key)
        leaves, structure = jax.tree.flatten(arguments)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        config = jax.tree.structure(self.config)
        return _programs(config, structure, shapes, self._placement, self._cached)

    def compile(self) -> None:
        """Begin compiling, in the background, all that the group will need."""
        self.programs.compile(self)

    def config_of(self, point: int) -> Config:
        return self._configs[self._rows[point]]

    def settings(self, points: np.ndarray, seeds: np.ndarray, runs_at_once: int) -> Any:
        """What the methods below need to know of a block: here, the programs' first arguments."""
        return self._shared_on_devices, self.programs.spread(self._varied_rows(points))

    def release(self, settings: Any) -> None:
        """Close whatever `settings` holds open."""

    def start(self, settings: Any, points: np.ndarray, seeds: np.ndarray) -> dict[str, Any]:
        learned = None
        if self._starts:
            runs = [
                (self._starts[self._rows[x]], seed) for x, seed in zip(points, seeds, strict=True)
            ]
            learned = {k: np.stack([arrays[k][seed] for arrays, seed in runs]) for k in runs[0][0]}
        per_run = self.programs.spread((seeds.astype(np.int32), learned))
        program = self.programs.start[str(self.start_layout)].result()
        return program(*settings, per_run, self.programs.share(self._key))

    def resume(self, settings: Any, saved: dict[str, np.ndarray]) -> dict[str, Any]:
        # Packing checks the arrays against the layout, and restores those of size 0.
        repack = jax.vmap(lambda arrays: named(restored(arrays, self.layout)))
        return self.programs.spread(jax.device_get(repack(saved)))

    def advance(self, settings: Any, state: Any, count: int) -> tuple[Any, Any, Any]:
        """The state after `count` iterations, their metrics, and which runs have diverged."""
        state, *report = self.programs.advance.result()(*settings, state, np.int32(count))
        metrics, diverged = jax.device_get(report)
        return state, {name: values[:, :count] for name, values in metrics.items()}, diverged

    def evaluate(self, settings: Any, state: Any) -> tuple[np.ndarray, np.ndarray]:
        program = self.programs.evaluate[self.eval_episodes].result()
        return jax.device_get(program(*settings, state, None))

    def _sizes(self) -> tuple[int, list[str], dict[str, Any]]:
        """The bytes that an iteration touches, the parts' own metrics, and the state's arrays."""
        arrays = jax.eval_shape(named, self.layout)
        return (
            bytes_touched(self.step.jaxpr.jaxpr, jax.default_backend()),
            list(self.step.out_info[1].extra),
            {name: (x.shape, x.dtype.name) for name, x in arrays.items()},
        )

    def _place(self, num_runs: int, run_bytes: int) -> hardware.Placement:
        return hardware.place(num_runs, run_bytes, self.config.num_envs)

    @functools.cached_property
    def _shared_on_devices(self) -> Any:
        return self.programs.share(self._shared)

    def _varied_rows(self, points: Any) -> list[Any]:
        rows = [self._rows[point] for point in points]
        return jax.tree.map(lambda values: values[rows], self._varied)


@functools.partial(jax.jit, static_argnames="num_episodes")
def scored(config: Config, state: State, num_episodes: int) -> tuple[Any, Any]:
    """A run's mean return in evaluation, and how many of the episodes were cut."""
    # Training splits this key by another function, so the two share no numbers.
    played = play(agent(config, state).actor_critic, as_key(state.key), None, num_episodes, False)
    return played.returns.mean(), played.is_cut.sum()


def _shared_or_varied(values: tuple[Any, ...]) -> tuple[Any, Any]:
    first = values[0]
    is_shared = all(value is first or np.array_equal(value, first) for value in values)
    array = np.asarray(first if is_shared else values)
    if array.dtype.itemsize == 8:
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
    return (array, None) if is_shared else (None, array)


@dataclasses.dataclass
class Programs:
    """Each takes the shared values, the varied ones, an argument per run and one for all."""

    config_structure: Any
    arguments: Any  # shapes of the shared values, the varied ones and the key
    placement: hardware.Placement
    cached: trace_cache.Entries
    start: dict[str, Future[Any]] = dataclasses.field(default_factory=dict)
    evaluate: dict[int, Future[Any]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        shape = self.placement.mesh_shape
        devices = np.reshape(jax.local_devices()[: math.prod(shape)], shape)
        self._mesh = Mesh(devices, ("runs", spreading.AXIS))

    def share(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self._mesh, _SHARED))

    def spread(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self._mesh, _SPREAD))

    def compile(self, group: Group) -> None:
        start_layout, eval_episodes = group.start_layout, group.eval_episodes

        def start(config: Config, run: Any, key: Any) -> Any:
            seed, learned = run
            return named(training.init(config, jax.random.fold_in(key, seed), learned))

        def advance(config: Config, arrays: Any, count: Any) -> Any:
            # The count is traced, so chunks can follow the clock without changing any number.
            def iterate(index: Any, carry: Any) -> Any:
                state, metrics = training.step(config, carry[0])
                return state, jax.tree.map(lambda rows, x: rows.at[index].set(x), carry[1], metrics)

            state, one_row = restored(arrays, group.layout), group.step.out_info[1]
            empty = jax.tree.map(lambda x: jnp.zeros(LONGEST_CHUNK, x.dtype), one_row)
            state, metrics = lax.fori_loop(0, count, iterate, (state, empty))
            parameters = jnp.concatenate([x.ravel() for x in jax.tree.leaves(state.params)])
            present = {name: x for name, x in vars(metrics).items() if x is not None}
            present |= {EXTRA + name: x for name, x in present.pop("extra").items()}
            return named(state), present, ~jnp.isfinite(parameters).all()

        def score(config: Config, arrays: Any, _: None) -> Any:
            return scored(config, restored(arrays, group.layout), eval_episodes)

        one_state, integer = group.named_layout, np.int32(0)
        options = hardware.compiler_options(self.placement, is_hot=False)
        # Each is lowered here while the one before it compiles, so the quickest to lower is first.
        if str(start_layout) not in self.start:
            lowered = _lower(self._trace(start, (integer, start_layout), self.arguments[2]))
            self.start[str(start_layout)] = _COMPILER.submit(lowered.compile, options)
        if not hasattr(self, "advance"):
            lowered = _lower(self._trace(advance, one_state, integer, is_hot=True))
            hot_options = hardware.compiler_options(self.placement, is_hot=True)
            self.advance = _COMPILER.submit(lowered.compile, hot_options)
        if eval_episodes and eval_episodes not in self.evaluate:
            # Training does not wait for this one to be lowered.
            traced = self._trace(score, one_state, None, detail=eval_episodes)
            self.evaluate[eval_episodes] = _COMPILER.submit(lambda: _lower(traced).compile(options))

    def _trace(
        self,
        function: Callable[..., Any],
        per_run: Any,
        for_all: Any,
        is_hot: bool = False,
        detail: Any = None,
    ) -> Any:
        """`function` over a block of runs. `detail` is whatever else it depends on."""

        def one_run(shared: Any, varied: Any, per_run: Any, for_all: Any) -> Any:
            leaves = (b if a is None else a for a, b in zip(shared, varied, strict=True))
            return function(self.config_structure.unflatten(leaves), per_run, for_all)

        def in_turn(shared: Any, varied: Any, per_run: Any, for_all: Any) -> Any:
            # Without vmap's extra axis, a program compiles sooner and large layers run faster.
            return lax.map(lambda row: one_run(shared, row[0], row[1], for_all), (varied, per_run))

        width, mesh = self.placement.width, self._mesh
        block: Any = in_turn
        if width > mesh.shape["runs"] and (is_hot or self.placement.platform != "cpu"):
            block = jax.vmap(one_run, (None, 0, 0, None))
        block.__name__ = function.__name__  # for profiles and logs
        if mesh.size > 1:
            # Runs are divided by hand. Within one, JAX divides the work among its devices.
            by_hand = {"runs"} if mesh.shape[spreading.AXIS] > 1 else set(mesh.axis_names)
            specs: Any = {"in_specs": _INPUTS, "out_specs": _SPREAD, "check_vma": False}
            block = jax.shard_map(block, mesh=mesh, axis_names=by_hand, **specs)
        rows = jax.tree.map(lambda x: jax.ShapeDtypeStruct((width, *x.shape), x.dtype), per_run)
        outputs, *inputs = (NamedSharding(mesh, spec) for spec in (_SPREAD, *_INPUTS))
        shardings = {"in_shardings": tuple(inputs), "out_shardings": outputs}
        arguments = (*self.arguments[:2], rows, for_all)
        with jax.enable_x64(False):
            return self.cached.traced([function.__name__, detail], block, arguments, **shardings)


def _lower(traced: Any) -> Any:
    with jax.enable_x64(False):
        return traced.lower()


@functools.lru_cache(maxsize=32)
def _programs(config: Any, structure: Any, shapes: Any, *others: Any) -> Programs:
    arguments = structure.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
    return Programs(config, arguments, *others)
