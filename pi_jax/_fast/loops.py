"""Loops that launch few kernels on an accelerator. On a CPU they are plain scans."""

import collections
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from pi_jax._base.part import Part, static
from pi_jax._fast.dense import NARROW
from pi_jax._fast.packing import Packed, stacked
from pi_jax._fast.sizes import num_operations
from pi_jax._fast.spreading import is_spread

# Unrolling shares the cost of recording between steps, but a long step would compile slowly.
_MOST_STEPS_UNROLLED, _MOST_OPERATIONS_UNROLLED = 4, 4000
_MOST_ENTRIES_PACKED = 1024  # of one leaf of the parameters


def scan(step: Callable[[Any, Any], Any], carry: Any, inputs: Any, num_rows: int) -> Any:
    """`lax.scan(step, carry, inputs)`, where every leaf that `step` gives has `num_rows` rows."""
    if is_spread():  # packing would gather the rows from their devices at every step
        return lax.scan(step, carry, inputs)
    step = jax.jit(step)  # traced once for both platforms
    traced = step.trace(carry, jax.tree.map(lambda x: x[0], inputs))
    fitting = _MOST_OPERATIONS_UNROLLED // max(num_operations(traced.jaxpr.jaxpr, "cuda"), 1)
    # A power of two divides the usual lengths, and so leaves no steps over.
    unroll = 2 ** int(math.log2(min(max(fitting, 1), _MOST_STEPS_UNROLLED)))

    def packed_step(carry: Packed, row: Any) -> Any:
        return tuple(Packed.of(tree, 0, 16 * num_rows) for tree in step(carry.unpack(), row))

    def packed() -> Any:
        results: Any = lax.scan(
            packed_step, Packed.of(carry, 0, 16 * num_rows), inputs, unroll=unroll
        )
        return tuple(tree.unpack() for tree in results)

    return lax.platform_dependent(cpu=lambda: lax.scan(step, carry, inputs), default=packed)


def adding_changes(step: Callable[..., Any], params: Any, state: Any, inputs: Any) -> Any:
    """For each row of `inputs`, `change, state, outputs = step(params, state, row)`, and then
    `params += change`. Gives the last parameters and state, and all the outputs."""
    step = jax.jit(step)

    def plain_step(carry: Any, row: Any) -> Any:
        change, state, outputs = step(*carry, row)
        return (jax.tree.map(jnp.add, carry[0], change), state), outputs

    def bundled_step(carry: Any, row: Any) -> Any:
        change, state, outputs = step(carry[0].unbundle(), carry[1], row)
        return (jax.tree.map(jnp.add, carry[0], _Bundle.of(change)), state), Packed.of(outputs, 0)

    def bundled() -> Any:
        (bundle, last), outputs = lax.scan(bundled_step, (_Bundle.of(params), state), inputs)
        return (bundle.unbundle(), last), outputs.unpack()

    (params, state), outputs = lax.platform_dependent(
        cpu=lambda: lax.scan(plain_step, (params, state), inputs), default=bundled
    )
    return params, state, outputs


class _Bundle(Part):
    """Parameters in a few arrays.

    Wide layers of one name and shape are stacked as `perceptrons` stacks them. XLA fuses a bias
    into its product only if a loop carries it in that form.
    """

    stacks: list[Array]
    others: Packed
    groups: tuple[tuple[int, ...], ...] = static()  # the numbers of each stack's leaves
    structure: Any = static()

    @classmethod
    def of(cls, params: Any) -> Self:
        pairs, structure = jax.tree.flatten_with_path(params)
        wide = {path[:-1] for path, x in pairs if x.ndim == 2 and min(x.shape) > NARROW}
        alike = collections.defaultdict(list)
        for number, (path, leaf) in enumerate(pairs):
            if path[:-1] in wide:
                alike[path[-2:], leaf.shape, leaf.dtype].append(number)
        groups = tuple(tuple(numbers) for numbers in alike.values() if len(numbers) > 1)
        others = dict(enumerate(leaf for _, leaf in pairs))
        stacks = [stacked([others.pop(number) for number in group]) for group in groups]
        return cls(stacks, Packed.of(others, 0, _MOST_ENTRIES_PACKED), groups, structure)

    def unbundle(self) -> Any:
        leaves = self.others.unpack()
        for group, stack in zip(self.groups, self.stacks, strict=True):
            leaves |= {number: stack[row] for row, number in enumerate(group)}
        return self.structure.unflatten(leaves[number] for number in sorted(leaves))
