"""From a grid to its points, and from points to groups that share a compilation."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from pi_jax._base.dead_code import Flags
from pi_jax._base.part import are_equal, value_at
from pi_jax.envs import catalog
from pi_jax.envs.mdp_adapter import MDPEnv
from pi_jax.learner import effects, guards
from pi_jax.learner.config import Config, Origin, as_env
from pi_jax.learner.presets import PRESETS, preset_name
from pi_jax.sweeps import identity

Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]] | None
MAX_POINTS = 100_000


def points_of(grid: Grid) -> list[dict[str, Any]]:
    """A mapping gives every combination, the last path varying fastest. A list is the points."""
    return [x | {"preset": preset_name(x["preset"])} if "preset" in x else x for x in _points(grid)]


def _points(grid: Grid) -> list[dict[str, Any]]:
    if grid is None:
        return [{}]
    if not isinstance(grid, Mapping):
        points = list(grid)
        if not points or not all(isinstance(point, Mapping) for point in points):
            raise ValueError("grid must map paths to lists of values, or be a list of points")
        return [dict(point) for point in points]
    axes = {path: listed(path, values) for path, values in grid.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise ValueError(f"grid has {count:,} points, over the limit of {MAX_POINTS:,}")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def listed(path: str, values: Any) -> list[Any]:
    if isinstance(values, np.ndarray | jax.Array):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable) or not (values := list(values)):
        raise ValueError(f"grid needs a list of values for {path}, got {values!r}")
    return values


def config_at(config: Config, point: Mapping[str, Any]) -> Config:
    """The config that one point of a grid trains.

    Another environment or preset gets that pair's tuned values, under the user's own. Any other
    path changes only what it names.
    """
    if not point:
        return config
    if config.origin is None:
        if "preset" in point:
            raise ValueError("a grid over preset needs a config straight from a preset or replace")
        return config.replace(**point)
    chosen = config.origin.keywords | config.origin.replaced
    point = _inside_slots(chosen, point) | dict(point)
    if "env" in point or "preset" in point:
        preset = point.pop("preset", config.origin.preset)
        return _built_again(config.origin._replace(preset=preset).then(point))
    changed = config.replace(**point)
    if isinstance(changed.env, MDPEnv) and "env.gamma" in point and "gamma" not in chosen | point:
        return changed.replace(gamma=changed.env.mdp.gamma)
    return changed


def _inside_slots(chosen: dict[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    """The user's dotted settings for the point's environment. In another slot, they must agree."""
    carried = {}
    for path, value in chosen.items():
        slot, _, field = path.partition(".")
        if slot not in point or path in point:
            continue
        part = as_env(point[slot]) if slot == "env" else point[slot]
        if slot == "env" and part.label() and field not in catalog.non_defaults(part):
            carried[path] = value
        elif not are_equal(*map(jax.tree.leaves, (value_at(part, field), value))):
            raise ValueError(
                f"{path} is set, but the grid replaces all of {slot}; "
                f"set it in each of the grid's values, or add {path} to the grid"
            )
    return carried


def _built_again(origin: Origin) -> Config:
    of_env = {path: x for path, x in origin.replaced.items() if path.partition(".")[0] == "env"}
    others = {path: x for path, x in origin.replaced.items() if path not in of_env}
    return PRESETS[origin.preset](**origin.keywords | of_env).replace(**others)


def configs_of(
    config: Config, points: list[dict[str, Any]]
) -> tuple[list[Config], list[list[int]]]:
    """The config of every point, and their `groups_of`.

    A setting or an axis that matters at none of them is refused.
    """
    configs = [config_at(config, point) for point in points]
    _check_presets_differ(points, configs)
    # What is read depends only on a config's structure, so one point stands for its group.
    groups = groups_of(configs)
    firsts = [members[0] for members in groups]
    reads = functools.cache(effects.read_leaves)
    for path in dict.fromkeys(path for point in points for path in point):
        pairs = _pairs_along(path, config, points, firsts)
        verdicts = (_train_alike(*pair, configs, reads) for pair in pairs)
        if next(verdicts, False) and all(verdicts):
            raise ValueError(f"the grid over {path} has no effect: its values all train the same")
    for first in firsts:
        guards.check_binary(configs[first].env)
    effects.check_settings([configs[first] for first in firsts])
    return configs, groups


def _check_presets_differ(points: list[dict[str, Any]], configs: list[Config]) -> None:
    """Settings that override all of a preset would leave one algorithm under another's name."""
    firsts: dict[str, Config] = {}
    for point, config in zip(points, configs, strict=True):
        if "preset" in point:
            firsts.setdefault(point["preset"], config)
    for first, second in itertools.combinations(firsts, 2):
        if firsts[first] == firsts[second]:
            raise ValueError(
                f"the presets {first} and {second} train the same, since the other settings "
                "override all that they choose; leave those settings unset"
            )


def _pairs_along(
    path: str, base: Config, points: list[dict[str, Any]], firsts: list[int]
) -> Iterator[tuple[Config, Config]]:
    """Unequal configs that differ only in `path`: a group's first, and it with another value."""
    values = {id(x.get(path)): {path: x[path]} if path in x else {} for x in points}
    for point in (points[first] for first in firsts):
        config = config_at(base, point)
        rest = {name: value for name, value in point.items() if name != path}
        for value in values.values():
            # In a list of points, not every combination need be valid.
            with contextlib.suppress(ValueError):
                if (other := config_at(base, rest | value)) != config:
                    yield config, other


def _train_alike(
    config: Config, other: Config, configs: list[Config], reads: Callable[[Config], Flags]
) -> bool:
    """Whether both give the same program the same values. Only the grid's `configs` are traced."""
    values = effects.values_read(config, reads(config))
    if len(groups_of([config, other])) == 1:
        return are_equal(values, effects.values_read(other, reads(config)))
    if other not in configs or not are_equal(values, effects.values_read(other, reads(other))):
        return False
    ours, theirs = (identity.trace(x, eval_episodes=0).digests for x in (config, other))
    step = identity.programs_of(config, eval_episodes=0)[1]
    # No trace shows what a call back into Python does.
    return ours == theirs and "callback" not in str(step.jaxpr)


def groups_of(configs: list[Config]) -> list[list[int]]:
    """The indices of the configs, gathered by structure and shapes."""
    groups: dict[Any, list[int]] = {}
    for index, config in enumerate(configs):
        leaves, structure = jax.tree.flatten(config)
        shapes = tuple([() if type(leaf) in (int, float) else np.shape(leaf) for leaf in leaves])
        groups.setdefault((structure, shapes), []).append(index)
    return list(groups.values())
