"""The three remedies for episodes that outlast the rollout, and a time limit taken as an ending."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from reporting import Report, curve, options, publish

import pi_jax as pi

END_CHANCE, LIMIT, GAMMA = 0.1, 150, 0.9


class Endless(pi.envs.Env):
    """A reward of 1 for ever, with a time limit that it reports honestly or as an ending."""

    limit: int = 5
    is_honest: bool = True

    def reset(self, key):
        return jnp.int32(0), 0

    def step(self, key, time, action):
        is_over = time + 1 >= self.limit
        return jnp.int32(0), time + 1, 1.0, is_over & jnp.logical_not(self.is_honest), is_over

    def action_space(self):
        return pi.envs.Discrete(1)

    def categories(self):
        return pi.envs.Discrete(1)


def remedies(length, num_seeds):
    """Each remedy's bias and share of wasted samples, where every step pays 1 and Q = 10."""
    terminated = (
        np.random.default_rng(length).random((length + LIMIT, num_seeds, 2000)) < END_CHANCE
    )

    def pooled(steps, critic, weigh):
        ones, flags = np.ones(terminated[:steps].shape), {"terminated": terminated[:steps]}
        flags["truncated"] = ones == 0
        returns, weights = (
            pi.mc_returns(ones, critic * ones, gamma=1, **flags),
            ones * weigh(**flags),
        )
        bias = np.average(returns, axis=(0, 2), weights=weights) - 1 / END_CHANCE
        return bias, 1 - weights.mean((0, 2))

    def whole_episodes(**flags):
        return pi.whole_episode_weights(**flags, num_steps=length)

    return {
        "bootstrap, exact critic": pooled(length, 10, lambda **_: 1),
        "bootstrap, critic at 5": pooled(length, 5, lambda **_: 1),
        "drop": pooled(length, 0, pi.finished_weights),
        "finish": pooled(length + LIMIT - 1, 0, whole_episodes),
    }


def run(quick):
    figure, (bias, waste, learned) = pi.plots.figure(1, 3, (3.6, 3))
    bias.set(title="Bias", xlabel="rollout length", ylabel="mean return - Q", ylim=(-12, 1))
    waste.set(title="Samples wasted", xlabel="rollout length", ylabel="share with weight 0")
    lengths, num_seeds = ([2, 32], 4) if quick else ([1, 2, 4, 8, 16, 32, 64, 128], 16)
    found, numbers = [remedies(length, num_seeds) for length in lengths], []
    for name in found[0]:
        for column, axes in enumerate((bias, waste)):
            samples = np.array([row[name][column] for row in found])
            numbers.append(curve(axes, lengths, samples, name, marker="."))

    limits = np.array([2, 20] if quick else [2, 5, 10, 20, 50, 100])
    config = pi.kl_policy_iteration(Endless(), network=pi.Table(), gamma=GAMMA, total_steps=300_000)
    grid = {"env.is_honest": [True, False], "env.limit": limits}
    results = pi.sweep(
        config, jax.random.key(0), num_seeds=4, grid=grid, eval_episodes=0, progress=False
    )
    runs = np.ndindex(results.finished.shape)
    values = np.reshape([pi.agent(*results.select(*run)).value(0) for run in runs], (2, -1, 4))
    learned.set(title="Learned value; the truth is 10", xlabel="time limit", ylabel="V")
    for label, samples in zip(("bootstrapped", "taken as an ending"), values, strict=True):
        numbers.append(curve(learned, limits, samples, label, marker="."))
    learned.plot(
        limits, 1 / (1 - GAMMA * (1 - 1 / limits)), "kx", label="1 / (1 - γ (1 - 1/limit))"
    )
    for axes in (bias, waste, learned):
        pi.plots.log_axis(axes.xaxis)
    bias.legend()
    learned.legend()
    numbers = pd.concat(numbers)
    return Report(figure, numbers, numbers[numbers.x == 2])


if __name__ == "__main__":
    publish(run, *options())
