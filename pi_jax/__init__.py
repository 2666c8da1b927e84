"""Policy iteration in JAX: exact, and from samples.

Names load on first use, so importing the package starts no backend and loads no dependency.
"""

import importlib
from typing import TYPE_CHECKING, Any

_MODULES = {"envs": "envs", "models": "tabular.models", "plots": "plots", "stats": "stats"}
_NAMES = {
    "agents": "Agent agent",
    "config": "Config",
    "distributions": "Categorical Gaussian",
    "estimators": "TD Estimator Lambda MonteCarlo NStep",
    "evaluation": "evaluate",
    "exact": "EstimatorError ExactScores estimator_error exact_scores",
    "export": "export_policy",
    "networks": "CNN GRU MLP Table",
    "objectives": "AdaptiveKL Clip KLPenalty Objective PolicyGradient",
    "optimizers": "SGD Adam",
    "parts": "Part static",
    "presets": "kl_policy_iteration ppo",
    "returns": (
        "finished_weights gae lambda_returns mc_returns n_step_returns retrace "
        "td_returns vtrace whole_episode_weights z_estimates"
    ),
    "state": "Metrics State",
    "sweeps.loading": "load",
    "sweeps.progress": "Progress TensorBoard",
    "sweeps.results": "Results",
    "sweeps.run": "sweep",
    "tabular.evaluation": "evaluate_policy evaluate_policy_iteratively",
    "tabular.fastest": "solve",
    "tabular.mdp": "MDP",
    "tabular.operators": "backup greedy kl_step",
    "tabular.solvers": (
        "Solution backward_induction generalized_policy_iteration policy_iteration value_iteration"
    ),
    "training": "init step train",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = sorted([*_MODULES, *_HOMES])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value = importlib.import_module(f"pi_jax.{_MODULES[name]}")
    elif name in _HOMES:
        value = getattr(importlib.import_module(f"pi_jax.{_HOMES[name]}"), name)
    else:
        raise AttributeError(f"module 'pi_jax' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__


if TYPE_CHECKING:
    from pi_jax import envs, plots, stats
    from pi_jax.agents import Agent, agent
    from pi_jax.config import Config
    from pi_jax.distributions import Categorical, Gaussian
    from pi_jax.estimators import TD, Estimator, Lambda, MonteCarlo, NStep
    from pi_jax.evaluation import evaluate
    from pi_jax.exact import EstimatorError, ExactScores, estimator_error, exact_scores
    from pi_jax.export import export_policy
    from pi_jax.networks import CNN, GRU, MLP, Table
    from pi_jax.objectives import AdaptiveKL, Clip, KLPenalty, Objective, PolicyGradient
    from pi_jax.optimizers import SGD, Adam
    from pi_jax.parts import Part, static
    from pi_jax.presets import kl_policy_iteration, ppo
    from pi_jax.returns import (
        finished_weights,
        gae,
        lambda_returns,
        mc_returns,
        n_step_returns,
        retrace,
        td_returns,
        vtrace,
        whole_episode_weights,
        z_estimates,
    )
    from pi_jax.state import Metrics, State
    from pi_jax.sweeps.loading import load
    from pi_jax.sweeps.progress import Progress, TensorBoard
    from pi_jax.sweeps.results import Results
    from pi_jax.sweeps.run import sweep
    from pi_jax.tabular import models
    from pi_jax.tabular.evaluation import evaluate_policy, evaluate_policy_iteratively
    from pi_jax.tabular.fastest import solve
    from pi_jax.tabular.mdp import MDP
    from pi_jax.tabular.operators import backup, greedy, kl_step
    from pi_jax.tabular.solvers import (
        Solution,
        backward_induction,
        generalized_policy_iteration,
        policy_iteration,
        value_iteration,
    )
    from pi_jax.training import init, step, train
