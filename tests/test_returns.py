import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax
from hypothesis import given, strategies as st
from numpy.testing import assert_allclose

import pi_jax as pi

ESTIMATORS = {
    "td": pi.td_returns,
    "mc": pi.mc_returns,
    "n-step": partial(pi.n_step_returns, n=3),
    "traced n": lambda *args, **kwargs: pi.n_step_returns(*args, n=jnp.int32(3), **kwargs),
    "lambda": partial(pi.lambda_returns, lam=0.7),
}
each_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)
unit = st.sampled_from([0.0, 0.3, 0.9, 1.0])
close = partial(assert_allclose, rtol=1e-5, atol=1e-5)


@st.composite
def rollouts(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    length, rate = draw(st.sampled_from([1, 2, 11, 40])), draw(st.sampled_from([0, 0.1, 0.5]))
    terminated, truncated = rng.random((2, length)) < rate
    ends = {"terminated": terminated, "truncated": truncated, "gamma": draw(unit)}
    return *rng.normal(size=(3, length)), 2 * rng.random(length), ends


def ends_of(terminated, truncated=None, gamma=0.5):
    truncated = [0] * len(terminated) if truncated is None else truncated
    return {"terminated": np.array(terminated), "truncated": np.array(truncated), "gamma": gamma}


def naive_n_step(rewards, next_values, n, terminated, truncated, gamma):
    returns = np.zeros(len(rewards))
    for start in range(len(rewards)):
        for k, t in enumerate(range(start, len(rewards))):
            returns[start] += gamma**k * rewards[t]
            if terminated[t] or truncated[t] or k == n - 1 or t == len(rewards) - 1:
                returns[start] += 0 if terminated[t] else gamma ** (k + 1) * next_values[t]
                break
    return returns


@given(rollouts(), st.sampled_from([1, 2, 3, 11, 17, 50]))
def test_td_mc_and_n_step_match_a_naive_loop(rollout, n):
    rewards, _, next_values, _, ends = rollout
    naive = partial(naive_n_step, rewards, next_values, **ends)
    close(pi.td_returns(rewards, next_values, **ends), naive(1))
    close(pi.mc_returns(rewards, next_values, **ends), naive(np.inf))
    for given_n in (n, jnp.int32(n)):
        close(pi.n_step_returns(rewards, next_values, n=given_n, **ends), naive(n))


@given(rollouts(), unit)
def test_lambda_returns_are_the_weighted_mean_of_n_step_returns(rollout, lam):
    rewards, values, next_values, _, ends = rollout
    naive, length = partial(naive_n_step, rewards, next_values, **ends), len(rewards)
    expected = sum((1 - lam) * lam ** (n - 1) * naive(n) for n in range(1, length))
    expected += lam ** (length - 1) * naive(length)
    close(pi.lambda_returns(rewards, next_values, lam=lam, **ends), expected)
    close(pi.gae(rewards, values, next_values, lam=lam, **ends), expected - values)


@given(rollouts(), unit)
def test_off_policy_returns_match_a_naive_loop(rollout, lam):
    rewards, values, next_values, ratios, ends = rollout
    gamma, clipped = ends["gamma"], np.minimum(ratios, 1)
    bootstraps = np.where(ends["terminated"], 0, next_values)
    vs, gs, advantages = np.zeros((3, len(rewards)))
    for t in reversed(range(len(rewards))):
        gs[t] = rewards[t] + gamma * bootstraps[t]
        vs[t] = values[t] + clipped[t] * (gs[t] - values[t])
        advantages[t] = clipped[t] * (gs[t] - values[t])
        if t + 1 < len(rewards) and not (ends["terminated"][t] or ends["truncated"][t]):
            vs[t] += gamma * lam * clipped[t] * (vs[t + 1] - values[t + 1])
            advantages[t] += gamma * lam * clipped[t] * (vs[t + 1] - values[t + 1])
            gs[t] += gamma * lam * clipped[t + 1] * (gs[t + 1] - values[t + 1])
    arrays = rewards, values, next_values, ratios
    close(pi.vtrace(*arrays, lam=lam, **ends), (vs, advantages))
    close(pi.retrace(*arrays, lam=lam, **ends), gs)


@given(rollouts(), unit)
def test_agreement_with_rlax(rollout, lam):
    rewards, values, next_values, ratios, ends = rollout
    ends["truncated"] = np.zeros_like(ends["truncated"])  # rlax has no time limits
    next_values = np.append(values[1:], next_values[-1])
    discounts = ends["gamma"] * ~ends["terminated"]
    theirs = rewards, discounts, next_values
    close(
        pi.lambda_returns(rewards, next_values, lam=lam, **ends), rlax.lambda_returns(*theirs, lam)
    )
    close(
        pi.n_step_returns(rewards, next_values, n=3, **ends),
        rlax.n_step_bootstrapped_returns(*theirs, 3),
    )
    ours = pi.vtrace(rewards, values, next_values, ratios, lam=lam, **ends)
    peer = rlax.vtrace_td_error_and_advantage(values, next_values, rewards, discounts, ratios, lam)
    close((ours.targets - values, ours.advantages), (peer.errors, peer.pg_advantage))
    traces = lam * np.minimum(1, ratios[1:])
    close(
        pi.retrace(rewards, values, next_values, ratios, lam=lam, **ends),
        rlax.general_off_policy_returns_from_q_and_v(
            values[1:], next_values, rewards, discounts, traces
        ),
    )


def test_the_lectures_rollout_of_sixteen_steps():
    rewards, steps = np.arange(1.0, 17), np.arange(1, 17)
    returns = pi.mc_returns(rewards, np.full(16, 7.0), **ends_of(np.isin(steps, (5, 11))))
    for i in steps:
        last = next(end for end in (5, 11, 16) if end >= i)
        plain_sum = sum(0.5 ** (j - i) * j for j in range(i, last + 1))
        close(returns[i - 1], plain_sum + (i > 11) * 0.5 ** (17 - i) * 7)


@pytest.mark.parametrize(
    ("rewards", "next_values", "flags", "expected"),
    [
        ([1, 1], [4, 10], ([0, 0], [0, 1]), [4, 6]),
        ([1, 1], [4, 10], ([0, 1], [0, 0]), [1.5, 1]),
        ([1, 1], [4, 10], ([0, 1], [0, 1]), [1.5, 1]),
        ([1, 2, 4], [0, 0, 0], ([0, 1, 0],), [2, 2, 4]),
        ([0, 0], [2, 8], ([0, 0],), [2, 4]),
        ([True, True], [0, 0], ([0, 1],), [1.5, 1]),
    ],
)
def test_monte_carlo_at_each_kind_of_end(rewards, next_values, flags, expected):
    close(pi.mc_returns(np.array(rewards), np.array(next_values), **ends_of(*flags)), expected)


@pytest.mark.parametrize(
    ("lam", "expected"), [(0, [2, 4, 7]), (0.5, [2.6875, 4.75, 7]), (1, [3.75, 5.5, 7])]
)
def test_lambda_by_hand(lam, expected):
    close(pi.lambda_returns([1, 2, 3], [2, 4, 8], lam=lam, **ends_of([0, 0, 0])), expected)


@each_estimator
def test_nothing_crosses_an_end(estimator):
    close(estimator([1, 2], [8, 6], **ends_of([0, 0], [1, 0])), [5, 5])
    returns = estimator([1, 1, np.nan, 1], [2, np.inf, 0, np.nan], **ends_of([0, 1, 1, 1]))
    assert np.isfinite(returns).tolist() == [True, True, False, True]


@each_estimator
def test_targets_carry_a_gradient_only_on_request(estimator):
    def loss(w, **options):
        return 0.5 * (estimator(jnp.ones(1), w[None], **ends_of([0]), **options)[0] - w) ** 2

    assert jax.grad(loss)(0.0) == -1
    assert jax.grad(loss)(0.0, stop_gradient=False) == -0.5


def test_gamma_lambda_and_n_can_be_batched_and_differentiated():
    rng = np.random.default_rng(0)
    rewards, next_values = rng.normal(size=(2, 9, 2, 3))
    ends = ends_of(*(rng.random((2, 9, 2, 3)) < 0.1))
    batch = jax.vmap(lambda n: pi.n_step_returns(rewards, next_values, n=n, **ends))(
        jnp.arange(1, 11)
    )
    column = {k: v[:, 1, 2] if np.ndim(v) else v for k, v in ends.items()}
    for n, returns in enumerate(batch, 1):
        close(returns[:, 1, 2], naive_n_step(rewards[:, 1, 2], next_values[:, 1, 2], n, **column))

    def first(gamma, lam):
        ends = ends_of([0, 0], gamma=gamma)
        return pi.lambda_returns([1, 2], [3, 4], lam=lam, stop_gradient=False, **ends)[0]

    # G = 1 + γ (3 (1 - λ) + λ (2 + 4 γ))
    close(jax.grad(first, (0, 1))(0.5, 0.5), (4.5, 0.5))


@pytest.mark.parametrize("n", [5, jnp.int32(5), 4096])
def test_float32_keeps_its_digits_on_large_returns(n):
    rewards = (1e4 + np.random.default_rng(0).normal(size=4096)).astype(np.float32)
    sums = np.append(np.cumsum(rewards[::-1], dtype=float)[::-1], np.zeros(4096))
    arrays, ends = (rewards, 0 * rewards), ends_of([0] * 4096, gamma=1.0)
    expected = sums[:4096] - sums[int(n) : 4096 + int(n)]
    assert_allclose(pi.n_step_returns(*arrays, n=n, **ends), expected, rtol=1e-5)
    assert_allclose(pi.mc_returns(*arrays, **ends), sums[:4096], rtol=1e-6)


def test_long_rollouts_are_cut_at_the_right_places():
    rng = np.random.default_rng(0)
    rewards, next_values = rng.normal(size=(2, 2503))
    ends = ends_of(*(rng.random((2, 2503)) < 0.01), gamma=0.99)
    expected = naive_n_step(rewards, next_values, np.inf, **ends)
    assert_allclose(pi.mc_returns(rewards, next_values, **ends), expected, atol=1e-4)


@pytest.mark.filterwarnings("error")
def test_a_long_rollout_has_the_derivatives_of_a_geometric_series():
    def first(rewards, gamma):
        ends = ends_of([0] * 3000) | {"gamma": gamma, "stop_gradient": False}
        return pi.mc_returns(rewards, 0 * rewards, **ends)[0]

    gammas, times = np.float32([0.5, 0.999]), np.arange(3000)
    slopes = jax.jit(jax.vmap(jax.grad(first, (0, 1)), (None, 0)))(jnp.ones(3000), gammas)
    powers = gammas.astype(float)[:, None] ** times
    assert_allclose(slopes[0], powers, atol=1e-7)
    assert_allclose(slopes[1], powers @ times / gammas, rtol=1e-4)
    assert {x.dtype.name for x in slopes} == {"float32"}


@each_estimator
def test_precision_follows_the_inputs(estimator, x64):
    for given_type, wanted in ((jnp.bfloat16, jnp.float32), (jnp.float64, jnp.float64)):
        ones = jnp.ones(4, given_type)
        assert estimator(ones, ones, **ends_of([0] * 4)).dtype == wanted


def test_z_is_the_advantage_over_the_probability_of_the_action_taken():
    z = pi.z_estimates([3.0, 1.0], [1.0, 2.0], [0, 1], [[0.5, 0.5, 0], [0.75, 0.25, 0]])
    close(z, [[4, 0, 0], [0, -4, 0]])


def test_the_remedies_for_unfinished_episodes_average_to_their_closed_forms():
    # One state, r = 1, ending with probability ½: Q = 2, and dropping gives 1.2.
    terminated = np.random.default_rng(0).random((40, 100_000)) < 0.5

    def pooled(weigh, steps):
        flags = {"terminated": terminated[:steps], "truncated": 0 * terminated[:steps]}
        returns = pi.mc_returns(1 + flags["truncated"], flags["truncated"], gamma=1, **flags)
        return np.average(returns, weights=weigh(**flags))

    assert pooled(pi.finished_weights, 2) == pytest.approx(1.2, abs=0.01)
    assert pooled(partial(pi.whole_episode_weights, num_steps=2), 40) == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize(
    "change",
    [{"next_values": np.ones((2, 1))}, {"n": 0}, {"n": 1.5}, {"gamma": 1.1}, {"gamma": np.nan}],
    ids=str,
)
def test_bad_arguments_are_named(change):
    good = {"rewards": np.ones(2), "next_values": np.ones(2), "n": 1} | ends_of([0, 0])
    with pytest.raises(ValueError, match=f"^{next(iter(change))} "):
        pi.n_step_returns(**good | change)


def test_the_estimators_load_nothing_heavy():
    program = """
import sys, pi_jax as pi
assert "jax" not in sys.modules
pi.gae([1.], [1.], [1.], terminated=[0], truncated=[0], gamma=1, lam=1)
pi.Clip(), pi.Categorical([0., 1.])
print(sorted({"gymnax", "flax", "optax", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize("length", [1024, 2100])
def test_a_large_rollout_gives_what_its_columns_give(length):
    rng = np.random.default_rng(0)
    arrays = [*rng.random((4, length, 256)), *(rng.random((2, length, 256)) < 0.01)]

    def both(rewards, values, next_values, ratios, terminated, truncated):
        ends = ends_of(terminated, truncated, gamma=0.99)
        off_policy = pi.vtrace(rewards, values, next_values, ratios, **ends)
        return np.array([pi.lambda_returns(rewards, next_values, lam=0.9, **ends), *off_policy])

    close(both(*arrays)[..., 7], both(*(x[:, 7] for x in arrays)))
