"""All that is settled and checked about a sweep before anything trains or is written."""

import collections
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from pi_jax._base.checks import check_count, is_traced
from pi_jax._fast.garbage import collected_rarely
from pi_jax.envs.gymnasium_adapter import is_hosted
from pi_jax.learner.config import Config
from pi_jax.storage.descriptions import describe, describe_changes
from pi_jax.storage.manifests import Manifest
from pi_jax.storage.shards import Arrays
from pi_jax.sweeps import grids, identity, memory, saved_points, starts
from pi_jax.sweeps.hosted import HostedGroup
from pi_jax.sweeps.programs import Group


@dataclasses.dataclass(frozen=True)
class Plan:
    manifest: Manifest  # with this launch as its only one
    config: Config
    points: list[dict[str, Any]]  # as the user gave them
    configs: list[Config]  # of each point
    groups: list[Group]
    traces: dict[int, identity.Traces]  # of each group's first point
    threads: int  # how many blocks train at once
    # For a search: the shares of a run after which it is evaluated too, and the iteration at which
    # each run stops for now, as [points, seeds].
    pauses: tuple[float, ...] = ()
    goals: np.ndarray | None = None

    def alone(self, point: int, key: PRNGKeyArray, num_seeds: int, eval_every: Any) -> "Plan":
        """The sweep of one point with other seeds, which needs no compilation of its own."""
        config, points = self.configs[point], [self.points[point]]
        traces = {0: identity.trace(config, self.manifest.eval_episodes)}
        manifest = dataclasses.replace(
            self.manifest.of_points([point]),
            key=jax.random.key_data(key).tolist(),
            num_seeds=num_seeds,
            eval_every=eval_every,
            launches=[identity.launch(traces, self.config, points)],
        )
        groups = [group.alone(point, key) for group in self.groups if point in group.points]
        return Plan(manifest, self.config, points, [config], groups, traces, self.threads)


@collected_rarely()
def make(
    config: Config,
    key: PRNGKeyArray,
    points: list[dict[str, Any]],
    *,
    num_seeds: int,
    eval_episodes: int,
    eval_every: int | None,
    start: Any = None,
    share_at_once: float = 1,
) -> Plan:
    check_config(config)
    key = checked_key(key)
    num_seeds = check_count("num_seeds", num_seeds)
    eval_episodes = check_count("eval_episodes", eval_episodes, 0)
    eval_every = None if eval_every is None else check_count("eval_every", eval_every)
    if eval_every and not eval_episodes:
        raise ValueError("eval_every needs eval_episodes above 0")

    configs, alike = grids.configs_of(config, points)
    start = None if start is None else starts.resolve(start, configs, num_seeds)
    groups = [
        (HostedGroup if is_hosted(configs[members[0]].env) else Group)(
            {i: configs[i] for i in members}, num_seeds, key, eval_episodes, arrays, share_at_once
        )
        for members, arrays in _groups(alike, start)
    ]
    paths = {path for point in points for path in point}
    for name in (name for group in groups for name in group.extra_metrics if name in paths):
        raise ValueError(f"a part reports {name!r}, which is also a path of the grid; rename it")
    traces = {group.points[0]: identity.trace(group.config, eval_episodes) for group in groups}
    for traced in traces.values():
        identity.forget_stale_compilations(traced)
    threads = min(memory.blocks_at_once(group.config, eval_episodes) for group in groups)
    manifest = Manifest(
        settings=describe(config),
        points=[describe_changes(point) for point in points],
        key=jax.random.key_data(key).tolist(),
        eval_episodes=eval_episodes,
        eval_every=eval_every,
        num_seeds=num_seeds,
        num_iterations=[config.num_iterations for config in configs],
        launches=[identity.launch(traces, config, points)],
        implied={
            str(number): implied
            for number, point in enumerate(points)
            if (implied := saved_points.implied(config, point, configs[number]))
        },
        start={} if start is None else start.options,
        start_digests={} if start is None else start.digests(),
    )
    return Plan(manifest, config, points, configs, groups, traces, threads)


def _groups(
    alike_configs: list[list[int]], start: starts.Starts | None
) -> Iterator[tuple[list[int], dict[int, Arrays] | None]]:
    """The points that share a compilation, each time with the arrays that they start from."""
    for members in alike_configs:
        if start is None:
            yield members, None
            continue
        alike = collections.defaultdict(list)
        for point in members:
            alike[str([(k, v.shape) for k, v in start.of(point).items()])].append(point)
        yield from ((points, {x: start.of(x) for x in points}) for points in alike.values())


def check_config(config: Any) -> None:
    if not isinstance(config, Config):
        raise ValueError(f"config must come from a preset such as pi.ppo, got {config!r}")


def checked_key(key: Any) -> PRNGKeyArray:
    if is_traced(key):
        raise ValueError("sweep runs on the host, so it cannot be traced; jit or vmap pi.train")
    if getattr(key, "dtype", None) == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not isinstance(key, jax.Array) or key.shape or not str(key.dtype).startswith("key"):
        raise ValueError(f"key must be one key, such as jax.random.key(0), got {key!r}")
    return key
