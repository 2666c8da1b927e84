"""How soon a preset reaches the score of Brax's own PPO: python benchmarks/brax_training.py

Brax trains one seed for 2M steps with the settings of its training notebook. Its time is that
until its best evaluation. We train two seeds at once, with the least of several budgets that
scores as well on two others. Compiling and evaluating are left out on both sides.
"""

import json
import subprocess
import sys

import jax
import numpy as np
from timing import print_table

TASKS, BACKEND = ["inverted_pendulum", "inverted_double_pendulum"], "positional"
BUDGETS, CHOOSING, REPORTED = (65_536, 131_072, 262_144, 524_288), 10, 11
NOTEBOOK = {
    **{"num_envs": 2048, "unroll_length": 5, "batch_size": 1024, "num_minibatches": 32},
    **{"num_updates_per_batch": 4, "discounting": 0.97, "learning_rate": 3e-4},
    **{"entropy_cost": 0.01, "reward_scaling": 10, "normalize_observations": True},
}
STEPS_PER_ITERATION, ITERATIONS = 5 * 1024 * 32, 12


def theirs(task):
    from brax import envs
    from brax.training.agents.ppo.train import train

    # Brax 0.14 still calls this, which JAX has removed.
    jax.device_put_replicated = lambda tree, devices: jax.pmap(lambda _: tree)(np.zeros(1))
    reports = []
    train(
        envs.get_environment(task, backend=BACKEND),
        **{"num_timesteps": STEPS_PER_ITERATION * ITERATIONS, "num_evals": ITERATIONS + 1},
        **{"episode_length": 1000, "progress_fn": lambda _, metrics: reports.append(metrics)},
        **NOTEBOOK,
    )
    scores = [float(x["eval/episode_reward"]) for x in reports]
    steps = STEPS_PER_ITERATION * int(np.argmax(scores))
    return max(scores), steps, steps / float(np.median([x["training/sps"] for x in reports[1:]]))


def ours(task, target):
    import pi_jax as pi

    def trained(seed):
        reports = []
        results = pi.sweep(config, jax.random.key(seed), num_seeds=2, progress=reports.append)
        return results.final_return.mean(), budget, 2 * budget / reports[-1].steps_per_second

    for budget in BUDGETS:
        config = pi.ppo(f"brax/{task}", total_steps=budget, **{"env.backend": BACKEND})
        if trained(CHOOSING)[0] >= target:
            break
    return trained(REPORTED)


def main():
    rows = []
    for task in TASKS:
        peer = json.loads(
            subprocess.check_output([sys.executable, __file__, task]).splitlines()[-1]
        )
        own = ours(task, peer[0])
        cells = (f"{score:,.0f} in {s:.1f} s, {steps:,} steps" for score, steps, s in (peer, own))
        rows.append(
            [task, *cells, f"{peer[2] / own[2]:.1f}" if own[0] >= peer[0] else "not reached"]
        )
        print(*rows[-1], sep="  ", file=sys.stderr)
    print_table(["task", "brax.training", "pi.ppo", "times sooner"], rows)


if __name__ == "__main__":
    print(json.dumps(theirs(sys.argv[1]))) if sys.argv[1:] else main()
