"""Return estimators on plain arrays.

Time is axis 0 and any further axes are batch axes. `next_values[t]` is V(s'_t), the value of
the true successor before any reset. `terminated` stops a sum, `truncated` and the rollout's end
stop it and bootstrap from `next_values`, and `terminated` wins when both flags are set.
"""

from pi_jax.returns.off_policy import VTrace, retrace, vtrace
from pi_jax.returns.on_policy import (
    gae,
    lambda_returns,
    mc_returns,
    n_step_returns,
    td_returns,
    z_estimates,
)
from pi_jax.returns.weights import finished_weights, whole_episode_weights

__all__ = [
    "VTrace",
    "finished_weights",
    "gae",
    "lambda_returns",
    "mc_returns",
    "n_step_returns",
    "retrace",
    "td_returns",
    "vtrace",
    "whole_episode_weights",
    "z_estimates",
]
