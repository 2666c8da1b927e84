"""A pendulum policy is fine-tuned to stronger gravity, sooner than a new one learns it."""

import sys

import jax

import pi_jax as pi


def main(quick=False):
    key, options = jax.random.key(0), {"num_seeds": 2 if quick else 16, "progress": False}
    config = pi.ppo("Pendulum-v1", total_steps=200_000, gamma=0.96)
    earth = pi.sweep(config, key, **options)

    gravities = {"env.g": [10.0, 14.0]}
    returns = pi.evaluate_grid(config, earth.states(), key, gravities, num_episodes=128)
    at_home, unchanged = pi.stats.iqm(returns.mean(-1))
    print(f"Trained at g = 10, the policies score {at_home:.0f} there and {unchanged:.0f} at 14.")

    # A quarter of the first budget, and new keys.
    heavy, key = config.replace(**{"env.g": 14.0}, total_steps=50_000), jax.random.key(1)
    tuned = pi.sweep(heavy, key, start=earth, **options).interval().value
    scratch = pi.sweep(heavy, key, **options).interval().value
    print(f"After 50,000 steps at 14: {tuned:.0f} fine-tuned, and {scratch:.0f} from scratch.")
    return unchanged, tuned, scratch


if __name__ == "__main__":
    main(quick="--quick" in sys.argv)
