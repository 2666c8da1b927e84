"""TD, Monte Carlo, n-step and λ-returns, and what is built on them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pi_jax._base.checks import check_number, check_same_shape
from pi_jax.returns.recurrence import Link, backward, estimator, is_last_step, windows

# NumPy or JAX arrays of shape [time, *batch], and Python or traced scalars.
Steps = Any
Scalar = Any
Returns = Float[Array, "time *batch"]


@estimator
def td_returns(
    rewards: Steps,
    next_values: Steps,
    *,
    terminated: Steps,
    truncated: Steps,
    gamma: Scalar,
    stop_gradient: bool = True,
) -> Returns:
    """G_t = r_t + γ V'_t, with V'_t = 0 at a termination.

    Args:
        rewards: [time, *batch].
        next_values: V(s'_t), the value of the true successor, before any reset. Every array has the
            same shape.
        terminated: flags for the steps that end the task. The sum stops there.
        truncated: flags for the steps that a time limit cuts. The sum stops there and bootstraps.
        gamma: the discount.
        stop_gradient: whether the result is a constant to `jax.grad`.
    """
    return Link(rewards, gamma, terminated).apply(next_values)


@estimator
def mc_returns(
    rewards: Steps,
    next_values: Steps,
    *,
    terminated: Steps,
    truncated: Steps,
    gamma: Scalar,
    stop_gradient: bool = True,
) -> Returns:
    """G_t = r_t + γ G_{t+1}, or the TD return where the episode or the rollout ends.

    `next_values` is read only at a truncation and at the last step.

    Args:
        rewards, next_values, terminated, truncated, gamma, stop_gradient: as for `td_returns`.

    >>> ends = {"terminated": [False, True], "truncated": [False, False]}
    >>> pi.mc_returns([1, 1], [4, 10], **ends, gamma=0.5).tolist()
    [1.5, 1.0]
    """

    def link(reward: Array, value: Array, terminal: Array, limit: Array, last: Array) -> Link:
        ends = terminal | limit | last
        return Link(Link(reward, gamma, terminal | ~ends).apply(value), gamma, ends)

    return backward(link, rewards, next_values, terminated, truncated, is_last_step(rewards))


@estimator
def lambda_returns(
    rewards: Steps,
    next_values: Steps,
    *,
    terminated: Steps,
    truncated: Steps,
    gamma: Scalar,
    lam: Scalar,
    stop_gradient: bool = True,
) -> Returns:
    """G_t = r_t + γ ((1 - λ) V'_t + λ G_{t+1}), or the TD return at an end.

    Sutton & Barto, Reinforcement Learning: An Introduction, 2nd edition, chapter 12.

    Args:
        rewards, next_values, terminated, truncated, gamma, stop_gradient: as for `td_returns`.
        lam: λ, from TD at 0 to Monte Carlo at 1.

    >>> ends = {"terminated": [False, True], "truncated": [False, False]}
    >>> pi.lambda_returns([1, 1], [4, 10], **ends, gamma=0.5, lam=0.5).tolist()
    [2.25, 1.0]
    """

    def link(reward: Array, value: Array, terminal: Array, limit: Array, last: Array) -> Link:
        ends = terminal | limit | last
        bootstrap = Link(reward, gamma * jnp.where(ends, 1, 1 - lam), terminal)
        return Link(bootstrap.apply(value), gamma * lam, ends)

    return backward(link, rewards, next_values, terminated, truncated, is_last_step(rewards))


@estimator
def n_step_returns(
    rewards: Steps,
    next_values: Steps,
    *,
    terminated: Steps,
    truncated: Steps,
    gamma: Scalar,
    n: Scalar,
    stop_gradient: bool = True,
) -> Returns:
    """G_t = r_t + ... + γ^(n-1) r_{t+n-1} + γ^n V'_{t+n-1}, or Monte Carlo if an end comes sooner.

    Its cost does not grow with a large n, and it subtracts nothing, so large returns keep their
    digits.

    Args:
        rewards, next_values, terminated, truncated, gamma, stop_gradient: as for `td_returns`.
        n: how many rewards to sum. It may be traced.

    >>> ends = {"terminated": [False, True], "truncated": [False, False]}
    >>> pi.n_step_returns([1, 1], [4, 10], **ends, gamma=0.5, n=1).tolist()
    [3.0, 1.0]
    """
    ends = terminated | truncated | is_last_step(rewards)
    links = Link(Link(rewards, gamma, terminated | ~ends).apply(next_values), gamma, ends)
    return windows(links, next_values, n)


@estimator
def gae(
    rewards: Steps,
    values: Steps,
    next_values: Steps,
    *,
    terminated: Steps,
    truncated: Steps,
    gamma: Scalar,
    lam: Scalar,
    stop_gradient: bool = True,
) -> Returns:
    """Generalized advantage estimates (Schulman et al., 2016): the λ-return less V(s_t).

    Args:
        rewards, next_values, terminated, truncated, gamma, stop_gradient: as for `td_returns`.
        values: V(s_t).
        lam: λ, from TD at 0 to Monte Carlo at 1.

    >>> ends = {"terminated": [False, True], "truncated": [False, False]}
    >>> pi.gae([1, 1], [2, 4], [4, 10], **ends, gamma=0.5, lam=0.5).tolist()
    [0.25, -3.0]
    """
    ends = {"terminated": terminated, "truncated": truncated}
    returns = lambda_returns(
        rewards, next_values, **ends, gamma=gamma, lam=lam, stop_gradient=False
    )
    return returns - values


def z_estimates(
    returns: Steps, baselines: Steps, actions: Steps, probs: Steps, *, stop_gradient: bool = True
) -> Float[Array, "*batch actions"]:
    """Z(s, a) = 1{a = a_t} (G_t - b(s_t)) / π(a | s_t), an estimate of Q^π - b for every action.

    Args:
        returns: G_t, of any shape.
        baselines: b(s_t), of that shape or one number.
        actions: a_t, of that shape.
        probs: π(· | s_t), with the actions on a further axis.
        stop_gradient: whether the result is a constant to `jax.grad`.
    """
    returns, baselines, actions, probs = map(jnp.asarray, (returns, baselines, actions, probs))
    check_same_shape(returns=returns, actions=actions)
    if baselines.ndim:
        check_same_shape(returns=returns, baselines=baselines)
    if probs.shape[:-1] != returns.shape or probs.ndim == 0:
        raise ValueError(
            f"probs has shape {probs.shape}, not returns' {returns.shape} + (actions,)"
        )
    check_number("actions", actions, 0, probs.shape[-1] - 1, whole=True)
    advantages = returns.astype(jnp.promote_types(returns.dtype, jnp.float32)) - baselines
    taken = jax.nn.one_hot(actions.astype(int), probs.shape[-1], dtype=bool)
    z = jnp.where(taken, advantages[..., None] / jnp.where(taken, probs, 1), 0)
    return lax.stop_gradient(z) if stop_gradient else z
