"""Restart the episodes that have ended, and pay little for those that have not."""

import functools
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from pi_jax._base.dtypes import typed_like
from pi_jax._base.part import Part, static
from pi_jax._base.trees import flatten_steps, unflatten_steps, where_rows
from pi_jax._fast.branches import max_across_runs, unless_idle
from pi_jax._fast.scatters import with_selects
from pi_jax._fast.sizes import bytes_touched

Restart = Callable[[PRNGKeyArray, Any], tuple[Any, Any]]
_MOST_BYTES_DRAWN_AHEAD, _LEAST_COSTLY_BYTES = 400, 100_000
_SHARES = 16  # a costly restart is drawn for this fraction of the environments at a time


class Restarts(Part):
    """The keys of every restart that a rollout might need."""

    keys: PRNGKeyArray
    starts: Any  # the observations and states that they give, if those were drawn ahead
    is_costly: bool = static(default=False)

    @classmethod
    def prepare(cls, restart: Restart, keys: PRNGKeyArray, states: Any) -> Self:
        """Random numbers cost far less in bulk, so a small start is drawn for every step."""
        key, state = keys.ravel()[0], jax.tree.map(lambda x: x[0], states)
        jaxpr = jax.make_jaxpr(restart)(key, state).jaxpr
        read = [*jaxpr.outvars, *(x for equation in jaxpr.eqns for x in equation.invars)]
        needs_state = not set(map(id, read)).isdisjoint(map(id, jaxpr.invars[1:]))
        size = bytes_touched(jaxpr, "cpu")
        if needs_state or jaxpr.effects or size > _MOST_BYTES_DRAWN_AHEAD:
            return cls(keys, None, is_costly=size >= _LEAST_COSTLY_BYTES)
        starts = jax.vmap(restart, (0, None))(keys.ravel(), state)
        return cls(keys, unflatten_steps(starts, keys.shape))

    def where(self, ends: Array, restart: Restart, obs: Any, states: Any) -> tuple[Any, Any]:
        """`restart(key, state)` in the rows where `ends` is set, and `(obs, state)` in the rest."""

        def drawn(keys: PRNGKeyArray, old: tuple[Any, Any]) -> tuple[Any, Any]:
            starts = self.starts or jax.vmap(functools.partial(with_selects, restart))(keys, old[1])
            return typed_like(tuple(starts), old, "env.restart")

        def restarted() -> tuple[Any, Any]:
            old = obs, states
            if self.is_costly:
                return where_rows(ends, _in_shares(ends, drawn, self.keys, old), old)
            return where_rows(ends, drawn(self.keys, old), old)

        if self.is_costly:  # it repays a branch on an accelerator too
            return lax.cond(max_across_runs(ends), restarted, lambda: (obs, states))
        return restarted() if self.starts else unless_idle(ends, restarted, (obs, states))


def _in_shares(ends: Array, drawn: Callable[..., Any], keys: PRNGKeyArray, old: Any) -> Any:
    """`drawn(keys, old)` in the rows where `ends` is set, and anything in the rest."""

    def rows_of(tree: Any, rows: Array) -> Any:
        return jax.tree.map(lambda x: x[rows], tree)

    def share(rows: Array) -> Any:
        some = rows_of(old, rows)
        return lax.cond(max_across_runs(ends[rows]), lambda: drawn(keys[rows], some), lambda: some)

    order, size = jnp.argsort(~ends), -(-len(ends) // _SHARES)
    padded = jnp.pad(order, (0, -len(ends) % size), "edge").reshape(-1, size)
    return rows_of(flatten_steps(lax.map(share, padded)), jnp.argsort(order))
