"""Time the exact solvers beside QuantEcon, in float64: python benchmarks/solvers.py

QuantEcon's ε = 1e-6 promises values within ε / 2, so that is our tolerance. Its figure is the
best over its methods, with modified policy iteration at several sweep counts.
"""

import resource
import subprocess
import sys
import time

import jax
import numpy as np
from quantecon.markov import DiscreteDP
from scipy import sparse
from timing import best_seconds, print_table

import pi_jax as pi

EPSILON = 1e-6
MODIFIED = [{"method": "modified_policy_iteration", "k": k} for k in (5, 20, 80)]
EXACT = [{"method": "policy_iteration"}]


def as_peer(mdp):
    next_states, probs = np.asarray(mdp.next_states), np.array(mdp.probs)
    states, actions, outcomes = probs.shape
    # QuantEcon has no terminal states, so they become absorbing.
    ends = np.asarray(mdp.terminal)
    next_states = np.where(ends[:, None, None], np.arange(states)[:, None, None], next_states)
    probs[ends] = 1 / outcomes
    pairs = np.arange(states * actions)
    entries = probs.ravel(), (pairs.repeat(outcomes), next_states.ravel())
    matrix = sparse.csr_matrix(entries, (len(pairs), states))
    return DiscreteDP(np.ravel(mdp.rewards), matrix, mdp.gamma, *np.divmod(pairs, actions))


def compare(name, solver, mdp, peers, methods, repeats=3):
    seconds, found = {}, np.asarray(solver(mdp).v)
    for method in methods:
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            v = [peer.solve(**method, epsilon=EPSILON, max_iter=10**5).v for peer in peers]
            times.append(time.perf_counter() - start)
        np.testing.assert_allclose(found, np.squeeze(v), atol=EPSILON, rtol=0)
        seconds[", k = ".join(map(str, method.values())).replace("_", " ")] = min(times)
    ours, best = best_seconds(solver, mdp), min(seconds, key=seconds.get)
    return [name, f"{ours:.3f}", f"{seconds[best]:.3f}", best, f"{seconds[best] / ours:.1f}"]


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
    rows = [compare(k, solve, x, [as_peer(x)], MODIFIED) for k, x in sparse_models.items()]
    name = "the same, policy_iteration"
    rows.append(compare(name, pi.policy_iteration, medium, [as_peer(medium)], EXACT, repeats=1))

    rng = np.random.default_rng(0)
    transitions, rewards = rng.dirichlet(np.ones(25), (2000, 25, 4)), rng.random((2000, 25, 4))
    batch = jax.vmap(lambda p, r: pi.MDP.from_dense(p, r, 0.95))(transitions, rewards)
    peers = [DiscreteDP(r, p, 0.95) for p, r in zip(transitions, rewards, strict=True)]
    solver = jax.jit(jax.vmap(solve))
    rows.append(compare("2,000 dense of 25 × 4, vmap", solver, batch, peers, MODIFIED + EXACT))
    print_table(["model", "ours (s)", "QuantEcon (s)", "its best method", "ratio"], rows)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    million() if sys.argv[1:] == ["million"] else main()
