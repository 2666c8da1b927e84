"""Sutton & Barto, Example 13.1: where states look alike, the best policy is stochastic."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from reporting import Report, curve, options, publish
from scipy import optimize

import pi_jax as pi


def run(quick):
    mdp = pi.models.short_corridor()

    @jax.jit
    def value(p):
        return pi.evaluate_policy(mdp, jnp.tile(jnp.array([1 - p, p]), (4, 1))).v[0]

    best = optimize.brentq(jax.grad(value), 0.1, 0.9, xtol=1e-6)
    chances = np.linspace(0.03, 0.97, 95)
    values = jax.vmap(value)(chances)
    figure, (exact, learned) = pi.plots.figure(1, 2, (4, 3))
    exact.plot(chances, values)
    exact.plot(best, value(best), "ko", label=f"best: {value(best):.2f} at {best:.3f}")
    exact.set(title="Exact value", xlabel="probability of going right", ylabel="value of the start")
    exact.legend(loc="lower center")

    env = pi.envs.from_mdp(mdp, max_steps=200, observations=np.zeros(4, int))
    # A critic that cannot tell the states apart must not be bootstrapped from.
    config = pi.kl_policy_iteration(
        env, network=pi.Table(), unfinished="finish", critic_target=pi.MonteCarlo()
    ).replace(total_steps=100_000, learning_rate=0.01, exact_scores=True)
    metrics = pi.sweep(
        config, jax.random.key(0), num_seeds=4 if quick else 32, progress=False
    ).metrics
    learned.set(title="Learned from samples", xlabel="iteration", ylabel="exact value")
    samples = metrics.exact_value[0].T
    numbers = [curve(learned, np.arange(1, len(samples) + 1), samples, "KL policy iteration")]
    learned.axhline(value(best), color="k", ls="--", lw=1, label="best")
    learned.legend()
    numbers.append(pd.DataFrame({"panel": "Exact value", "x": chances, "mean": values}))
    checks = [("best probability", best, 0.59), ("best value", float(value(best)), -11.6)]
    checks.append(("learned value", samples[-1].mean(), -11.6))
    headline = pd.DataFrame(checks, columns=["quantity", "ours", "published"])
    return Report(figure, pd.concat(numbers), headline)


if __name__ == "__main__":
    publish(run, *options())
