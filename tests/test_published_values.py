"""Exact values as printed by Wei, by Sutton & Barto, and in other solvers' tests."""

import numpy as np
import published
import pytest
from numpy.testing import assert_allclose

import pi_jax as pi

pytestmark = pytest.mark.usefixtures("x64")


def uniform(mdp):
    return np.full(mdp.allowed.shape, 1 / mdp.num_actions)


def test_all_63_values_of_the_three_lanes():
    mdp = pi.models.three_lanes()
    first = [0] + [3, 3, 4] * 4  # up; R in H and M; G in L
    iterates = pi.policy_iteration(mdp, initial_policy=first, keep_iterates=True).iterates
    live = np.asarray(mdp.allowed & ~mdp.terminal[:, None])
    assert_allclose(np.asarray(iterates.q)[:, live], published.THREE_LANES)
    assert (np.asarray(iterates.q)[:, ~np.asarray(mdp.allowed)] == -np.inf).all()


def test_figures_3_2_and_3_5():
    mdp = pi.models.gridworld()
    assert_allclose(pi.evaluate_policy(mdp, uniform(mdp)).v, published.FIGURE_3_2, atol=0.05)
    assert_allclose(pi.solve(mdp).v, published.FIGURE_3_5, atol=0.05)


def test_figure_4_1():
    mdp = pi.models.corner_gridworld()
    for sweeps in (3, 10):
        v = pi.evaluate_policy_iteratively(mdp, uniform(mdp), sweeps=sweeps).v
        assert_allclose(v, published.FIGURE_4_1[sweeps], atol=0.051)
        greedy = pi.greedy(pi.backup(mdp, v))
        assert_allclose(pi.evaluate_policy(mdp, greedy).v, pi.solve(mdp).v)
    assert_allclose(pi.evaluate_policy(mdp, uniform(mdp)).v, published.FIGURE_4_1[np.inf])


def test_car_rental():
    never_move = np.full(441, 5)
    found = pi.policy_iteration(
        pi.models.car_rental(), initial_policy=never_move, keep_iterates=True
    )
    assert (np.diff(found.iterates.policy, axis=0) != 0).sum(1).tolist() == [318, 272, 79, 8]
    assert_allclose([found.v[0], found.v[-1]], [421.414, 636.990], atol=5e-4)


@pytest.mark.parametrize("solver", [pi.solve, pi.value_iteration, pi.policy_iteration])
def test_the_gambler_never_stakes_nothing(solver):
    found = solver(pi.models.gambler())
    assert_allclose(found.v[25:100:25], [0.16, 0.4, 0.64])
    assert (found.policy[1:100] > 0).all()


def test_random_walk():
    assert_allclose(pi.solve(pi.models.random_walk()).v[1:6], np.arange(1, 6) / 6)


@pytest.mark.parametrize("p", [0.05, 2 - 2**0.5, 0.95])
def test_short_corridor(p):
    v = pi.evaluate_policy(pi.models.short_corridor(), np.tile([1 - p, p], (4, 1))).v
    assert v[0] == pytest.approx((2 * p - 4) / (p * (1 - p)))


def test_forest():
    assert_allclose(pi.solve(pi.models.forest()).v, [26.244, 29.484, 33.484])


def test_putermans_example():
    transitions = [[[0.5, 0.5], [0, 1]], [[0, 1], [0, 0]]]
    mdp = pi.MDP.from_dense(transitions, [[5, 10], [-1, 0]], 0.95, allowed=[[1, 1], [1, 0]])
    assert_allclose(pi.solve(mdp).v, [-8.571429, -20], atol=1e-6)
