"""The lecture's algorithm on CartPole and Acrobot, for each estimator and η."""

import jax
import pandas as pd
from reporting import Report, options, publish

import pi_jax as pi

ESTIMATORS = [pi.TD(), pi.NStep(5), pi.Lambda(0.9), pi.MonteCarlo()]


def run(quick):
    figure, panels = pi.plots.figure(1, 2)
    grid = {"estimator": ESTIMATORS, "objective.eta": [0.001, 0.01, 0.1, 1]}
    if quick:
        grid = {"estimator": ESTIMATORS[2:3], "objective.eta": [1e-5, 0.03]}
    summaries = []
    for axes, env in zip(panels, ["CartPole-v1"] + ["Acrobot-v1"] * (not quick), strict=False):
        config = pi.kl_policy_iteration(env, total_steps=100_000)
        sweep = {"num_seeds": 4 if quick else 32, "eval_episodes": 16, "progress": False}
        results = pi.sweep(config, jax.random.key(0), grid=grid, **sweep)
        pi.plots.sensitivity(results, "objective.eta", axes=axes).set_xlabel("η")
        summaries.append(results.summary().assign(env=env))
    numbers = pd.concat(summaries)
    return Report(figure, numbers, numbers)


if __name__ == "__main__":
    publish(run, *options())
