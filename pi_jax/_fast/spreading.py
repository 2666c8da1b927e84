"""One run on several devices. JAX divides the program; these hints say along which axis."""

import jax
from jax import lax
from jax.sharding import PartitionSpec

AXIS = "pi_jax_envs"


def is_spread() -> bool:
    """Whether the program that is being traced has several devices for one run."""
    return jax.sharding.get_abstract_mesh().shape.get(AXIS, 1) > 1


def spread[R](tree: R) -> R:
    """`tree`, with the rows of each array divided among the run's devices."""
    if not is_spread():
        return tree
    return lax.with_sharding_constraint(tree, PartitionSpec(AXIS))
