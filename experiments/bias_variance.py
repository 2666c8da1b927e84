"""Bias and variance from TD to Monte Carlo against the exact Q, and what a baseline does."""

import jax
import numpy as np
import pandas as pd
from reporting import Report, curve, options, publish

import pi_jax as pi


def run(quick):
    mdp = pi.models.garnet(8, actions=2, gamma=0.9)
    policy = np.full((8, 2), 0.5)
    v, q = jax.device_get(pi.evaluate_policy(mdp, policy))
    critics = {"good critic": v + np.random.default_rng(0).normal(0, 0.05, 8), "poor critic": v / 2}
    keys = jax.random.split(jax.random.key(0), 2 if quick else 8)

    def measure(critic, estimator):
        """Bias and variance, each [seeds, states, actions]."""
        sizes = {"num_rollouts": 1000, "num_steps": 80}
        found = [pi.estimator_error(mdp, policy, critic, estimator, key, **sizes) for key in keys]
        return np.array([x.bias for x in found]), np.array([x.variance for x in found])

    figure, panels = pi.plots.figure(2, 3, (3.5, 2.7))
    families = {
        "n": (pi.NStep, [1, 80] if quick else [1, 2, 4, 8, 16, 32, 80]),
        "λ": (pi.Lambda, [0, 1] if quick else [0, 0.3, 0.6, 0.8, 0.9, 0.95, 1]),
    }
    numbers = []
    for row, (name, (family, settings)) in zip(panels, families.items(), strict=True):
        for label, critic in critics.items():
            errors = np.array([measure(critic, family(setting)) for setting in settings])
            bias, variance = np.sqrt((errors[:, 0] ** 2).mean((2, 3))), errors[:, 1].mean((2, 3))
            for axes, what, samples in ((row[0], "RMS bias", bias), (row[1], "variance", variance)):
                axes.set(title=f"{what} over {name}", xlabel=f"{name}, from TD to MC", ylabel=what)
                numbers.append(curve(axes, settings, samples, label, marker="."))
                if name == "n":
                    pi.plots.log_axis(axes.xaxis)
    panels[0, 0].legend()

    def variance_of_z(moments, baseline):
        # Z(s, a) is (G - b) / π with probability π, and otherwise 0.
        mean = q + moments[0] - baseline
        return ((moments[1] + mean**2) / policy - mean**2).mean((1, 2))

    constants = np.linspace(0, 2 * v.mean(), 21)
    for axes, estimator in zip(panels[:, 2], (pi.TD(), pi.MonteCarlo()), strict=True):
        moments = measure(critics["good critic"], estimator)
        title = f"variance of Z, {type(estimator).__name__}"
        axes.set(title=title, xlabel="constant baseline (0 is none)", ylabel="variance")
        pi.plots.log_axis(axes.yaxis)
        samples = np.array([variance_of_z(moments, b) for b in constants])
        numbers.append(curve(axes, constants, samples, "constant", color=pi.plots.COLORS[2]))
        samples = np.tile(variance_of_z(moments, critics["good critic"][:, None]), (21, 1))
        numbers.append(curve(axes, constants, samples, "critic", color=pi.plots.COLORS[3]))
    panels[0, 2].legend(title="baseline")
    numbers = pd.concat(numbers)
    return Report(figure, numbers, numbers.groupby(["panel", "curve"]).nth([0, -1]))


if __name__ == "__main__":
    publish(run, *options())
