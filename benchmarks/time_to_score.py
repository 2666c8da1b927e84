"""How soon a preset reaches the score of rejax's own config: python benchmarks/time_to_score.py

Both sides train 16 seeds, and only training is timed. rejax's settings are those in its
repository. Ours is the preset, with the least of several budgets whose IQM is as good,
at the low end of its interval, on other seeds than those reported.
"""

import jax
from timing import print_table, seconds_of
from training import measure, rejax_python
from workloads import workload

import pi_jax as pi

SHARES_OF_THE_BUDGET = (0.25, 0.375, 0.5, 0.625, 0.75, 1)
CHOOSING, REPORTED = 10, 11  # keys


def own_config(env, shape, epochs, activation, **settings):
    described = workload(env, None, *shape, activation=activation, rejax=settings, is_scored=True)
    described["shape"]["num_epochs"] = epochs
    return described


DISCRETE = {"learning_rate": 7.5e-4, "gamma": 0.99, "ent_coef": 0.01}
PENDULUM = {"learning_rate": 1e-3, "gamma": 0.995, "ent_coef": 0.0, "max_grad_norm": 10}
NORMALIZED = {"normalize_observations": True}
REJAX = [
    own_config("CartPole-v1", (5, 100, 5, 16, 200), 5, "tanh", **DISCRETE),
    own_config("Acrobot-v1", (5, 100, 5, 16, 200), 5, "tanh", **DISCRETE, **NORMALIZED),
    own_config("Pendulum-v1", (100, 100, 10, 16, 75), 10, "swish", **PENDULUM, **NORMALIZED),
]


def soonest(env, target):
    def sweep(seed, **options):
        return pi.sweep(config, jax.random.key(seed), num_seeds=16, progress=False, **options)

    for share in SHARES_OF_THE_BUDGET:
        config = pi.ppo(env, total_steps=int(share * pi.ppo(env).total_steps))
        if sweep(CHOOSING).interval().low >= target:
            break
    seconds = min(seconds_of(lambda: sweep(REPORTED, eval_episodes=0)) for _ in range(2))
    return sweep(REPORTED).interval().value, config.total_steps, seconds


def main():
    rows = []
    for described in REJAX:
        peer = measure(rejax_python(), "rejax", described)
        score, seconds = pi.stats.iqm(peer["scores"]), peer["seconds"]
        ours, steps, our_seconds = soonest(described["env"], score)
        ratio = f"{seconds / our_seconds:.1f}" if ours >= score else "not reached"
        theirs = f"{score:.1f} in {seconds:.1f} s, {described['shape']['total_steps']:,} steps"
        rows.append(
            [described["env"], theirs, f"{ours:.1f} in {our_seconds:.2f} s, {steps:,} steps", ratio]
        )
    print_table(["environment", "rejax", "pi.ppo", "times sooner"], rows)


if __name__ == "__main__":
    main()
