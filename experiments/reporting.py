"""What every experiment returns, and the command line that they share."""

import argparse
import inspect
import time
from pathlib import Path
from typing import NamedTuple

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

import pi_jax as pi

GALLERY = Path(__file__).parents[1] / "docs" / "gallery"


class Report(NamedTuple):
    figure: Figure
    numbers: pd.DataFrame  # all that the figure shows
    headline: pd.DataFrame  # to print; with a column "published" where there is one


def options():
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true", help="fewer seeds and settings")
    parser.add_argument("--out", type=Path, help="by default docs/gallery, or runs/quick")
    arguments = parser.parse_args()
    return arguments.quick, arguments.out or (Path("runs/quick") if arguments.quick else GALLERY)


def publish(run, quick, out):
    """Run an experiment, and write its figure and numbers under the name of its file."""
    name, start = Path(inspect.getfile(inspect.unwrap(run))).stem, time.perf_counter()
    with matplotlib.rc_context(pi.plots.STYLE):
        report = run(quick)
    out.mkdir(parents=True, exist_ok=True)
    pi.plots.save(report.figure, out / f"{name}.png")
    report.numbers.to_csv(out / f"{name}.csv", index=False, float_format="%.5g")
    print(f"\n{name}: {time.perf_counter() - start:.0f} s, written to {out}")
    print(report.headline.to_string(index=False, float_format="{:.4g}".format), flush=True)
    return report


def curve(axes, x, samples, label, **line):
    """Draw the mean of `samples` [x, seeds] with its 95% band, and return those numbers."""
    pi.plots.band(axes, x, samples, label=label, **line)
    mean, low, high = pi.stats.interval(samples, "mean", resamples=1000)
    names = {"panel": axes.get_title(), "curve": label}
    return pd.DataFrame(names | {"x": x, "mean": mean, "low": low, "high": high})
