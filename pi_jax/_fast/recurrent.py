"""A recurrent layer whose kernel's gradient is one large product, not a small one each step."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from pi_jax._fast.backward import with_backward
from pi_jax._fast.dense import kernel_gradient

Cell = Callable[[Array, Array, Array], Array]  # (memory, inputs, memory @ kernel) -> memory


def along_time(cell: Cell, kernel: Array, memory: Array, inputs: Array, ends: Array) -> Any:
    """`cell` over [steps, envs], from 0 after each end. Gives the last memory and every one."""
    return _layer(cell)(kernel, memory, inputs, ends.astype(memory.dtype)[..., None])


def plain_along_time(cell: Cell, kernel: Array, memory: Array, inputs: Array, ends: Array) -> Any:
    return _forward(cell, kernel, memory, inputs, ends[..., None])[0]


def recalled(memory: Array, kernel: Array) -> Array:
    return (memory.astype(kernel.dtype) @ kernel).astype(memory.dtype)


@functools.cache
def _layer(cell: Cell) -> Callable[..., Any]:
    def on_a_copy(memory: Array, inputs: Array, products: Array) -> Array:
        return cell(memory, _copied(inputs), products)

    forward = functools.partial(_forward, on_a_copy)
    backward = functools.partial(_backward, on_a_copy)
    return with_backward(lambda *x: forward(*x)[0], backward, forward)


def _copied(row: Array) -> Array:
    """On a CPU, gates that read one step's row straight from the sequence are not vectorised."""
    return lax.platform_dependent(row, cpu=lax.optimization_barrier, default=lambda x: x)


def _forward(cell: Cell, kernel: Array, first: Array, inputs: Array, ends: Array) -> Any:
    def step(before: Array, row: tuple[Array, Array]) -> Any:
        after = cell(before, row[0], products := recalled(before, kernel))
        return jnp.where(row[1] > 0, 0, after), (after, before, products)

    last, (every, *saved) = lax.scan(step, first, (inputs, ends))
    return (last, every), saved


def _backward(cell: Cell, arguments: Any, saved: Any, gradients: Any) -> tuple[Array, ...]:
    (kernel, _, inputs, ends), (befores, products) = arguments, saved
    transposed = lax.optimization_barrier(kernel.T)

    def step(later: Array, row: Any) -> Any:
        gradient, end, *at = row
        of_memory, *others = jax.vjp(cell, *at)[1](gradient + jnp.where(end > 0, 0, later))
        return of_memory + recalled(others[1], transposed), others

    rows = gradients[1], ends, befores, inputs, products
    of_first, (of_inputs, of_products) = lax.scan(step, gradients[0], rows, reverse=True)
    flat = (x.reshape(-1, x.shape[-1]).astype(kernel.dtype) for x in (befores, of_products))
    return kernel_gradient(*flat), of_first, of_inputs, jnp.zeros_like(ends)
