"""Refuse a sweep that cannot fit in memory, before it allocates or writes anything."""

import dataclasses
import functools
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from pi_jax._base import machine
from pi_jax._fast.sizes import bytes_touched, size_of
from pi_jax.learner.config import Config
from pi_jax.learner.state import Metrics
from pi_jax.storage.manifests import Manifest
from pi_jax.sweeps import hardware, identity, trace_cache
from pi_jax.sweeps.programs import Group

_BOOKKEEPING_BYTES_PER_RUN = 400
_SHARE_FOR_RESULTS = 0.8


def check_results(manifest: Manifest, groups: list[Group], keeps_states: bool) -> None:
    runs, memory = len(manifest.points) * manifest.num_seeds, machine.memory_bytes()
    extra = {name for group in groups for name in group.extra_metrics}
    row_bytes = 4 * (len(dataclasses.fields(Metrics)) + len(extra))  # type: ignore[arg-type]
    needed = runs * (max(manifest.num_iterations) * row_bytes + _BOOKKEEPING_BYTES_PER_RUN)
    advice = "use fewer seeds, points or iterations"
    if keeps_states:
        copies = manifest.num_seeds * (2 if manifest.eval_every else 1)  # the best is kept too
        needed += copies * sum(len(x.points) * size_of(x.named_layout) for x in groups)
        advice += ", or pass out= to keep the states on disk"
    if needed > _SHARE_FOR_RESULTS * memory:
        raise ValueError(
            f"the results of {runs:,} runs need about {needed / 1e9:,.1f} GB, and memory is "
            f"{memory / 1e9:.1f} GB; {advice}"
        )


def blocks_at_once(config: Config, eval_episodes: int) -> int:
    """How many blocks of such runs can train together: one for each thread, if they fit."""
    device, threads = jax.local_devices()[0], hardware.num_threads()
    memory, copies = machine.memory_bytes(), jax.local_device_count()
    if device.platform != "cpu":
        memory, copies = (device.memory_stats() or {}).get("bytes_limit", memory), 1

    def bytes_needed() -> int:
        # Two quick bounds settle most cases. Between them, only the compiler knows.
        programs = identity.programs_of(config, eval_episodes)
        needed = copies * max(_least_bytes(program.jaxpr.jaxpr) for program in programs)
        for program in programs:
            most = threads * copies * bytes_touched(program.jaxpr.jaxpr, device.platform)
            if needed <= memory < most:
                needed = max(needed, copies * _compiled_bytes(program))
        return needed

    question = ["memory", eval_episodes, memory, threads]
    needed = trace_cache.Entries.of(config).value(question, bytes_needed)
    if needed > memory:
        raise ValueError(
            f"one run needs at least {needed / 1e9:,.1f} GB, and memory is {memory / 1e9:.1f} GB; "
            "use a smaller network, or lower num_envs, num_steps or eval_episodes"
        )
    return min(threads, memory // needed)


@functools.lru_cache(maxsize=32)
def _least_bytes(jaxpr: Any) -> int:
    """The results of a program, a loop or a matrix product are in memory all at once."""
    return max(size_of([x.aval for x in jaxpr.outvars]), _largest_step(jaxpr))


def _largest_step(jaxpr: Any) -> int:
    sizes = [0]
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("scan", "while", "dot_general"):
            sizes.append(size_of([x.aval for x in equation.outvars]))
        sizes += map(_largest_step, jaxprs_in_params(equation.params))
    return max(sizes)


def _compiled_bytes(program: jax.stages.Traced) -> int:
    with jax.enable_x64(False):
        usage: Any = program.lower().compile().memory_analysis()
    kinds = ("argument", "output", "temp")
    return sum(getattr(usage, f"{kind}_size_in_bytes", 0) for kind in kinds)
