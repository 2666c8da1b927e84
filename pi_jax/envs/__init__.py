"""Environments: one small protocol, and adapters that bring other libraries' to it."""

from pi_jax.envs.base import Env, Transition
from pi_jax.envs.catalog import make, names
from pi_jax.envs.gymnasium_adapter import from_gymnasium
from pi_jax.envs.gymnax_adapter import from_gymnax
from pi_jax.envs.mdp_adapter import from_mdp
from pi_jax.envs.playground import from_playground
from pi_jax.envs.spaces import Box, Discrete, MultiDiscrete
from pi_jax.envs.suites import from_brax, from_jumanji, from_navix
from pi_jax.envs.wrappers import ActionRepeat, FrameStack, Randomize
from pi_jax.envs.wrapping import Wrapper

__all__ = [
    "ActionRepeat",
    "Box",
    "Discrete",
    "Env",
    "FrameStack",
    "MultiDiscrete",
    "Randomize",
    "Transition",
    "Wrapper",
    "from_brax",
    "from_gymnasium",
    "from_gymnax",
    "from_jumanji",
    "from_mdp",
    "from_navix",
    "from_playground",
    "make",
    "names",
]
