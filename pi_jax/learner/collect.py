"""Collect: follow the policy in parallel environments."""

from typing import Any

import jax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from pi_jax._base.part import Part
from pi_jax._fast import bits, loops
from pi_jax._fast.keys import split
from pi_jax._fast.restarts import Restarts
from pi_jax._fast.spreading import spread
from pi_jax.distributions import Distribution, drawn, randomness
from pi_jax.envs import Transition
from pi_jax.learner.actor_critic import ActorCritic
from pi_jax.learner.episodes import advance, allowed_actions, consult, restarted
from pi_jax.learner.own_metrics import reported
from pi_jax.learner.state import Episodes


class Rollout(Part):
    """Each field has the leading axes [steps, envs]."""

    stored_obs: Any  # as `Bits` where the environment's are binary
    memory: Any  # the network's, or None
    mask: Bool[Array, "steps envs actions"] | None
    policy: Distribution
    action: Array  # as drawn, before any clipping, so that its density is the policy's
    reward: Float[Array, "steps envs"]
    stored_next_obs: Any
    next_memory: Any
    next_mask: Bool[Array, "steps envs actions"] | None  # kept only for a Q-critic
    terminated: Bool[Array, "steps envs"]
    truncated: Bool[Array, "steps envs"]
    # The episode so far, this step included.
    total_reward: Float[Array, "steps envs"]
    discounted_reward: Float[Array, "steps envs"]
    length: Int[Array, "steps envs"]
    env_metrics: dict[str, Float[Array, "steps envs"]]  # they count where an episode ends

    @property
    def obs(self) -> Any:
        """As the environment gave it."""
        return bits.unpacked(self.stored_obs)

    @property
    def next_obs(self) -> Any:
        """The true successor, before any restart."""
        return bits.unpacked(self.stored_next_obs)

    @property
    def ends(self) -> Bool[Array, "steps envs"]:
        return self.terminated | self.truncated


def collect(
    agent: ActorCritic, episodes: Episodes, key: PRNGKeyArray, num_steps: int, gamma: Any
) -> tuple[Episodes, Rollout]:
    """Take `num_steps` in each of the `episodes`, and start a new one wherever one ends."""
    env, num_envs = agent.env, len(episodes.length)
    stored = bits.Bits.pack if env.is_sparse_binary() else lambda obs: obs

    def step(now: Episodes, chance: tuple[Array, Array, Restarts]) -> tuple[Episodes, Rollout]:
        noise, step_keys, restarts = chance
        policy, mask, memory = consult(agent, now)
        action = drawn(policy, noise)
        after, outcome = advance(agent, now, step_keys, agent.env_action(action), memory, gamma)
        record = Rollout(
            stored_obs=stored(now.obs),
            memory=now.memory,
            mask=mask,
            policy=policy,
            action=action,
            reward=outcome.reward,
            stored_next_obs=stored(after.obs),
            next_memory=after.memory,
            next_mask=allowed_actions(env, after) if agent.has_q_critic else None,
            terminated=outcome.terminated,
            truncated=outcome.truncated,
            total_reward=after.total_reward,
            discounted_reward=after.discounted_reward,
            length=after.length,
            env_metrics=jax.vmap(env_metrics)(outcome),
        )
        return restarted(agent, after, record.ends, restarts), record

    def env_metrics(outcome: Transition) -> dict[str, Array]:
        return reported(f"{type(env).__name__}.metrics", env.metrics(outcome))[1]

    noise_key, env_key = split(key, 2)
    noise = randomness(jax.eval_shape(consult, agent, episodes)[0], noise_key, num_steps)
    step_keys, restart_keys = split(env_key, 2, num_steps, num_envs)
    restarts = Restarts.prepare(env.restart, restart_keys, episodes.env_state)
    return loops.scan(step, spread(episodes), (noise, step_keys, restarts), num_envs)
