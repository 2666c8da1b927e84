"""Small tools that keep traced programs fast and their types steady."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

P = ParamSpec("P")
R = TypeVar("R")
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def in_32_bits(function: Callable[P, R]) -> Callable[P, R]:
    """Trace `function` with x64 off. Several gymnax environments fail with it on."""

    def narrow(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and leaf.dtype in (jnp.float64, jnp.int64):
            return leaf.astype(jnp.float32 if leaf.dtype == jnp.float64 else jnp.int32)
        return leaf

    @functools.wraps(function)
    def narrowed(*args: P.args, **kwargs: P.kwargs) -> R:
        args, kwargs = jax.tree.map(narrow, (args, kwargs))
        with jax.enable_x64(False):
            return function(*args, **kwargs)

    return narrowed


@jax.custom_batching.custom_vmap
def largest(values: Array) -> Array:
    """The maximum, also across the axes of any `vmap`.

    One answer for the whole batch keeps a branch or a loop on it cheap: given one answer each,
    `vmap` would run both sides and select.
    """
    return values.max()


@largest.def_vmap
def _largest_across_batch(size: int, is_batched: Any, values: Array) -> tuple[Array, bool]:
    return largest(values), False


def where_rare(flags: Array, compute: Callable[[], R], otherwise: R) -> R:
    """Take `compute()` in the rows where `flags` is set, and skip it if no row needs it."""
    # On an accelerator, a branch waits for the host and costs more than it saves.
    is_needed = lax.platform_dependent(flags, cpu=largest, default=lambda _: jnp.array(True))
    return lax.cond(is_needed, lambda: where_rows(flags, compute(), otherwise), lambda: otherwise)


def where_rows(flags: Array, chosen: R, otherwise: R) -> R:
    """Choose between two trees along their leading axis, keeping the types of `otherwise`."""

    def choose(first: Array, second: Array) -> Array:
        rows = flags.reshape(flags.shape + (1,) * (second.ndim - flags.ndim))
        return jnp.where(rows, first, second)

    return jax.tree.map(choose, typed_like(chosen, otherwise), otherwise)


def flatten_steps(tree: R) -> R:
    """Merge the leading axes [steps, envs] into one."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), tree)


def typed_like(tree: R, example: R) -> R:
    """`tree` with the dtypes of `example`, none of them weak, as a loop's carry needs."""

    def cast(leaf: Any, like: Any) -> Array:
        dtype = jnp.asarray(like).dtype
        is_key = jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
        return leaf if is_key else lax.convert_element_type(leaf, dtype)

    return jax.tree.map(cast, tree, example)
