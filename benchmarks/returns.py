"""Time the estimators beside rlax: python benchmarks/returns.py

Both sides get rewards, next values and the two flag arrays, and must give the same answer.
rlax takes the flags as per-step discounts and λs, which is how its users handle time limits.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import rlax
from timing import ROUNDS, best_seconds, print_table, with_range

import pi_jax as pi

GAMMA, LAMBDA = 0.99, 0.95
SHAPES = [(128, 64), (128, 4096), (2048, 256), (8192, 64), (100_000, 1)]


def ours(estimator, rewards, next_values, terminated, truncated, **options):
    ends = {"terminated": terminated, "truncated": truncated}
    return estimator(rewards, next_values, **ends, gamma=GAMMA, **options)


def rlax_lambda(rewards, next_values, terminated, truncated):
    discounts, lambdas = jnp.where(terminated, 0, GAMMA), jnp.where(truncated, 0, LAMBDA)
    return jax.vmap(rlax.lambda_returns, 1, 1)(rewards, discounts, next_values, lambdas)


def rlax_n_step(rewards, next_values, terminated, truncated, n):
    def one_sequence(rewards, discounts, values, lambdas):
        return rlax.n_step_bootstrapped_returns(rewards, discounts, values, n, lambdas)

    discounts, lambdas = jnp.where(terminated, 0, GAMMA), jnp.where(truncated, 0, 1.0)
    return jax.vmap(one_sequence, 1, 1)(rewards, discounts, next_values, lambdas)


def main():
    cases = {"λ": (partial(ours, pi.lambda_returns, lam=LAMBDA), rlax_lambda)}
    for n in (8, 64):
        cases[f"n = {n}"] = (partial(ours, pi.n_step_returns, n=n), partial(rlax_n_step, n=n))
    rng, rows = np.random.default_rng(0), []
    for shape in SHAPES:
        arrays = jax.device_put([*rng.normal(size=(2, *shape)), *(rng.random((2, *shape)) < 0.01)])
        row = [f"{shape[0]} × {shape[1]}"]
        for functions in cases.values():
            sides = [jax.jit(function) for function in functions]
            np.testing.assert_allclose(*(side(*arrays) for side in sides), atol=1e-3)
            rounds = [[best_seconds(x, *arrays, repeats=10) for x in sides] for _ in range(ROUNDS)]
            mine, theirs = np.transpose(rounds)
            row.append(f"{np.median(mine) * 1e3:.2f}; {with_range(theirs / mine)}")
        traced = jax.jit(lambda n, *arrays: ours(pi.n_step_returns, *arrays, n=n))
        rows.append([*row, f"{best_seconds(traced, 64, *arrays, repeats=20) * 1e3:.2f}"])
    print_table(["our ms; × rlax (range)", *cases, "traced n"], rows)


if __name__ == "__main__":
    main()
