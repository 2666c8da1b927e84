"""The quick mode of each experiment, checked against published values or closed forms."""

import importlib
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reporting import publish

pytestmark = pytest.mark.optimized


@pytest.fixture
def headline(tmp_path):
    def run(name):
        report = publish(importlib.import_module(name).run, True, tmp_path)
        assert sorted(path.name for path in tmp_path.iterdir()) == [f"{name}.csv", f"{name}.png"]
        return report.headline

    return run


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("three_lanes", 0),
        ("gridworlds", 0.051),
        ("car_rental_and_gambler", 5e-4),
        ("linear_methods", 0.051),
        pytest.param("random_walks", 0.02, marks=pytest.mark.slow),
        # The book prints -11.657 as -11.6.
        pytest.param("short_corridor", 0.1, marks=pytest.mark.slow),
    ],
)
def test_published_values(headline, name, tolerance):
    table = headline(name)
    assert_allclose(table.ours, table.published, rtol=0, atol=tolerance)


def test_generalized_iteration(headline):
    table = headline("generalized_iteration")
    assert (table.error <= 1e-8).all()
    assert table.iteration.is_monotonic_decreasing
    assert table.least_q_change.min() > -1e-10


@pytest.mark.slow
def test_bias_variance(headline):
    means = headline("bias_variance").groupby(["panel", "curve"])["mean"].agg(list)
    for family in "nλ":
        td, mc = means[f"RMS bias over {family}", "poor critic"]
        assert td > 1 > 0.05 > mc
        td, mc = means[f"variance over {family}", "good critic"]
        assert mc > 2 * td
    assert means["variance of Z, TD", "constant"][0] > 10 * means["variance of Z, TD", "critic"][0]


@pytest.mark.slow
def test_unfinished_episodes(headline):
    means = headline("unfinished_episodes").set_index("curve").groupby("curve")["mean"].first()
    # Of two steps, the first is kept with chance 0.19 and the second with 0.1.
    dropped = (0.1 + 2 * 0.09 + 0.1) / 0.29 - 10
    expected = {"drop": dropped, "finish": 0, "bootstrap, exact critic": 0}
    expected |= {"bootstrapped": 10, "taken as an ending": 1 / 0.55}
    assert_allclose(means[list(expected)], list(expected.values()), atol=0.35)


@pytest.mark.slow
def test_sampled_iteration(headline):
    gaps = headline("sampled_iteration").pivot_table("mean", ["panel", "x"], "curve")
    assert_allclose(gaps["η = 1, N = 2048"], gaps["exact KL step, η = 1"], atol=0.1)
    assert_allclose(gaps["exact policy iteration"], 0, atol=1e-4)


@pytest.mark.slow
def test_cliff_walk(headline):
    table = headline("cliff_walk").set_index("method")
    assert table.greedy["Q-learning"] == -13 > table.greedy["Expected SARSA"]
    assert_allclose(table.exploring, table["exploring, exact"], rtol=0.15)
    assert table.exploring["Expected SARSA"] > table.exploring["Q-learning"] + 20


@pytest.mark.slow
def test_estimator_eta(headline):
    frozen, learning = headline("estimator_eta").iqm
    assert frozen < 50 < 200 < learning


@pytest.mark.slow
def test_learners(headline):
    table = headline("learners")
    assert len(table) == 3 and (table["last"] < table["first"] / 5).all()


@pytest.mark.slow
def test_convergence_rates(headline):
    table = headline("convergence_rates").set_index("method")
    assert (table.gap <= table.bound).all()
    assert table.gap.drop("Policy gradient").abs().max() < 0.01 < table.gap["Policy gradient"]
    assert abs(table.gap["Policy iteration"]) < 1e-9


def test_the_last_episodes_of_a_run_are_averaged():
    metrics = SimpleNamespace(
        episodes=np.array([50, 80, 0, 60]), episode_return=np.array([9, 1, np.nan, 2])
    )
    assert importlib.import_module("mujoco_table").recent_return(metrics) == 1.6
