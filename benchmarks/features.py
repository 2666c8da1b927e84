"""What each feature costs, through the interfaces that users call: python benchmarks/features.py"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
from timing import best_seconds, print_table, seconds_of

import pi_jax as pi

KEY, SEEDS = jax.random.key(0), 8
BASE = {"num_envs": 16, "num_steps": 64, "num_epochs": 4, "num_minibatches": 4}
BASE |= {"network": pi.MLP(), "total_steps": 40_960}
VARIANTS = {
    "CartPole, λ and clip": ("CartPole-v1", {}),
    "n-step and KL penalty": (
        "CartPole-v1",
        {"estimator": pi.NStep(), "objective": pi.KLPenalty()},
    ),
    "MC and adaptive KL": (
        "CartPole-v1",
        {"estimator": pi.MonteCarlo(), "objective": pi.AdaptiveKL()},
    ),
    "TD and policy gradient": (
        "CartPole-v1",
        {"estimator": pi.TD(), "objective": pi.PolicyGradient()},
    ),
    "GRU": ("CartPole-v1", {"network": pi.GRU()}),
    "CNN on Breakout": ("Breakout-MinAtar", {"network": pi.CNN(), "total_steps": 4096}),
    "Table on a model": ("garnet", {"network": pi.Table()}),
    "the same, exact scores": ("garnet", {"network": pi.Table(), "exact_scores": True}),
}


def training_rows():
    for name, (env, overrides) in VARIANTS.items():
        config = pi.ppo(env, **BASE | overrides)

        def sweep(config=config):
            pi.sweep(config, KEY, num_seeds=SEEDS, eval_episodes=0, progress=False)

        one, many = best_seconds(pi.train, config, KEY, repeats=1), best_seconds(sweep, repeats=1)
        yield name, *(f"{config.total_steps / x:,.0f}" for x in (one, many / SEEDS))


def until_training(command):
    """Seconds until the first line of progress."""
    start = time.perf_counter()
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        next(line for line in process.stderr if b"steps/s" in line)
        seconds = time.perf_counter() - start
        process.communicate()
    return seconds, time.perf_counter() - start


def host_rows(folder):
    os.environ["XDG_CACHE_HOME"] = str(folder)  # so that the first run finds nothing compiled
    program = [sys.executable, "-m", "pi_jax"]
    for name in ("first", "repeated"):
        begun, ended = until_training([*program, "train", "CartPole-v1", "--out", folder / name])
        yield from {f"{name} train, until training": begun, f"{name} train, whole": ended}.items()
    for words in (
        ["train", "--help"],
        ["plot", "first"],
        ["eval", "first"],
        ["solve", "car-rental"],
    ):
        run = {"cwd": folder, "check": True, "capture_output": True}
        yield (
            " ".join(words),
            seconds_of(lambda w=words, r=run: subprocess.run([*program, *w], **r)),
        )
    yield "pi.load", best_seconds(lambda: pi.load(folder / "first").final_return)
    config, state = pi.load(folder / "first").select(0, 0)
    yield (
        "evaluate, 128 episodes",
        best_seconds(lambda: pi.evaluate(config, state, KEY, num_episodes=128)),
    )
    yield (
        "agent.act",
        best_seconds(pi.agent(config, state).act, KEY, jax.numpy.zeros(4), repeats=50),
    )


if __name__ == "__main__":
    print_table(["steps/s", "train, one seed", f"sweep, {SEEDS} seeds"], list(training_rows()))
    with tempfile.TemporaryDirectory() as scratch:
        print_table(["call", "seconds"], [[k, f"{v:.2g}"] for k, v in host_rows(Path(scratch))])
