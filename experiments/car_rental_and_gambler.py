"""Sutton & Barto, Figures 4.2 and 4.3."""

import jax
import numpy as np
import pandas as pd
from reporting import Report, options, publish

import pi_jax as pi


@jax.enable_x64(True)
def run(quick):
    figure, panels = pi.plots.figure(2, 4, (3.1, 2.6))
    *maps, values, stakes = panels.flat
    never_move = np.full(441, 5)
    rental = pi.policy_iteration(
        pi.models.car_rental(), initial_policy=never_move, keep_iterates=True
    )
    images = {f"policy {k}": moves - 5 for k, moves in enumerate(rental.iterates.policy)}
    for axes, (title, cells) in zip(maps, (images | {"values": rental.v}).items(), strict=True):
        colors = {"cmap": "PuOr", "vmin": -5, "vmax": 5} if title in images else {}
        image = axes.imshow(cells.reshape(21, 21), origin="lower", **colors)
        figure.colorbar(image, label="cars moved to site 2" if colors else "value")
        axes.set(title=f"Figure 4.2: {title}", xlabel="cars at site 2", ylabel="cars at site 1")
        axes.locator_params(integer=True)

    gambler, capital = (
        pi.value_iteration(pi.models.gambler(), keep_iterates=True),
        np.arange(1, 100),
    )
    for sweep in (1, 2, 3):
        values.plot(capital, gambler.iterates.v[sweep - 1, 1:-1], label=f"sweep {sweep}", lw=1)
    values.plot(capital, gambler.v[1:-1], "k", label="final")
    values.set(title="Figure 4.3: values", xlabel="capital", ylabel="chance of winning")
    values.legend()
    # Many stakes tie. The book shows the smallest, leaving out 0, which never ends.
    smallest = 1 + np.argmax(gambler.q[1:-1, 1:] > gambler.v[1:-1, None] - 1e-9, axis=1)
    stakes.bar(capital, smallest, width=1)
    stakes.set(title="Figure 4.3: policy", xlabel="capital", ylabel="stake")

    columns = {f"rental {k}": v for k, v in (images | {"values": rental.v}).items()}
    columns |= {"gambler values": gambler.v, "gambler stake": np.pad(smallest, 1)}
    numbers = pd.DataFrame({k: pd.Series(np.asarray(v)) for k, v in columns.items()})
    # The book prints only the first. The others are from an independent calculation.
    checks = [("improvements", rental.iterations - 1, 4), ("V(0, 0)", rental.v[0], 421.414)]
    checks += [("V(20, 20)", rental.v[-1], 636.99)]
    checks += [(f"V({s})", gambler.v[s], v) for s, v in ((25, 0.16), (50, 0.4), (75, 0.64))]
    headline = pd.DataFrame(checks, columns=["quantity", "ours", "published"])
    return Report(figure, numbers.reset_index(names="state"), headline.astype({"ours": float}))


if __name__ == "__main__":
    publish(run, *options())
