"""The sampled learner against exact answers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from probes import KEY

import pi_jax as pi

ESTIMATORS = [pi.TD(), pi.NStep(3), pi.Lambda(0.7), pi.MonteCarlo()]


def episodic_model():
    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(4), (4, 2)), rng.normal(size=(4, 2, 4))
    mdp = pi.MDP.from_dense(transitions, rewards, 0.9, terminal=[0, 0, 0, 1], reward_std=0.3)
    return mdp, rng.dirichlet(np.full(2, 5), 4)


@pytest.mark.parametrize(
    ("estimator", "knows_v"), [*((x, True) for x in ESTIMATORS), (pi.MonteCarlo(), False)], ids=str
)
def test_z_is_unbiased_for_q_less_the_baseline(estimator, knows_v):
    (mdp, policy), count = episodic_model(), 40_000
    v, q = pi.evaluate_policy(mdp, policy)
    critic = v if knows_v else v + 10

    def step(states, key):
        keys = jax.random.split(key, count + 1)
        actions = pi.Categorical.from_probs(jax.numpy.asarray(policy)[states]).sample(keys[0])
        successors, rewards, terminated = jax.vmap(mdp.sample)(keys[1:], states, actions)
        return successors, (actions, rewards, critic[successors], terminated)

    keys = jax.random.split(KEY, 60)
    actions, rewards, values, ended = jax.lax.scan(step, np.zeros(count, np.int32), keys)[1]
    returns = estimator(rewards, values, terminated=ended, truncated=0 * ended, gamma=0.9)[0]
    z = np.asarray(pi.z_estimates(returns, 0.5, actions[0], np.tile(policy[0], (count, 1))))
    assert (np.abs(z.mean(0) - (q[0] - 0.5)) < 4 * z.std(0) / count**0.5).all()


def test_estimator_error_finds_the_bias_of_a_shifted_critic():
    mdp, policy = episodic_model()
    critic = pi.evaluate_policy(mdp, policy).v + 2
    td, mc = (pi.estimator_error(mdp, policy, critic, x, KEY) for x in (pi.TD(), pi.MonteCarlo()))
    expected = 0.9 * 2 * (1 - mdp.probs[:3, :, 3])
    assert (np.abs(td.bias[:3] - expected) < 4 * td.standard_error[:3]).all()
    assert (np.abs(mc.bias[:3]) < 4 * mc.standard_error[:3]).all()
    assert np.isnan(td.bias[3]).all()


@pytest.mark.parametrize(
    ("preset", "network"),
    [
        (pi.ppo, pi.Table()),
        (pi.kl_policy_iteration, pi.Table()),
        (pi.kl_policy_iteration, pi.MLP()),
    ],
)
def test_both_presets_learn_the_three_lanes(preset, network):
    env = pi.envs.from_mdp(pi.models.three_lanes(), max_steps=10)
    config = preset(env, network=network, total_steps=60_000, exact_scores=True)
    state, metrics = pi.train(config, KEY)
    assert config.gamma == 1
    assert_allclose(metrics.exact_value + metrics.optimality_gap, 3.5, atol=1e-5)
    assert metrics.optimality_gap[0] > 0.3 > 0.03 > metrics.optimality_gap[-1]
    assert (pi.evaluate(config, state, KEY, num_episodes=4, greedy=True) == 3.5).all()
    assert pi.agent(config, state).value(0) == pytest.approx(3.5, abs=0.15)
