"""The lecture's worked example: each policy of policy iteration, with its Q-values."""

import numpy as np
import pandas as pd
import published
from reporting import Report, options, publish

import pi_jax as pi


def place(state):
    return np.array([0, 0] if state == "s0" else [int(state[1]), "LMH".index(state[0]) - 1], float)


def run(quick):
    mdp = pi.models.three_lanes()
    states, actions = mdp.state_names, mdp.action_names
    first = [actions.index({"s": "up", "L": "G"}.get(state[0], "R")) for state in states]
    iterates = pi.policy_iteration(mdp, initial_policy=first, keep_iterates=True).iterates
    figure, panels = pi.plots.figure(len(iterates.q), 1, (7, 2.5))
    rows = []
    for k, (axes, q, policy) in enumerate(zip(panels, iterates.q, iterates.policy, strict=True)):
        for s, a in np.argwhere(mdp.allowed & ~mdp.terminal[:, None]):
            start, end = place(states[s]), place(states[mdp.next_states[s, a, 0]])
            color, width = (pi.plots.COLORS[1], 2) if policy[s] == a else ("0.45", 0.7)
            arrow = {"arrowstyle": "-|>", "color": color, "lw": width, "shrinkA": 11, "shrinkB": 11}
            axes.annotate("", end, start, arrowprops=arrow)
            middle = start + (end - start) * (0.5 if s == 0 or start[1] == end[1] else 0.3)
            label = {"ha": "center", "va": "center", "bbox": {"fc": "white", "lw": 0, "pad": 1}}
            axes.text(*middle, f"{actions[a]} {q[s, a]:g}", color=color, size=8, **label)
            rows.append({"policy": k, "state": states[s], "action": actions[a], "ours": q[s, a]})
        for state in states:
            circle = {"boxstyle": "circle", "fc": "white"}
            axes.text(*place(state), state, ha="center", va="center", bbox=circle)
        axes.set(xlim=(-0.2, 4.2), ylim=(-1.25, 1.25), title=f"Policy {k} (thick), with Q-values")
        axes.set_axis_off()
    table = pd.DataFrame(rows).astype({"ours": float})
    table["published"] = published.THREE_LANES.ravel()
    return Report(figure, table, table)


if __name__ == "__main__":
    publish(run, *options())
