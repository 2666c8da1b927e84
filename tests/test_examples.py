"""Each example, in its quick mode, does what it claims."""

import re
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.optimized
EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(EXAMPLES / f"{name}.py")["main"](quick=True)


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_an_example_is_short_and_uses_only_public_names(path):
    text = path.read_text("utf-8")
    assert len(text.splitlines()) < 60
    assert re.findall(r".*pi_jax.*", text) == ["import pi_jax as pi"]
    assert not re.search(r"\._[a-z]", text)


@pytest.mark.slow
def test_random_network_distillation():
    plain, curious = run("random_network_distillation")
    assert plain.max() < 0.5 < curious.min()


@pytest.mark.slow
def test_auxiliary_loss():
    (untrained, trained), returns = run("auxiliary_loss")
    assert trained < 0.05 < 0.95 < untrained
    assert returns[1].mean() > 400


@pytest.mark.slow
def test_meta_gradient():
    (fixed, tuned), lambdas = run("meta_gradient")
    assert lambdas[1].mean() > 0.6
    assert tuned.mean() > fixed.mean() + 0.1


@pytest.mark.slow
def test_evolved_objective():
    before, after = run("evolved_objective")
    assert after > 1.1 * before


@pytest.mark.slow
def test_population_based_training():
    outcomes = run("population_based_training")
    assert outcomes["PBT"][0] > 1.5 * outcomes["independent"][0]
    assert outcomes["PBT"][1] > 1e-4  # above every rate that it began with


@pytest.mark.slow
def test_fine_tuning():
    unchanged, tuned, scratch = run("fine_tuning")
    assert tuned > max(unchanged, scratch + 300)
