"""What each speed trick gives: python benchmarks/tricks.py cpu|h100 [WORD ...]

Each row switches one trick off, in a process of its own. "cpu" times a sweep and its start-up.
"h100" gives the estimate of accelerator.py, and needs what that needs. WORDs choose rows by name.
"""

import json
import os
import subprocess
import sys
from unittest import mock

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import h100
import jax
import jax.numpy as jnp
import optax
from contestants import our_config, over_seeds
from jax.flatten_util import ravel_pytree
from timing import print_table, seconds_of
from workloads import WORKLOADS

import pi_jax as pi
from pi_jax._base.trees import flatten_steps
from pi_jax._fast import callbacks, dense, keys, layer_norm, perceptrons, recurrent
from pi_jax.parts import layers
from pi_jax.returns import recurrence

REPEATS = 5
CASES = {  # a workload, its seeds, its iterations, and what differs from it
    "small": ("small", 16, 40, {}),
    "wide": ("wide", 2, 40, {}),
    "wide, one seed": ("wide", 1, 40, {}),
    "wide, 64 seeds": ("wide", 64, 25, {}),
    "continuous, one seed": ("continuous", 1, 40, {}),
    "256-wide, 64 seeds": ("256-wide", 64, 12, {}),
    "pixels": ("pixels", 2, 8, {}),
    "pixels, 64 seeds": ("pixels", 64, 12, {}),
    "CNN with layer norm": ("pixels", 2, 2, {"network": pi.CNN(hidden=(64,), layer_norm=True)}),
    "wide GRU": ("gru-wide", 2, 3, {}),
    "Freeway": ("freeway", 2, 8, {}),
    "Freeway, one seed": ("freeway", 1, 12, {}),
    "car-rental": ("acrobot", 4, 40, {"env": "car-rental"}),
    "Gymnasium": ("acrobot", 2, 60, {"env": "gymnasium/CartPole-v1"}),
    "Navix": ("acrobot", 2, 20, {"env": "navix/Navix-DoorKey-8x8-v0"}),
    "Table": ("acrobot", 8, 600, {"env": "slippery-grid", "network": pi.Table()}),
}


def sorted_shuffles(key, count, size):
    return jax.vmap(lambda key: jax.random.permutation(key, size))(jax.random.split(key, count))


def every_successor(value_of, following, values, is_cut):
    return value_of(flatten_steps(following)).reshape(values.shape)


def plain_scan(step, carry, inputs, num_rows):
    return jax.lax.scan(step, carry, inputs)


def plain_changes(step, params, state, inputs):
    def add(carry, row):
        change, state, outputs = step(*carry, row)
        return (optax.apply_updates(carry[0], change), state), outputs

    carry, outputs = jax.lax.scan(add, (params, state), inputs)
    return *carry, outputs


def own_means(arrays):
    return jax.tree.map(jnp.mean, arrays)


def plain_split(key, *shape):
    return jax.random.split(key, shape)


SPLITTERS = [f"learner.{name}.split" for name in ("collect", "episodes", "training")]
NO_BITS = {"envs.gymnax_adapter.GymnaxEnv.is_sparse_binary": lambda _: False}
BOTH = {
    "successors valued only where an episode is cut": {
        "_fast.successors._next_values": every_successor
    },
    "restarts drawn ahead": {"_fast.restarts._MOST_BYTES_DRAWN_AHEAD": 0},
    "the optimiser on one vector": {"parts.optimizers._flat": lambda rule: rule},
    "diagnostics as one array": {"learner.improve.means": own_means},
    "shuffles from a hash": {"learner.improve.permutations": sorted_shuffles},
}
# Each row has a case, and the plain stand-ins for names in pi_jax.
TRICKS = {
    "cpu": {name: ("small", plain) for name, plain in BOTH.items()}
    | {
        "the short tanh": (
            "small",
            {"parts.networks.ACTIVATIONS": layers.ACTIVATIONS | {"tanh": jnp.tanh}},
        ),
        "the dense layer's backward pass": (
            "wide",
            {"_fast.dense._cpu_affine": dense._cpu_forward},
        ),
        "layer normalisation by products": (
            "CNN with layer norm",
            {"_fast.layer_norm._on_a_cpu": layer_norm._plain},
        ),
        "a GRU's kernel gradient as one product": (
            "wide GRU",
            {"_fast.recurrent.along_time": recurrent.plain_along_time},
        ),
        "a GRU's gates on a copy of their inputs": (
            "wide GRU",
            {"_fast.recurrent._copied": lambda x: x},
        ),
        "narrow products spelt out": ("small", {"_fast.dense._NARROW_ON_A_CPU": 0}),
        "a copy before a large transposed product": (
            "wide",
            {"_fast.dense._LARGE_KERNEL": 2**31},
        ),
        "binary observations as bits, zeros skipped": ("pixels", NO_BITS),
        "an index as a lookup": ("car-rental", {"learner.actor_critic.as_sparse": lambda *_: None}),
        "restarts skipped while no episode ends": (
            "Freeway",
            {"_fast.restarts.unless_idle": lambda _, work, __: work()},
        ),
        "costly restarts drawn a few at a time": (
            "Navix",
            {"_fast.restarts._LEAST_COSTLY_BYTES": 2**62},
        ),
        "callbacks that write in place": (
            "Gymnasium",
            {"envs.gymnasium_adapter.call_back": callbacks.plain_call_back},
        ),
        "gradients joined apart from their sums": (
            "wide, one seed",
            {"learner.optimizers.as_vector": ravel_pytree},
        ),
        "keys and first weights from a hash": (
            "Table",
            dict.fromkeys(SPLITTERS, plain_split) | {"learner.training.light_key": keys.as_key},
        ),
        "compiler options": ("small", {"sweeps.hardware.compiler_options": lambda *_, **__: {}}),
    },
    "h100": {name: ("continuous, one seed", plain) for name, plain in BOTH.items()}
    | {
        "the rollout packed and unrolled": (
            "continuous, one seed",
            {"_fast.loops.scan": plain_scan},
        ),
        "the two perceptrons as one batch": (
            "wide, 64 seeds",
            {"parts.networks.perceptrons": perceptrons._apart},
        ),
        "the parameters in a few arrays": (
            "wide, 64 seeds",
            {"_fast.loops.adding_changes": plain_changes},
        ),
        "the first tanh stored as float16": (
            "wide, 64 seeds",
            {"_fast.perceptrons._kept_for_products": lambda x: x},
        ),
        "a minibatch in one gather": ("wide, one seed", {"_fast.packing._MOST_COLUMNS": 0}),
        "sums over few actions spelt out": ("wide, one seed", {"_fast.columns._FEW": 0}),
        "the optimiser's change stored once": (
            "256-wide, 64 seeds",
            {"parts.optimizers.computed_once": lambda x: x},
        ),
        "returns by doubling": (
            "wide, one seed",
            {"returns.on_policy.backward": recurrence._backward_by_loop},
        ),
        "an environment's scatters as selects": (
            "Freeway, one seed",
            {"_fast.scatters._MOST_ENTRIES": 0},
        ),
        "binary observations as bits": ("pixels, 64 seeds", NO_BITS),
    },
}


def measure(platform, case, trick):
    """Seconds for the case's training and for its start-up, with `trick` off."""
    for name, plain in TRICKS[platform].get(trick, (case, {}))[1].items():
        mock.patch(f"pi_jax.{name}", plain).start()
    name, seeds, iterations, changes = CASES[case]
    config = our_config(WORKLOADS[name])
    config = config.replace(total_steps=iterations * config.batch_size, **changes)
    if platform == "h100":
        program = over_seeds(lambda key: pi.train(config, key), seeds).program
        return sum(x.seconds for x in h100.kernels(h100.compiled_text(*program))), 1

    def sweep():
        pi.sweep(config, jax.random.key(0), num_seeds=seeds, eval_episodes=0, progress=False)

    first, best = seconds_of(sweep), min(seconds_of(sweep) for _ in range(REPEATS))
    return best, first - best


def in_a_new_process(*arguments):
    command = [sys.executable, __file__, "--measure", *arguments]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def main(platform, *words):
    baselines, rows = {}, []
    for trick, (case, _) in TRICKS[platform].items():
        if words and not any(word in trick for word in words):
            continue
        if case not in baselines:
            baselines[case] = in_a_new_process(platform, case, "")
        without = in_a_new_process(platform, case, trick)
        speed, start = (a / b for a, b in zip(without, baselines[case], strict=True))
        rows.append([trick, case, f"{speed - 1:+.0%}", f"{1 / start - 1:+.0%}"])
        print(*rows[-1], sep="  ", file=sys.stderr)
    columns = 4 if platform == "cpu" else 3
    print_table(["trick", "case", "speed", "start-up time"][:columns], [x[:columns] for x in rows])


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(*sys.argv[1:])
