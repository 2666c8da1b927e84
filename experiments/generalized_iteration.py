"""Generalized policy iteration from one sweep to exact evaluation, and monotonic improvement."""

import jax
import numpy as np
import pandas as pd
from reporting import Report, options, publish

import pi_jax as pi

TOLERANCE = 1e-8


@jax.enable_x64(True)
def run(quick):
    mdp = pi.models.garnet(200, actions=10, successors=2, gamma=0.98)
    exact = jax.device_get(pi.policy_iteration(mdp, keep_iterates=True))
    figure, (by_iteration, by_work, rising) = pi.plots.figure(1, 3, (3.6, 3))
    curves = []
    for sweeps in (1, 30) if quick else (1, 3, 10, 30, 100, 1000):
        found = pi.generalized_policy_iteration(
            mdp, sweeps=sweeps, tol=TOLERANCE, keep_iterates=True
        )
        error = np.abs(found.iterates.v - exact.v).max(1)
        iteration = np.arange(1, len(error) + 1)
        # The greedy step looks at every action, and each further sweep at one.
        work = iteration * (mdp.num_actions + sweeps - 1)
        by_iteration.plot(iteration, error, label=f"N = {sweeps}")
        by_work.plot(work, error)
        curves.append({"sweeps": sweeps, "iteration": iteration, "work": work, "error": error})
    error = np.abs(exact.iterates.v - exact.v).max(1)
    iteration = np.arange(1, len(error) + 1)
    by_iteration.plot(iteration, error + TOLERANCE / 100, "k--", label="exact")
    curves.append({"sweeps": np.inf, "iteration": iteration, "work": np.nan, "error": error})
    for axes, name in ((by_iteration, "greedy steps"), (by_work, "backups per state")):
        axes.set(xlabel=name, ylabel="max |V - V*|", ylim=(TOLERANCE, 100))
        pi.plots.log_axis(axes.xaxis)
        pi.plots.log_axis(axes.yaxis)
    by_work.legend(*by_iteration.get_legend_handles_labels(), loc="lower left")
    by_iteration.set_title("More sweeps N, fewer greedy steps")
    by_work.set_title("The least work lies in between")
    rising.plot(iteration, exact.iterates.v, "-", color=pi.plots.COLORS[0], lw=0.4, alpha=0.4)
    rising.set(xlabel="policy", ylabel="value of each state", title="No value ever falls")

    numbers = pd.concat(map(pd.DataFrame, curves))
    headline = numbers.groupby("sweeps", as_index=False).last()
    return Report(
        figure, numbers, headline.assign(least_q_change=np.diff(exact.iterates.q, axis=0).min())
    )


if __name__ == "__main__":
    publish(run, *options())
