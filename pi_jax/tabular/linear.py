"""Solve v = r + γ P v: directly for small or dense chains, by a Krylov method for the rest."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.scipy.sparse.linalg import bicgstab
from jaxtyping import Array

from pi_jax.tabular.operators import Chain, largest

_MOST_STATES_SOLVED_DIRECTLY = 1024
_FIRST_BUDGET = 32
_MOST_ROUNDS = 200


def is_solved_directly(next_states: Array | None) -> bool:
    return next_states is None or len(next_states) <= _MOST_STATES_SOLVED_DIRECTLY


def solve_chain(chain: Chain, guess: Array | None = None) -> Array:
    """The chain's values. Differentiable, through a second solve with the transposed system."""
    if is_solved_directly(chain.next_states):
        identity = jnp.eye(len(chain.rewards), dtype=chain.rewards.dtype)
        return jnp.linalg.solve(identity - chain.gamma * chain.matrix(), chain.rewards)

    def system(v: Array) -> Array:
        return v - chain.gamma * chain.expected_next(v)

    if guess is not None:
        return _krylov(system, chain.rewards, guess)
    return lax.custom_linear_solve(system, chain.rewards, _krylov, _krylov)


def _krylov(system: Callable[[Array], Array], target: Array, guess: Array | None = None) -> Array:
    """Restarted BiCGSTAB, down to rounding error.

    It can break down, as on a deterministic path. A round that fails is replaced by plain
    sweeps, which cannot, and the next round gets twice the budget.
    """
    eps = jnp.finfo(target.dtype).eps

    def error(v: Array) -> Array:
        return largest(target - system(v))

    def is_unfinished(carry: Any) -> Array:
        v, residual, budget, rounds = carry
        # Once rounds fail at the level of rounding error, more of them will not help.
        floor = jnp.where(budget > _FIRST_BUDGET, 8, 2) * eps * largest(v)
        return (residual > floor) & (rounds < _MOST_ROUNDS) & (budget < 2**20)

    def one_round(carry: Any) -> Any:
        v, residual, budget, rounds = carry
        scaled = (target - system(v)) / residual
        wanted = jnp.clip(eps * largest(v) / residual, eps**0.5, 0.1)
        trial = v + residual * bicgstab(system, scaled, tol=wanted, maxiter=budget)[0]
        trial_residual = error(trial)
        has_failed = ~(trial_residual < residual / 2)
        v = jnp.where(trial_residual < residual, trial, v)
        v = lax.fori_loop(0, 2 * budget * has_failed, lambda _, v: v + target - system(v), v)
        return v, error(v), budget << has_failed, rounds + 1

    start = jnp.zeros_like(target) if guess is None else guess
    return lax.while_loop(is_unfinished, one_round, (start, error(start), _FIRST_BUDGET, 0))[0]
