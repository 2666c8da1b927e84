"""The presets learn. benchmarks/scores.py holds them to the full targets."""

import jax
import pytest

import pi_jax as pi

pytestmark = [pytest.mark.optimized, pytest.mark.slow]


@pytest.mark.parametrize(
    ("preset", "env", "overrides", "target"),
    [
        (pi.ppo, "CartPole-v1", {}, 475),
        (pi.ppo, "Acrobot-v1", {}, -100),
        (pi.ppo, "Pendulum-v1", {"total_steps": 150_000}, -250),
        (pi.kl_policy_iteration, "CartPole-v1", {}, 475),
        (pi.a2c, "CartPole-v1", {}, 400),
        (pi.trpo, "CartPole-v1", {}, 475),
        (pi.pqn, "CartPole-v1", {}, 400),
        (pi.ppo, "MemoryChain-bsuite", {"network": pi.GRU(), "total_steps": 36_000}, 0.9),
    ],
)
def test_default_settings_reach_their_score(preset, env, overrides, target):
    results = pi.sweep(preset(env, **overrides), jax.random.key(7), num_seeds=4, progress=False)
    assert pi.stats.iqm(results.final_return[0]) >= target
