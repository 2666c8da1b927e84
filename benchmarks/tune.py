"""Find the presets' tuned values: python benchmarks/tune.py PRESET ENV [ENV ...]

A random search on a few seeds, then its best points again on more. The winner goes into
pi_jax/learner/tuned.toml. benchmarks/scores.py reports on other seeds than these.
"""

import argparse
import tomllib
from pathlib import Path

import jax
import numpy as np
import tomli_w
from search_spaces import SHAPES, ranges

import pi_jax as pi
from pi_jax.learner.presets import tuned_settings

TUNED = Path(pi.__file__).parent / "learner" / "tuned.toml"
SEARCH_KEY, FINAL_KEY = 1000, 1001


def draw(rng, preset, env):
    """One point among the traced fields."""
    point = {}
    for name, limits in ranges(preset, env).items():
        value = float(f"{np.exp(rng.uniform(*np.log(limits))):.2g}")
        if name == "gamma_gap":
            point["gamma"] = round(1 - value, 4)
        elif name == "lam_gap":
            slots = ["critic_target"] if preset == "pqn" else ["estimator", "critic_target"]
            point |= {f"{slot}.lam": round(1 - value, 3) for slot in slots}
        else:
            point[name] = value
    return point | ({"entropy_decay": 1.0} if "entropy_coef" in point else {})


def mean_scores(preset, env, candidates, key, num_seeds, share):
    """The mean, unlike the IQM, counts every failed seed against a point."""
    grid = [
        tuned_settings(point) | {"total_steps": point["total_steps"] // share}
        for point in candidates
    ]
    config, key = getattr(pi, preset)(env), jax.random.key(key)
    options = {"num_seeds": num_seeds, "eval_episodes": 32, "progress": False}
    return pi.sweep(config, key, grid=grid, **options).scores.mean(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("preset", choices=SHAPES)
    parser.add_argument("envs", nargs="+")
    parser.add_argument("--points", type=int, default=32, help="draws for each shape")
    parser.add_argument("--seeds", type=int, nargs=2, default=(3, 16), help="search, then final")
    parser.add_argument("--finalists", type=int, default=4)
    parser.add_argument("--share", type=int, default=1, help="train for 1/SHARE of the budget")
    arguments = parser.parse_args()
    preset, rng = arguments.preset, np.random.default_rng(0)
    for env in arguments.envs:
        draws = [draw(rng, preset, env) for _ in range(arguments.points)]
        candidates = [fixed | point for fixed in SHAPES[preset][env] for point in draws]
        stages = zip((SEARCH_KEY, FINAL_KEY), arguments.seeds, strict=True)
        for key, num_seeds in (stage for stage in stages if stage[1]):
            scores = mean_scores(preset, env, candidates, key, num_seeds, arguments.share)
            order = np.argsort(-scores, kind="stable")
            for index in order:
                values = (x for name, x in candidates[index].items() if name in draws[0])
                print(f"{preset} {env}, {num_seeds} seeds: {scores[index]:.1f}", *values)
            candidates = [candidates[index] for index in order[: arguments.finalists]]
        tuned = tomllib.loads(TUNED.read_text("utf-8"))
        tuned.setdefault(preset, {})[env] = candidates[0]
        heading = TUNED.read_text("utf-8").partition("\n")[0]
        TUNED.write_text(f"{heading}\n\n{tomli_w.dumps(tuned)}", "utf-8")


if __name__ == "__main__":
    main()
