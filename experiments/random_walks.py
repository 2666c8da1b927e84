"""Sutton & Barto, Example 6.2 and Figures 7.2 and 12.3: prediction on random walks."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import published
from reporting import Report, curve, options, publish

import pi_jax as pi

RUNS = 100


@partial(jax.jit, static_argnames=("num_episodes", "longest"))
def errors(mdp, estimator, step_sizes, start, num_episodes, longest):
    """The RMS error after each episode: [step sizes, episodes, runs].

    As in the book, states are updated in time order, each toward a return from the current values.
    A return is linear in the values, so the estimator is applied once to each state's indicator.
    """
    truth = pi.evaluate_policy(mdp, jnp.zeros(mdp.num_states, int)).v
    indicators = jnp.eye(mdp.num_states)

    def walk(state, key):
        successor, reward, terminated = mdp.sample(key, state, 0)
        return successor, (state, successor, reward, terminated)

    def update(values, step):
        state, constant, weights = step
        change = step_sizes * (constant + weights @ values - values[state])
        return values.at[state].add(change), None

    def episode(values, key):
        keys = jax.random.split(key, longest)
        states, successors, rewards, ended = jax.lax.scan(walk, mdp.sample_start(key), keys)[1]

        def returns(rewards, next_values):
            return estimator(rewards, next_values, terminated=ended, truncated=0 * ended, gamma=1)

        weights = jax.vmap(returns, (None, 1), 1)(0 * rewards, indicators[successors])
        values, _ = jax.lax.scan(update, values, (states, returns(rewards, 0 * rewards), weights))
        return values, jnp.sqrt(((values - truth[:, None])[1:-1] ** 2).mean(0))

    first = jnp.outer(start * ~mdp.terminal, jnp.ones_like(step_sizes))
    keys = jax.random.split(jax.random.key(0), (RUNS, num_episodes))
    return jax.vmap(lambda keys: jax.lax.scan(episode, first, keys)[1])(keys).T


def run(quick):
    figure, panels = pi.plots.figure(1, 3, (3.8, 3.3))
    numbers, checks = [], []
    panels[0].set(title="Example 6.2", xlabel="episodes", ylabel="RMS error", ylim=(0, 0.25))
    for name, lam, printed in (
        ("TD", 0, published.EXAMPLE_6_2_TD),
        ("MC", 1, published.EXAMPLE_6_2_MC),
    ):
        found = errors(pi.models.random_walk(), pi.Lambda(lam), np.array([*printed]), 0.5, 100, 100)
        for (alpha, value), samples in zip(printed.items(), found, strict=True):
            label = f"{name}, α = {alpha}"
            numbers.append(
                curve(panels[0], np.arange(1, 101), samples, label, ls="-" if lam else "--")
            )
            checks.append(("Example 6.2", label, float(samples[-1].mean()), value))

    walk = pi.models.random_walk(19, left_reward=-1)
    step_sizes = np.union1d(np.linspace(0, 1, 21), [0.01, 0.02, 0.03, 0.075, 0.125])
    step_sizes = step_sizes[8:18:2] if quick else step_sizes  # around the best ones
    families = {
        "Figure 7.2": ("n", pi.NStep, published.FIGURE_7_2),
        "Figure 12.3": ("λ", pi.Lambda, published.FIGURE_12_3),
    }
    for axes, (title, (name, family, printed)) in zip(panels[1:], families.items(), strict=True):
        axes.set(title=title, xlabel="α", ylabel="RMS error, first 10 episodes", ylim=(0.19, 0.55))
        for setting, value in list(printed.items())[2:3] if quick else printed.items():
            samples = errors(walk, family(setting), step_sizes, 0, 10, 800).mean(1)
            numbers.append(curve(axes, step_sizes, samples, f"{name} = {setting}"))
            checks.append(
                (title, f"best at {name} = {setting}", float(samples.mean(1).min()), value)
            )
    for axes in panels:
        axes.legend(ncols=2, loc="upper right" if axes is panels[0] else "lower left", fontsize=7)
    headline = pd.DataFrame(checks, columns=["figure", "curve", "ours", "published"])
    return Report(figure, pd.concat(numbers), headline)


if __name__ == "__main__":
    publish(run, *options())
