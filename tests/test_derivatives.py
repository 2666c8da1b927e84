"""Derivatives through the networks, the agent and whole runs, against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose
from probes import KEY, Lights, small
from test_naive_ppo import Drift

import pi_jax as pi

SMOOTH = {"objective": pi.KLPenalty(), "learning_rate": 0.03, "max_grad_norm": np.inf}


def central_differences(function, point, steps):
    return np.array(
        [(function(point + x) - function(point - x)) / (2 * x.sum()) for x in np.diag(steps)]
    )


def summary(state):
    """A number that depends on every weight."""
    return sum(jnp.sin(1 + 3 * leaf).sum() for leaf in jax.tree.leaves(state.params))


@pytest.mark.parametrize(
    "network", [pi.MLP((9, 9)), pi.CNN((2,), (3,), "tanh"), pi.GRU(3)], ids=["MLP", "CNN", "GRU"]
)
def test_the_agent_has_first_and_second_derivatives_in_both_modes(network):
    config = small(Lights(), network=network)
    state = pi.init(config, KEY)
    obs = jax.random.uniform(KEY, (5, 9))

    @jax.jit
    def output(scales):
        params = jax.tree.map(lambda x: x * scales[0], state.params)
        agent = pi.agent(config, state.replace(params=params))
        return agent.value(obs * scales[1]) + 50 * agent.distribution(obs * scales[1]).logits[0]

    point, steps = jnp.array([1.0, 0.5]), [0.005, 0.005]
    gradient = jax.jit(jax.grad(output))
    forward, hessian = jax.jit(lambda x: (jax.jacfwd(output)(x), jax.hessian(output)(x)))(point)
    assert_allclose(gradient(point), central_differences(output, point, steps), 1e-2, 2e-3)
    assert_allclose(forward, gradient(point), 1e-4, 1e-5)
    assert_allclose(hessian, central_differences(gradient, point, steps), 2e-2, 5e-3)


class OwnLambda(pi.Estimator):
    """As a user writes one, with no thought of `stop_gradient`."""

    lam: float = 0.7

    def __call__(self, rewards, next_values, *, terminated, truncated, gamma):
        ends = {"terminated": terminated, "truncated": truncated}
        return pi.lambda_returns(rewards, next_values, **ends, gamma=gamma, lam=self.lam)


@pytest.mark.parametrize(
    ("env", "overrides"),
    [
        (Drift(True), {"critic_target": OwnLambda()}),
        (pi.envs.make("three-lanes"), {"network": pi.Table(), "exact_scores": True}),
    ],
    ids=["MLP", "Table"],
)
def test_the_gradient_of_a_step_by_gamma_both_lambdas_and_the_rate(env, overrides):
    config = small(env, **SMOOTH, **overrides)
    state = pi.init(config, KEY)
    paths = ("gamma", "estimator.lam", "critic_target.lam", "learning_rate")

    @jax.jit
    def after_two_steps(values):
        varied = config.replace(**dict(zip(paths, values, strict=True)))
        last, metrics = jax.lax.scan(lambda x, _: pi.step(varied, x), state, length=2)
        return summary(last) + (metrics.optimality_gap[-1] if config.exact_scores else 0)

    point = jnp.array([0.9, 0.8, 0.6, 0.03])
    expected = central_differences(after_two_steps, point, [0.003, 0.003, 0.003, 0.0003])
    assert np.abs(expected).min() > 0.02
    assert_allclose(jax.jit(jax.grad(after_two_steps))(point), expected, 0.03, 0.003)


@pytest.mark.slow
def test_a_run_on_sparse_observations_has_a_jvp_and_a_hessian():
    config = small(Lights(), **SMOOTH, optimizer=pi.SGD(), total_steps=64, num_epochs=1)

    def trained(rate):
        return summary(pi.train(config.replace(learning_rate=rate), KEY)[0])

    value_and_slope = jax.jit(lambda rate: jnp.stack(jax.jvp(trained, (rate,), (1.0,))))
    expected = (value_and_slope(0.031) - value_and_slope(0.029)) / 0.002
    assert_allclose([value_and_slope(0.03)[1], jax.jit(jax.hessian(trained))(0.03)], expected, 0.02)


def test_a_gradient_sums_over_the_devices_that_share_the_weights():
    network, obs = pi.MLP((9,)), jax.random.normal(KEY, (4, 3))
    params = network.init(KEY, obs, 2)
    mesh = jax.sharding.Mesh(jax.devices()[:1], "rows")

    def loss(params, obs):
        return jnp.square(network.apply(params, obs, 2)[1]).sum()

    # The result is declared the same on every device, which JAX checks.
    specs = {"in_specs": (jax.P(), jax.P("rows")), "out_specs": jax.P()}
    shared = jax.jit(jax.shard_map(jax.grad(loss), mesh=mesh, **specs))
    assert "psum" in str(shared.trace(params, obs).jaxpr)
    check_grads(jax.jit(jax.checkpoint(lambda x: loss(params, x))), (obs,), 1)
    jax.tree.map(
        lambda a, b: assert_allclose(a, b, atol=1e-5),
        shared(params, obs),
        jax.grad(loss)(params, obs),
    )
