"""Actor-critic networks.

A network is a Flax module called as `network(obs, num_outputs)` on a batch of observations. It
returns the policy's outputs [batch, num_outputs] and the values [batch]. A recurrent one has a
method `initial_memory`, takes the memory as a third argument and returns it as a third result.
The submodule named "critic" is trained at the critic's learning rate.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from pi_jax.checks import check_choice, check_count
from pi_jax.parts import Part, static

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "relu": nn.relu,
    "swish": nn.swish,
    "gelu": nn.gelu,
    "elu": nn.elu,
}
# A small last layer starts the policy near uniform.
_HIDDEN_GAIN, _POLICY_GAIN, _VALUE_GAIN = math.sqrt(2), 0.01, 1.0
_NARROW = 4


class Index(Part):
    """An observation that is one of `size` categories. Only `Table` sees it in this form."""

    value: Int[Array, "*batch"]
    size: int = static()


def flatten_observations(obs: Any) -> Float[Array, "batch features"]:
    """Join every leaf of a batch of observations into one row per sample."""
    return jnp.concatenate([leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(obs)], axis=1)


@jax.custom_vjp
def _affine(inputs: Array, kernel: Array, bias: Array) -> Array:
    return _product(inputs, kernel) + bias[None]


def _product(left: Array, right: Array) -> Array:
    """A matrix product. A narrow one is spelt out, so that it fuses with its neighbours."""
    if len(right) > _NARROW:
        return left @ right
    return sum(left[:, i, None] * right[None, i] for i in range(len(right)))  # type: ignore[return-value]


def _affine_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array, Array]:
    inputs, kernel = saved
    if kernel.shape[0] > kernel.shape[1]:
        # XLA's CPU product is several times faster with the narrow side first.
        kernel_gradient = lax.optimization_barrier(gradient.T @ inputs).T
    else:
        kernel_gradient = inputs.T @ gradient
    # A product beats a sum. Ones made from the inputs are batched under vmap, saving a transpose.
    bias_gradient = (1 + 0 * inputs[:, 0]) @ gradient
    return _product(gradient, kernel.T), kernel_gradient, bias_gradient


_affine.defvjp(lambda x, kernel, bias: (_affine(x, kernel, bias), (x, kernel)), _affine_backward)


class _Dense(nn.Module):
    width: int
    gain: float = _HIDDEN_GAIN

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        shape = (inputs.shape[-1], self.width)
        kernel = self.param("kernel", nn.initializers.orthogonal(self.gain), shape)
        return _affine(inputs, kernel, self.param("bias", nn.initializers.zeros, (self.width,)))


class _Tower(nn.Module):
    hidden: Sequence[int]
    activation: str
    num_outputs: int
    gain: float

    @nn.compact
    def __call__(self, features: Array) -> Array:
        for layer, width in enumerate(self.hidden):
            features = _ACTIVATIONS[self.activation](
                _Dense(width, name=f"hidden_{layer}")(features)
            )
        return _Dense(self.num_outputs, self.gain, name="output")(features)


class _Layered(nn.Module):
    """What the networks with dense layers share."""

    def __post_init__(self) -> None:
        check_choice("activation", self.activation, _ACTIVATIONS)
        for name in ("hidden", "channels"):
            if hasattr(self, name):
                widths = getattr(self, name)
                widths = widths if isinstance(widths, list | tuple) else [widths]
                object.__setattr__(self, name, tuple(check_count(name, n) for n in widths))
        super().__post_init__()

    @nn.nowrap
    def _heads(self, actor: Array, critic: Array, num_outputs: int) -> tuple[Array, Array]:
        outputs = _Tower(self.hidden, self.activation, num_outputs, _POLICY_GAIN, name="actor")(
            actor
        )
        values = _Tower(self.hidden, self.activation, 1, _VALUE_GAIN, name="critic")(critic)
        return outputs, values[:, 0]


class MLP(_Layered):
    """Separate perceptrons for the actor and the critic, on the flattened observation."""

    hidden: Sequence[int] = (64, 64)
    activation: str = "tanh"

    @nn.compact
    def __call__(self, obs: Any, num_outputs: int) -> tuple[Array, Array]:
        features = flatten_observations(obs)
        return self._heads(features, features, num_outputs)


class CNN(_Layered):
    """Shared 3 × 3 convolutions on each image, then separate perceptrons.

    An image is [height, width] or [height, width, channels]. Other leaves of the observation
    join after the convolutions.
    """

    channels: Sequence[int] = (16,)
    hidden: Sequence[int] = (128,)
    activation: str = "relu"

    @nn.compact
    def __call__(self, obs: Any, num_outputs: int) -> tuple[Array, Array]:
        leaves = jax.tree.leaves(obs)
        if not any(leaf.ndim in (3, 4) for leaf in leaves):
            shapes = [leaf.shape[1:] for leaf in leaves]
            raise ValueError(
                f"CNN expected an image [height, width, channels], got shapes {shapes}"
            )
        features = flatten_observations(
            [self._convolve(x) if x.ndim in (3, 4) else x for x in leaves]
        )
        return self._heads(features, features, num_outputs)

    @nn.nowrap
    def _convolve(self, images: Array) -> Array:
        images = images.reshape(*images.shape[:3], -1)
        for width in self.channels:
            # As a product over patches: under vmap, a convolution becomes a slow grouped one.
            rows, columns = (max(size - 2, 1) for size in images.shape[1:3])
            shifts = [
                (i, j)
                for i in range(images.shape[1] - rows + 1)
                for j in range(images.shape[2] - columns + 1)
            ]
            patches = jnp.concatenate(
                [images[:, i : i + rows, j : j + columns] for i, j in shifts], -1
            )
            outputs = _Dense(width)(patches.reshape(-1, patches.shape[-1]))
            images = _ACTIVATIONS[self.activation](outputs).reshape(-1, rows, columns, width)
        return images


class _RecurrentTower(nn.Module):
    activation: str
    num_outputs: int
    gain: float

    @nn.compact
    def __call__(self, features: Array, memory: Array, ends: Array | None) -> tuple[Array, Array]:
        size = memory.shape[-1]
        features = _ACTIVATIONS[self.activation](_Dense(size, name="encoder")(features))
        # The gates of Cho et al. (2014), from two wide products instead of six narrow ones.
        inputs = _Dense(3 * size, 1.0, name="from_input")(features)
        kernel = self.param("from_memory", nn.initializers.orthogonal(), (size, 3 * size))

        def updated(memory: Array, inputs: Array) -> Array:
            new, old = jnp.split(inputs, 3, axis=1), jnp.split(memory @ kernel, 3, axis=1)
            reset, keep = nn.sigmoid(new[0] + old[0]), nn.sigmoid(new[1] + old[1])
            return keep * memory + (1 - keep) * jnp.tanh(new[2] + reset * old[2])

        def step(memory: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            memory = updated(memory, row[0])
            return jnp.where(row[1][:, None], 0, memory), memory

        if ends is None:
            memory = hidden = updated(memory, inputs)
        else:
            memory, hidden = lax.scan(step, memory, (inputs.reshape(*ends.shape, -1), ends))
        return _Dense(self.num_outputs, self.gain, name="output")(hidden.reshape(-1, size)), memory


class GRU(_Layered):
    """Separate recurrent networks for the actor and the critic, each with `size` units.

    Given `ends` [steps, envs], the batch is whole sequences, and only the gates run in a loop.
    """

    size: int = 32
    activation: str = "tanh"

    @property
    def takes_sequences(self) -> bool:
        return type(self).__call__ is GRU.__call__  # a subclass may know nothing of `ends`

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", check_count("size", self.size))
        super().__post_init__()

    @nn.nowrap
    def initial_memory(self) -> tuple[Array, Array]:
        return jnp.zeros(self.size), jnp.zeros(self.size)

    @nn.compact
    def __call__(
        self, obs: Any, num_outputs: int, memory: Any, ends: Array | None = None
    ) -> tuple[Array, Array, Any]:
        features = flatten_observations(obs)
        actor = _RecurrentTower(self.activation, num_outputs, _POLICY_GAIN, name="actor")
        critic = _RecurrentTower(self.activation, 1, _VALUE_GAIN, name="critic")
        outputs, actor_memory = actor(features, memory[0], ends)
        values, critic_memory = critic(features, memory[1], ends)
        return outputs, values[:, 0], (actor_memory, critic_memory)


class Table(nn.Module):
    """One row of outputs and one value for each state, all starting at 0."""

    takes_indices: ClassVar[bool] = True

    @nn.compact
    def __call__(self, obs: Any, num_outputs: int) -> tuple[Array, Array]:
        if not isinstance(obs, Index) or obs.value.ndim != 1:
            raise ValueError("Table expected an observation that is one index, as from_mdp gives")
        outputs = self.param("actor", nn.initializers.zeros, (obs.size, num_outputs))
        values = self.param("critic", nn.initializers.zeros, (obs.size,))
        return outputs[obs.value], values[obs.value]
