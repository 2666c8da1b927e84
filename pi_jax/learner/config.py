"""Everything that defines a training run, as one pytree."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from pi_jax import envs
from pi_jax._base.checks import (
    INT32_MAX,
    check_choice,
    check_count,
    check_fits_32_bits,
    check_switch,
    is_traced,
    surely_fits_32_bits,
)
from pi_jax._base.messages import unknown
from pi_jax._base.part import Part, static, with_values
from pi_jax.envs.mdp_adapter import MDPEnv
from pi_jax.learner.updates import OPTIONAL_FIELDS, Update
from pi_jax.parts.extensions import Extension, by_name, checked_extensions
from pi_jax.parts.heads import Head, head_for
from pi_jax.parts.networks import Table, has_memory
from pi_jax.parts.objectives import Objective
from pi_jax.parts.schedules import is_schedule, scheduled

MOST_SAMPLES = 2**30
_COUNTS = ("total_steps", "num_envs", "num_steps", "num_epochs", "num_minibatches")
_DECAYS = {
    "learning_rate": "lr_decay",
    "critic_learning_rate": "lr_decay",
    "entropy_coef": "entropy_decay",
}
_SWITCHES = ("normalize_observations", "normalize_rewards", "normalize_advantages", "exact_scores")


class Origin(NamedTuple):
    """How a config was built, so that a grid can build it again for another environment."""

    preset: str
    keywords: dict[str, Any]  # what the user gave the preset
    replaced: dict[str, Any]  # and what they changed afterwards

    def then(self, changes: dict[str, Any]) -> "Origin":
        """After more changes. A new value for a slot undoes the earlier settings inside it."""

        def kept(settings: dict[str, Any]) -> dict[str, Any]:
            inside = tuple(f"{path}." for path in changes)
            return {path: x for path, x in settings.items() if not path.startswith(inside)}

        return Origin(self.preset, kept(self.keywords), kept(self.replaced) | changes)


class Config(Part):
    """Everything that defines a run. Build one with a preset such as `pi.ppo`.

    A field that the update does not read is None. docs/training.md has the choices and the
    general values.

    Attributes:
        env: the environment.
        estimator, baseline: the actor's returns, and what is taken from them to give advantages.
        critic_target: the returns that the critic is fitted to.
        objective: what a gradient step maximises.
        network, head: the Flax module, and what turns its outputs into a policy.
        update, optimizer: the whole improvement step, and the optimiser inside it.
        extensions: your own additions to the learner.
        gamma: the discount.
        learning_rate, critic_learning_rate, lr_decay: the step sizes, and the share of them that is
            gone by the end of the run.
        entropy_coef, entropy_decay: the weight of the entropy bonus, and its decay.
        max_grad_norm: the norm to which each network's gradient is clipped.
        value_coef, value_clip: the weight of the critic's loss, and the limit on a value's move.
        target_kl: the KL at which an iteration's gradient steps stop.
        total_steps, num_envs, num_steps: the budget, and the shape of a rollout.
        num_epochs, num_minibatches: the passes over a rollout, and the gradient steps in each.
        unfinished: "bootstrap", "drop" or "finish", for an episode that outlasts the rollout.
        normalize_observations, normalize_rewards, normalize_advantages: whether to scale each.
        exact_scores: whether to score each iteration against a known model.
        precision: "float32", or "bfloat16" for the network's products.
    """

    env: envs.Env
    estimator: Callable[..., Any]
    critic_target: Callable[..., Any]
    baseline: str | float
    objective: Objective
    network: nn.Module = static()
    head: Head | None  # None follows the action space
    update: Update
    optimizer: Callable[..., Any]
    extensions: tuple[Extension, ...]

    gamma: float
    learning_rate: float
    critic_learning_rate: float | None  # None follows learning_rate
    lr_decay: float
    entropy_coef: float
    entropy_decay: float
    max_grad_norm: float
    value_coef: float
    value_clip: float | None
    target_kl: float | None

    total_steps: int = static()
    num_envs: int = static()
    num_steps: int = static()
    num_epochs: int = static()
    num_minibatches: int = static()
    unfinished: str = static()
    normalize_observations: bool = static()
    normalize_rewards: bool = static()
    normalize_advantages: bool = static()
    exact_scores: bool = static()
    precision: str = static()

    # Derived. It is stored because the time limit that it depends on is traced.
    rollout_length: int = static(init=False)

    def __post_init__(self) -> None:
        vars(self)["env"] = as_env(self.env)
        vars(self)["extensions"] = checked_extensions(self.extensions)
        self._check_update()
        self._check_slots()
        if getattr(self.network, "critic_only", None) == () and (names := self.env.privileged()):
            vars(self)["network"] = self.network.clone(critic_only=names)
        for name in self._read("gamma", "lr_decay", "entropy_decay"):
            self._require(name, 0, 1)
        for name in self._read("learning_rate", "entropy_coef", "value_coef"):
            self._require(name, 0)
        if self.critic_learning_rate is not None:
            self._require("critic_learning_rate", 0)
        self._require("max_grad_norm", positive=True, infinite=True)
        for name in ("value_clip", "target_kl"):
            if getattr(self, name) is not None:
                self._require(name, positive=True, infinite=True)
        for name in _COUNTS:
            vars(self)[name] = check_count(name, getattr(self, name))
        for name in self._read(*_SWITCHES):
            vars(self)[name] = check_switch(name, getattr(self, name))
        check_choice("unfinished", self.unfinished, ("bootstrap", "drop", "finish"))
        check_choice("precision", self.precision, ("float32", "bfloat16"))
        if self.precision != "float32" and isinstance(self.network, Table):
            raise ValueError("precision is that of a network's products, and a Table has none")
        if self.exact_scores and (self.is_recurrent or not isinstance(self.env, MDPEnv)):
            raise ValueError("exact_scores needs an env from from_mdp and a network with no memory")
        self._check_batch()
        if any(map(is_schedule, jax.tree.leaves(self.env, is_schedule))):
            raise ValueError("a parameter of env cannot follow a schedule")
        # The action space's bounds can be checked only here, before they are traced.
        space = self.env.action_space()
        (self.head or head_for(space)).num_outputs(space)
        if not all(map(surely_fits_32_bits, jax.tree.leaves(self))):  # paths are slow to build
            for path, leaf in jax.tree.leaves_with_path(self):
                check_fits_32_bits(jax.tree_util.keystr(path, simple=True, separator="."), leaf)

    def _read(self, *names: str) -> list[str]:
        return [name for name in names if name not in self.update.unread]

    def _check_update(self) -> None:
        if not isinstance(self.update, Update):
            raise ValueError(f"update must be a value like pi.Minibatches(), got {self.update!r}")
        for name in self.update.unread:
            check_choice(f"a name in {type(self.update).__name__}.unread", name, OPTIONAL_FIELDS)
        _refuse_unread(self.update, vars(self))
        if self.is_extended_with("loss") and not self.update.adds_extension_losses:
            raise ValueError(
                f"an extension has a loss, which the update {type(self.update).__name__} ignores; "
                "add its extension_loss to its own, and set adds_extension_losses = True"
            )

    def _check_slots(self) -> None:
        for name in self._read("estimator", "critic_target", "optimizer"):
            value = getattr(self, name)
            if isinstance(value, type) or not callable(value):
                example = "pi.Adam()" if name == "optimizer" else "pi.Lambda(0.95)"
                raise ValueError(
                    f"{name} must be a function or a value like {example}, got {value!r}"
                )
        if self._read("objective") and not isinstance(self.objective, Objective):
            raise ValueError(f"objective must be a value like pi.Clip(0.2), got {self.objective!r}")
        if not isinstance(self.network, nn.Module):
            raise ValueError(f"network must be a Flax module like pi.MLP(), got {self.network!r}")
        if not isinstance(self.head, Head | None):
            raise ValueError(f"head must be a value like pi.GaussianHead(), got {self.head!r}")
        self.update.check_config(self)
        if isinstance(self.baseline, str) and self.baseline not in ("critic", "none"):
            raise unknown("baseline", self.baseline, ("critic", "none", "a number"))
        if self._read("baseline") and not isinstance(self.baseline, str):
            self._require("baseline")

    def _check_batch(self) -> None:
        # A recurrent minibatch holds whole sequences.
        units = self.num_envs if self.is_recurrent else self.batch_size
        if units % self.num_minibatches:
            what = (
                "num_envs, as the network is recurrent"
                if self.is_recurrent
                else "num_envs × num_steps"
            )
            raise ValueError(
                f"num_minibatches = {self.num_minibatches} must divide {units} = {what}"
            )
        length = self.num_steps
        if self.unfinished == "finish":
            limit = self.env.time_limit()
            if limit is None or is_traced(limit):
                raise ValueError('unfinished="finish" needs an env with a fixed time limit')
            length += int(np.max(limit)) - 1
            length += -length % (
                self.num_minibatches // math.gcd(self.num_minibatches, self.num_envs)
            )
        if length * self.num_envs > MOST_SAMPLES:
            raise ValueError(f"num_envs × num_steps must be at most {MOST_SAMPLES}")
        if self.num_iterations > INT32_MAX:
            raise ValueError(f"total_steps must come to at most {INT32_MAX} iterations")
        vars(self)["rollout_length"] = int(length)

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def num_iterations(self) -> int:
        """As many whole iterations as fit in `total_steps`, and at least one."""
        return max(self.total_steps // self.batch_size, 1)

    @property
    def is_recurrent(self) -> bool:
        return has_memory(self.network)

    @property
    def actual_head(self) -> Head:
        return self.head or head_for(self.env.action_space())

    @property
    def named_extensions(self) -> dict[str, Extension]:
        return by_name(self.extensions)

    def is_extended_with(self, hook: str) -> bool:
        return any(extension.defines(hook) for extension in self.extensions)

    def progress(self, iteration: Any) -> Any:
        """The share of the run that is done when `iteration` begins."""
        return jnp.minimum(iteration / float(self.num_iterations), 1)

    def at(self, progress: Any) -> Self:
        """The config with the values of its schedules and decays at `progress`, as constants."""
        now = scheduled(self, progress)
        decayed = {
            name: value * (1 - getattr(now, decay) * progress)
            for name, decay in _DECAYS.items()
            if (value := getattr(self, name)) is not None
            and not is_schedule(value)
            and self._read(decay)
        }
        return with_values(now, **decayed, **dict.fromkeys(self._read(*_DECAYS.values()), 0.0))

    @property
    def origin(self) -> Origin | None:
        """It is no field, so it plays no part in equality, and JAX's transformations drop it."""
        return vars(self).get("_origin")

    def with_origin(self, origin: Origin) -> Self:
        return with_values(self, _origin=origin)

    def replace(self, **changes: Any) -> Self:
        """A copy with some `changes`, each to a field or a dotted path such as "objective.eta"."""
        update = changes.get("update", self.update)
        unread = update.unread if isinstance(update, Update) else ()
        _refuse_unread(update, changes)
        unset = {name: None for name in unread if name in OPTIONAL_FIELDS}
        config = super().replace(**with_built_env(self.env, changes) | unset)
        return config.with_origin(self.origin.then(changes)) if self.origin else config


def _refuse_unread(update: Any, settings: dict[str, Any]) -> None:
    for path, value in settings.items():
        is_unset = value is None or (isinstance(value, str) and value == "none")
        if path.partition(".")[0] in getattr(update, "unread", ()) and not is_unset:
            raise ValueError(
                f"the update {type(update).__name__} does not read {path}; leave it unset"
            )


def as_env(env: Any) -> envs.Env:
    if isinstance(env, str):
        env = envs.make(env)
    if not isinstance(env, envs.Env):
        raise ValueError(
            f"env must be a name or a value from pi.envs, got {type(env).__name__}; "
            "see pi.envs.from_gymnax, from_gymnasium and from_mdp"
        )
    return env


def with_built_env(env: Any, changes: dict[str, Any]) -> dict[str, Any]:
    """Fold "env" and every "env.…" path into one environment, rebuilt if need be."""
    others = {k: v for k, v in changes.items() if k != "env" and not k.startswith("env.")}
    params = {
        path.removeprefix("env.").removeprefix("params."): value
        for path, value in changes.items()
        if path.startswith("env.")
    }
    return others | {"env": envs.catalog.changed(as_env(changes.get("env", env)), params)}
