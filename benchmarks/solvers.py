"""Time the solvers beside QuantEcon and mdpsolver, in float64: python benchmarks/solvers.py

Their ε = 1e-6 promises values within ε / 2, so that is our tolerance. A peer's figure is the best
over its methods and several sweep counts. The sides take turns.
"""

import resource
import subprocess
import sys

import jax
import numpy as np
from mdpsolver_peer import EPSILON, mdpsolver_on
from quantecon.markov import DiscreteDP
from scipy import sparse
from timing import ROUNDS, best_seconds, print_table, seconds_of, with_range

import pi_jax as pi

MODIFIED = [{"method": "modified_policy_iteration", "k": k} for k in (5, 20, 80)]
EXACT = [{"method": "policy_iteration"}]


def tables_of(mdp):
    """The peers have no terminal states, so those become absorbing."""
    next_states, probs, ends = map(np.array, (mdp.next_states, mdp.probs, mdp.terminal))
    next_states[ends] = np.flatnonzero(ends)[:, None, None]
    probs[ends] = 1 / probs.shape[-1]
    return np.asarray(mdp.rewards), probs, next_states


def in_quantecon(mdp):
    rewards, probs, next_states = tables_of(mdp)
    states, actions, outcomes = probs.shape
    pairs = np.arange(states * actions)
    entries = probs.ravel(), (pairs.repeat(outcomes), next_states.ravel())
    matrix = sparse.csr_matrix(entries, (len(pairs), states))
    return DiscreteDP(rewards.ravel(), matrix, mdp.gamma, *np.divmod(pairs, actions))


def quantecon_seconds(problems, method, expected):
    found = []
    options = method | {"epsilon": EPSILON, "max_iter": 10**5}
    seconds = seconds_of(lambda: found.extend(x.solve(**options).v for x in problems))
    np.testing.assert_allclose(np.squeeze(found), expected, atol=EPSILON, rtol=0)
    return seconds


def compare(name, solver, mdp, problems, methods, tables):
    """`problems` are the models for QuantEcon, and `tables` those for mdpsolver."""
    found, rounds = solver(mdp), []
    with mdpsolver_on(*tables, float(np.max(mdp.gamma))) as mdpsolver:
        for _ in range(ROUNDS):
            ours = best_seconds(solver, mdp)
            times = [quantecon_seconds(problems, x, found.v) for x in methods for _ in range(3)]
            seconds, policy = mdpsolver()
            rounds.append((ours, min(times), seconds))
    q = np.reshape(found.q, (-1, len(policy), found.q.shape[-1]))[-1]
    np.testing.assert_allclose(q[np.arange(len(q)), policy], q.max(1), atol=EPSILON, rtol=0)
    ours, *peers = np.transpose(rounds)
    times = (f"{np.median(x):.3f}" for x in (ours, *peers))
    return [name, *times, with_range(np.min(peers, 0) / ours)]


def solve(mdp):
    return pi.solve(mdp, tol=EPSILON / 2)


def million():
    mdp = pi.models.garnet(10**6, 4, 3, gamma=0.99)
    assert solve(mdp).converged
    seconds, peak = best_seconds(solve, mdp, repeats=1), resource.getrusage(0).ru_maxrss
    unit = 1 if sys.platform == "darwin" else 1024
    print(f"1,000,000 states × 4 × 3: {seconds:.1f} s, peak {peak * unit / 1e9:.2f} GB")


def main():
    subprocess.run([sys.executable, __file__, "million"], check=True)
    text = "\n".join(["S" + "." * 299, *["." * 300] * 298, "." * 299 + "G"])
    sparse_models = {
        "random, 100,000 × 8 × 5": pi.models.garnet(100_000, 8, 5, gamma=0.99),
        "slippery 300 × 300 grid": pi.models.slippery_grid(text),
        "random, 5,000 × 8 × 5": (medium := pi.models.garnet(5000, 8, 5, gamma=0.99)),
    }
    rows = [
        compare(name, solve, mdp, [in_quantecon(mdp)], MODIFIED, [[x] for x in tables_of(mdp)])
        for name, mdp in sparse_models.items()
    ]

    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(25), (2000, 25, 4)), rng.random((2000, 25, 4))
    batch = jax.vmap(lambda p, r: pi.MDP.from_dense(p, r, 0.95))(transitions, rewards)
    peers = [DiscreteDP(r, p, 0.95) for p, r in zip(transitions, rewards, strict=True)]
    solver = jax.jit(jax.vmap(solve))
    tables = rewards, transitions, np.broadcast_to(np.arange(25), transitions.shape)
    name = "2,000 dense of 25 × 4, vmap"
    rows.append(compare(name, solver, batch, peers, MODIFIED + EXACT, tables))
    print_table(["model", "ours (s)", "QuantEcon", "mdpsolver", "× the better (range)"], rows)

    ours = best_seconds(pi.policy_iteration, medium)
    theirs = quantecon_seconds([in_quantecon(medium)], *EXACT, pi.policy_iteration(medium).v)
    print(f"policy_iteration, 5,000 × 8 × 5: {ours:.3f} s, and QuantEcon's {theirs:.1f} s")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    million() if sys.argv[1:] == ["million"] else main()
