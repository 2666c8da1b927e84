"""What the built-in updates share: epochs of minibatch gradient steps, and the critic's loss."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from pi_jax._base.trees import flatten_steps
from pi_jax._fast import loops
from pi_jax._fast.keys import permutations, split
from pi_jax._fast.packing import Rows, means
from pi_jax._fast.spreading import spread
from pi_jax.learner.actor_critic import ActorCritic
from pi_jax.learner.config import Config
from pi_jax.learner.early_stopping import until_kl
from pi_jax.learner.evaluate import Samples
from pi_jax.learner.optimizers import Optimizers
from pi_jax.learner.updates import Improvement

Loss = Callable[[Any, Samples, PRNGKeyArray], tuple[Array, dict[str, Array]]]


def descend(
    config: Config, loss: Loss, params: Any, state: Any, samples: Samples, key: PRNGKeyArray
) -> Improvement:
    """`num_epochs` shuffled passes over the samples, each in `num_minibatches` steps on `loss`.

    It gives the last parameters, the optimisers' last `state`, and the means of the loss's metrics.
    """
    optimizers = Optimizers.of(config)

    def gradient_step(params: Any, state: Any, minibatch: Any) -> Any:
        indices, key = minibatch
        gradients, metrics = jax.grad(loss, has_aux=True)(params, rows.take(spread(indices)), key)
        change, state, norm = optimizers.update(gradients, state, params)
        return change, state, metrics | {"grad_norm": norm}

    # A minibatch holds single steps or, for a recurrent network, whole sequences.
    needed = samples if config.is_extended_with("loss") else samples.without_outcomes()
    rows = Rows(needed, axis=1) if config.is_recurrent else Rows(flatten_steps(needed))
    count = config.num_epochs * config.num_minibatches
    order = permutations(key, config.num_epochs, len(rows)).reshape(count, -1)
    start, minibatches = (
        (params, optimizers.with_their_rates(state, params)),
        (order, split(key, count)),
    )
    if config.target_kl is None:
        params, state, metrics = loops.adding_changes(gradient_step, *start, minibatches)
        metrics = means(metrics)
    else:
        params, state, metrics = until_kl(config.target_kl, gradient_step, *start, minibatches)
    return params, state, metrics | {"step_size": config.learning_rate}


def fit_critic(
    config: Config,
    agent_of: Callable[[Any], ActorCritic],
    params: Any,
    state: Any,
    samples: Samples,
    key: PRNGKeyArray,
) -> Improvement:
    """`descend` on the critic's loss and the extensions' losses of `agent_of(params)`."""

    def loss(params: Any, batch: Samples, key: PRNGKeyArray) -> tuple[Array, dict[str, Array]]:
        agent, (dropout_key, extension_key) = agent_of(params), split(key, 2)
        prediction = batch.predictions(agent, dropout_key)
        policy: Any = prediction.policy
        values = policy.q_of(batch.action) if agent.has_q_critic else prediction.value
        error = batch.mean(critic_loss(values, batch, config.value_clip))
        added, extra = config.update.extension_loss(config, agent, batch, prediction, extension_key)
        return config.value_coef * error + added, {"critic_loss": error} | extra

    return descend(config, loss, params, state, samples, key)


def critic_loss(values: Array, batch: Samples, clip: Any) -> Array:
    """Half the squared error. With a `clip`, moving further than that gains nothing more."""
    errors = (values - batch.target) ** 2
    if clip is not None:
        held = batch.value + jnp.clip(values - batch.value, -clip, clip)
        is_held = (jnp.abs(values - batch.value) > clip) & ((held - batch.target) ** 2 > errors)
        errors = jnp.where(is_held, (held - batch.target) ** 2, errors)
    return 0.5 * errors
