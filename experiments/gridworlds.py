"""Sutton & Barto, Figures 3.2, 3.5 and 4.1."""

import jax
import numpy as np
import pandas as pd
import published
from reporting import Report, options, publish

import pi_jax as pi


@jax.enable_x64(True)
def run(quick):
    grid, corners = pi.models.gridworld(), pi.models.corner_gridworld()
    uniform = np.full((25, 4), 0.25)
    cases = {
        "3.2: uniform policy": (grid, pi.evaluate_policy(grid, uniform).v, published.FIGURE_3_2),
        "3.5: optimal": (grid, pi.solve(grid).v, published.FIGURE_3_5),
    }
    swept = pi.evaluate_policy_iteratively(corners, uniform[:16], sweeps=10, keep_iterates=True).v
    for k in (2, 3, 10, np.inf):
        v = pi.evaluate_policy(corners, uniform[:16]).v if k == np.inf else swept[k - 1]
        cases[f"4.1: {k} sweeps"] = (corners, v, published.FIGURE_4_1.get(k, np.nan))
    figure, panels = pi.plots.figure(2, 3, (3.7, 3.1))
    tables = []
    for axes, (title, (mdp, v, printed)) in zip(panels.flat, cases.items(), strict=True):
        q = np.asarray(pi.backup(mdp, v))
        greedy = None if "uniform" in title else q > q.max(1, keepdims=True) - 1e-6
        pi.plots.grid_values(mdp, v, greedy, axes).set_title(f"Figure {title}")
        table = {"figure": title, "state": range(len(v)), "ours": v, "published": printed}
        tables.append(pd.DataFrame(table))
    numbers = pd.concat(tables)
    return Report(figure, numbers, numbers.dropna())


if __name__ == "__main__":
    publish(run, *options())
