"""Average reward beside mdpsolver, and functions beside mdpax: python benchmarks/large_models.py

All work in float64. Both peers stop at a span of ε, which puts the middle of their bounds within
ε / 2, so that is our tolerance. A peer's figure is that of its best settings. The sides alternate.
With the arguments `memory STATES`, it solves one large function and gives the peak memory.
"""

import json
import resource
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from mdpsolver_peer import EPSILON, mdpsolver_on


def scattered(states, actions=4, events=3):
    """Successors all over the states, as in a random model."""

    def outcome(state, action, event):
        mixed = (state * actions * events + action * events + event).astype(jnp.uint32)
        for factor in (0x7FEB352D, 0x846CA68B):
            mixed = (mixed ^ mixed >> 15) * np.uint32(factor)
        chance = 2 * (event + 1).astype(float) / (events * (events + 1))
        return (mixed % states).astype(jnp.int32), chance, (mixed >> 22).astype(float) / 1024

    return outcome, (states, actions, events), 0.99


def inventory(life, base=8, most_demand=15):
    """A product that spoils, whose oldest units sell first."""
    demands = np.arange(most_demand + 1)
    chances = jnp.asarray(
        np.exp(-((demands - 4) ** 2) / 8) / np.exp(-((demands - 4) ** 2) / 8).sum()
    )

    def outcome(state, order, demand):
        unmet, next_state = demand, order * base ** (life - 1)
        for age in range(life):
            units = state // base**age % base
            left, unmet = jnp.maximum(units - unmet, 0), jnp.maximum(unmet - units, 0)
            next_state += left * base ** (age - 1) if age else 0
        return next_state, chances[demand], 2.0 * (demand - unmet) - order

    return outcome, (base**life, base, len(demands)), 0.99


FUNCTIONS = {"scattered": lambda: scattered(500_000), "inventory": lambda: inventory(5)}


def timed(function):
    start = time.perf_counter()
    return jax.block_until_ready(function()), time.perf_counter() - start


def mdpax_side(name):
    from mdpax.core.problem import Problem
    from mdpax.solvers.value_iteration import ValueIteration

    outcome, sizes, gamma = FUNCTIONS[name]()

    class Same(Problem):
        name = "same"
        _construct_state_space, _construct_action_space, _construct_random_event_space = (
            lambda _, size=size: jnp.arange(size, dtype=jnp.int32) for size in sizes
        )

        def state_to_index(self, state):
            return state[0]

        def random_event_probability(self, state, action, event):
            return outcome(state[0], action[0], event[0])[1]

        def transition(self, state, action, event):
            next_state, _, reward = outcome(state[0], action[0], event[0])
            return next_state[None], reward

    found = []
    for batch in (1024, 16_384):
        solver = ValueIteration(
            Same(), gamma=gamma, epsilon=EPSILON, max_batch_size=batch, verbose=0
        )
        first = solver.values
        solver.solve(max_iterations=2)  # which compiles
        solver.values, solver.iteration = first, 0
        found.append(timed(lambda solver=solver: solver.solve(max_iterations=10**5).values))
    values, seconds = min(found, key=lambda pair: pair[1])
    return seconds, np.asarray(values[:100] - values[0]).tolist()  # its values lack a constant


def mdpax_on(name):
    from peers import python_with

    needs = "chex", "hydra-core", "jaxtyping", "loguru", "numpyro", "orbax-checkpoint"
    python = python_with(
        f"solvers-{jax.__version__}", f"jax=={jax.__version__}", *needs, alone=["mdpax"]
    )
    # mdpax fails on several devices with this JAX, so each side has one, which uses every core.
    output = subprocess.check_output([python, __file__, "mdpax", name])
    return json.loads(output.splitlines()[-1])


def row(name, peer_name, ours, theirs):
    """Returns the row, and each side's last answer."""
    from timing import ROUNDS, with_range

    ours()  # which compiles
    rounds = [(timed(ours), theirs()) for _ in range(ROUNDS)]
    mine, other = np.transpose([(x[1], y[0]) for x, y in rounds])
    cells = [name, f"{np.median(mine):.3f}", peer_name, f"{np.median(other):.3f}"]
    print(*cells, file=sys.stderr)
    return [*cells, with_range(other / mine)], rounds[-1][0][0], rounds[-1][1][1]


def average_row(name, mdp):
    import pi_jax as pi

    with mdpsolver_on([mdp.rewards], [mdp.probs], [mdp.next_states], 1) as theirs:
        sides = lambda: pi.solve_average(mdp, tol=EPSILON / 2), theirs
        cells, found, policy = row(f"average reward, {name}", "mdpsolver", *sides)
    assert found.converged and np.mean(found.policy == np.array(policy)) > 0.99
    return cells


def function_row(name):
    import pi_jax as pi

    mdp = pi.MDP.from_function(*FUNCTIONS[name]())
    sides = lambda: pi.solve(mdp, tol=EPSILON / 2), lambda: mdpax_on(name)
    cells, found, values = row(
        "function, {}, {:,} × {} × {}".format(name, *mdp.sizes), "mdpax", *sides
    )
    np.testing.assert_allclose(found.v[:100] - found.v[0], values, atol=2 * EPSILON)
    return cells


def memory(states):
    import pi_jax as pi

    found, seconds = timed(lambda: pi.solve(pi.MDP.from_function(*scattered(int(states)))))
    assert found.converged
    peak = resource.getrusage(0).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{int(states):,} states built and solved in {seconds:.0f} s, peak {peak / 1e9:.2f} GB"


def main():
    from timing import print_table

    import pi_jax as pi

    rows = [
        average_row("random, 50,000 × 8 × 5", pi.models.garnet(50_000, 8, 5)),
        average_row("random, 300,000 × 3 × 4", pi.models.garnet(300_000, 3, 4, seed=1)),
        *map(function_row, FUNCTIONS),
    ]
    print_table(["model", "ours (s)", "peer", "its time (s)", "ratio (range)"], rows)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    if sys.argv[1:]:
        side = {"mdpax": mdpax_side, "memory": memory}[sys.argv[1]]
        print(json.dumps(side(sys.argv[2]), ensure_ascii=False))
    else:
        main()
