"""The exact gap to optimal of every learner, on the same known models."""

import jax
import numpy as np
import pandas as pd
from reporting import Report, curve, options, publish

import pi_jax as pi

MODELS = {
    "Random model": pi.models.garnet(20, gamma=0.9),
    "Slippery grid": pi.models.slippery_grid(),
    "Three lanes": pi.models.three_lanes(),
}
LEARNERS = {
    "PPO": (pi.ppo, {}),
    "KL policy iteration": (pi.kl_policy_iteration, {}),
    "A2C": (pi.a2c, {}),
    "natural gradient": (pi.trpo, {"update": pi.NaturalGradient()}),
    "TRPO": (pi.trpo, {}),
    "Q(λ)": (pi.pqn, {}),
    "Expected SARSA(λ)": (pi.pqn, {"head.backup": "expected"}),
}
# All take the same samples in each iteration, and otherwise have their general values.
SHARED = {"network": pi.Table(), "exact_scores": True, "num_steps": 32, "total_steps": 200_000}
SMALLEST_SHOWN = 1e-4


def run(quick):
    figure, panels = pi.plots.figure(1, len(MODELS), (3.7, 3.4))
    sweep, numbers = {"num_seeds": 2 if quick else 16, "eval_episodes": 0, "progress": False}, []
    for axes, (title, mdp) in zip(panels, MODELS.items(), strict=True):
        axes.set(title=title, xlabel="thousands of steps", ylabel="exact gap to optimal")
        env = pi.envs.from_mdp(mdp, max_steps=200)
        for name, (preset, overrides) in list(LEARNERS.items())[:: 3 if quick else 1]:
            metrics = pi.sweep(
                preset(env, **SHARED, **overrides), jax.random.key(0), **sweep
            ).metrics
            times = np.linspace(0, metrics.env_steps.shape[2] - 1, 60).astype(int)
            steps, gaps = metrics.env_steps[0, 0, times], metrics.optimality_gap[0][:, times]
            numbers.append(curve(axes, steps / 1000, gaps.T, name))
        pi.plots.log_axis(axes.yaxis)
        axes.set_ylim(bottom=SMALLEST_SHOWN)
        if quick:
            break
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=7)
    numbers = pd.concat(numbers)
    ends = numbers.groupby(["panel", "curve"], sort=False)["mean"].agg(["first", "last"])
    return Report(figure, numbers, ends.reset_index())


if __name__ == "__main__":
    publish(run, *options())
