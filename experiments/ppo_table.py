"""The eleven objectives of the PPO paper's Table 1, on gymnax's continuous tasks and not MuJoCo's.

As in the paper, each task is scaled so that a random policy scores 0 and the best run 1.
"""

import jax
import numpy as np
import pandas as pd
import published
from reporting import Report, options, publish

import pi_jax as pi

TASKS = ["Pendulum-v1", "MountainCarContinuous-v0", "Reacher-misc", "PointRobot-misc"]
OBJECTIVES = {
    "none": pi.Clip,
    "clip": pi.Clip,
    "adaptive KL": pi.AdaptiveKL,
    "fixed KL": lambda beta: pi.KLPenalty(1 / beta, "old_new"),
}
# The paper's rollout size, epochs, γ and λ. Its budget is 1M steps, so our step size is larger.
SETTINGS = {
    **{"num_envs": 16, "num_steps": 128, "num_epochs": 10, "num_minibatches": 8},
    **{"gamma": 0.99, "estimator": pi.Lambda(0.95), "critic_target": pi.Lambda(0.95)},
    **{"learning_rate": 2e-3, "lr_decay": 0, "entropy_coef": 0, "network": pi.MLP((32, 32))},
}


def run(quick):
    rows = [
        (f"{name} {setting}".removesuffix(" inf"), OBJECTIVES[name](setting), score)
        for name, scores in published.PPO_TABLE_1.items()
        for setting, score in scores.items()
    ]
    labels, objectives, printed = zip(*(rows[:3] if quick else rows), strict=True)
    key, scaled = jax.random.key(0), {}
    for task in TASKS[:1] if quick else TASKS:
        config = pi.ppo(task, **SETTINGS, total_steps=150_000)
        sweep = {"num_seeds": 2 if quick else 8, "eval_episodes": 64, "progress": False}
        scores = pi.sweep(config, key, grid={"objective": objectives}, **sweep).scores
        random = float(pi.evaluate(config, pi.init(config, key), key, num_episodes=256).mean())
        scaled[task] = (scores - random) / (scores.max() - random)
    ours, low, high = pi.stats.interval(np.mean(list(scaled.values()), axis=0), "mean")

    figure, axes = pi.plots.figure(panel=(5.5, 3.6))
    axes.errorbar(ours, labels, xerr=(ours - low, high - ours), fmt="o", label="ours, on gymnax")
    axes.plot(printed, labels, "x", label="the paper, on MuJoCo")
    axes.set(xlabel="normalised score (mean, 95% interval)", ylabel="objective")
    axes.invert_yaxis()
    axes.legend(loc="lower left")
    table = {"objective": labels, "ours": ours, "low": low, "high": high, "published": printed}
    table = pd.DataFrame(table | {task: scores.mean(1) for task, scores in scaled.items()})
    return Report(figure, table, table.sort_values("ours", ascending=False))


if __name__ == "__main__":
    publish(run, *options())
