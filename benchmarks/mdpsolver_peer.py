"""mdpsolver, in a process of its own. It stops at a span of ε, which is an error of ε / 2."""

import contextlib
import json
import subprocess
import sys
import tempfile
import time

import numpy as np

EPSILON, SWEEP_COUNTS = 1e-6, (5, 20, 100)


@contextlib.contextmanager
def mdpsolver_on(rewards, probs, next_states, gamma):
    """A function that gives the best seconds for these [models, ...], and the last one's policy.

    A `gamma` of 1 asks for the average reward.
    """
    from peers import python_with

    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, rewards, probs, next_states)
        command = [python_with("mdpsolver", "mdpsolver", "numpy"), __file__, file.name, str(gamma)]
        yield lambda: json.loads(subprocess.check_output(command).splitlines()[-1])


def solved(path, gamma):
    import mdpsolver

    seconds = dict.fromkeys(SWEEP_COUNTS, 0)
    for arrays in zip(*np.load(path).values(), strict=True):
        names = "rewards", "tranMatProbs", "tranMatColumns"
        tables = {name: x.tolist() for name, x in zip(names, arrays, strict=True)}
        criterion = "discounted" if gamma < 1 else "average"
        for sweeps in SWEEP_COUNTS:
            model = mdpsolver.model()
            model.mdp(**tables, **({"discount": gamma} if gamma < 1 else {}))
            start = time.perf_counter()
            model.solve(criterion=criterion, tolerance=EPSILON, parIterLim=sweeps)
            seconds[sweeps] += time.perf_counter() - start
    return min(seconds.values()), model.getPolicy()


if __name__ == "__main__":
    print(json.dumps(solved(sys.argv[1], float(sys.argv[2]))))
