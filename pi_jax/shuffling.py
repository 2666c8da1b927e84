"""Random permutations with no sort."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

_ROUNDS = 4


def permutations(key: PRNGKeyArray, count: int, size: int) -> Int[Array, "count size"]:
    """`count` shuffles of 0 to size - 1, from a Feistel network over a near-square grid.

    Each round slides every row, then every column, by its own random amount. That is one
    elementwise pass, where a sort would take a tenth of a training iteration on a CPU.
    """
    height = max(d for d in range(1, math.isqrt(size) + 1) if size % d == 0)
    width = size // height
    row, column = jnp.divmod(jnp.arange(size, dtype=jnp.uint32)[None], jnp.uint32(width))
    first, second = jax.random.key_data(key)[:2]
    counters = jnp.arange(_ROUNDS * 2 * count, dtype=jnp.uint32).reshape(_ROUNDS, 2, count, 1)
    for row_salt, column_salt in _scramble(_scramble(counters + first) ^ second):
        column = (column + _scramble(row ^ row_salt)) % width
        row = (row + _scramble(column ^ column_salt)) % height
    return (row * width + column).astype(jnp.int32)


def _scramble(bits: Array) -> Array:
    """MurmurHash3's finaliser, less one bit so that adding an index cannot overflow."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return (bits ^ (bits >> 16)) >> 1
