"""Time one side of a training benchmark in this process, and print its figures as JSON.

Both sides: float32, Adam, λ-returns and no evaluation; for PPO, a separate actor and critic,
clipping and normalised advantages; and no other normaliser. Ours also computes its diagnostics.
"""

import json
import math
import os
import resource
import sys
import time

import h100
import jax
import numpy as np
from timing import seconds_of

REPEATS = 2


def our_config(workload):
    import pi_jax as pi

    hidden, activation, is_pqn = workload["hidden"], workload["activation"], workload.get("is_pqn")
    layers = {"hidden": hidden, "activation": activation, "layer_norm": bool(is_pqn)}
    network = {"MLP": pi.MLP(**layers), "CNN": pi.CNN(**layers), "GRU": pi.GRU(hidden[0])}
    shared = workload["shape"] | workload.get("ours", {})
    shared |= {"network": network[workload["network"]], "critic_target": pi.Lambda(0.95)}
    shared |= {"gamma": 0.99, "learning_rate": 3e-4, "lr_decay": 0, "max_grad_norm": 0.5}
    shared |= {"normalize_observations": False, "normalize_rewards": False}
    if is_pqn:
        return pi.pqn(workload["env"], **shared, head=pi.EpsilonGreedyHead(pi.Linear(1, 0.05, 0.1)))
    actor = {"estimator": pi.Lambda(0.95), "objective": pi.Clip(0.2), "entropy_coef": 0.01}
    return pi.ppo(workload["env"], **shared, **actor)


def our_sweep(workload):
    from pi_jax import sweep

    config, options = our_config(workload), {"eval_episodes": 0, "progress": False}
    return lambda: sweep(config, jax.random.key(0), num_seeds=workload["seeds"], **options)


def our_vmap(workload):
    from pi_jax import train

    config = our_config(workload)
    return over_seeds(lambda key: train(config, key), workload["seeds"])


def rejax_agent(workload):
    from rejax import PPO, PQN

    shape = dict(workload["shape"])
    steps, hidden = shape.pop("total_steps"), tuple(workload["hidden"])
    settings = {"env": workload["env"], "total_timesteps": steps, "eval_freq": steps}
    settings |= {"skip_initial_evaluation": True, "max_grad_norm": 0.5} | shape
    if workload.get("is_pqn"):
        agent = PQN.create(**settings, td_lambda=0.95).replace(agent=rejax_q_network(workload))
    else:
        layers = {"activation": workload["activation"], "hidden_layer_sizes": hidden}
        agent = PPO.create(**settings | workload.get("rejax", {}), agent_kwargs=layers)
    return agent.replace(eval_callback=lambda *_: 0)


def rejax_q_network(workload):
    """rejax's own, with our widths and, for a CNN, our convolution in front."""
    import flax.linen as nn
    from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

    def activation(x):
        return nn.relu(nn.LayerNorm()(x))

    class Convolutional(DiscreteQNetwork):
        @nn.compact
        def __call__(self, obs):
            return super().__call__(activation(nn.Conv(16, (3, 3), padding="VALID")(obs)))

    kind = Convolutional if workload["network"] == "CNN" else DiscreteQNetwork
    return EpsilonGreedyPolicy(kind)(tuple(workload["hidden"]), activation, workload["sizes"][1])


def plain_flax(workload, sharded=False):
    from plain_flax import train

    return over_seeds(lambda key: train(workload, key), workload["seeds"], sharded)


def rejax_vmap(workload, sharded=False):
    agent = rejax_agent(workload)

    def train(key):
        state, _ = agent.train(key)
        return state  # with both networks, so that no work is dropped

    return over_seeds(train, workload["seeds"], sharded)


def rejax_scores(workload, states):
    """Each seed's mean return over 128 episodes with sampled actions, by rejax's own evaluation."""
    from rejax.evaluate import evaluate

    agent = rejax_agent(workload)

    def score(state):
        act, limit = agent.make_act(state), agent.env_params.max_steps_in_episode
        return evaluate(act, state.rng, agent.env, agent.env_params, 128, limit)[1].mean()

    return jax.jit(jax.vmap(score))(states).tolist()


def over_seeds(train, num_seeds, sharded=False):
    keys = jax.random.split(jax.random.PRNGKey(0), num_seeds)
    batch = train if num_seeds == 1 else jax.vmap(train)
    if sharded and num_seeds > 1:
        devices = jax.devices()[: math.gcd(jax.device_count(), num_seeds)]
        mesh, spec = jax.sharding.Mesh(np.array(devices), "seeds"), jax.P("seeds")
        batch = jax.shard_map(batch, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    compiled, keys = jax.jit(batch), keys[0] if num_seeds == 1 else keys

    def run():
        return jax.block_until_ready(compiled(keys))

    run.program = compiled, keys
    return run


def peak_bytes():
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    unit = 1 if sys.platform == "darwin" else 1024
    return on_device or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def main(side, workload):
    if side.endswith("sharded by hand"):
        jax.config.update("jax_num_cpu_devices", os.cpu_count())
    run = {
        "sweep": our_sweep,
        "jit(vmap(train))": our_vmap,
        "rejax": rejax_vmap,
        "rejax, sharded by hand": lambda workload: rejax_vmap(workload, sharded=True),
        "plain Flax": plain_flax,
        "plain Flax, sharded by hand": lambda workload: plain_flax(workload, sharded=True),
    }[side](workload)
    if workload.get("is_estimated"):
        return {"kernels": h100.kernels(h100.compiled_text(*run.program))}
    if workload.get("is_scored"):  # long runs, so only one, with compiling done beforehand
        run.program[0].lower(run.program[1]).compile()
        start, states = time.perf_counter(), run()
        seconds = time.perf_counter() - start
        return {"seconds": seconds, "scores": rejax_scores(workload, states)}
    if workload.get("takes_turns"):  # with the other sides, a run for each line of its input
        print(seconds_of(run), flush=True)
        for _ in sys.stdin:
            print(seconds_of(run), flush=True)
        return {"peak_bytes": peak_bytes()}
    if workload.get("waits"):  # for its turn on a device that it shares
        run.program[0].lower(run.program[1]).compile() if hasattr(run, "program") else run()
        input("compiled\n")
        first = best = min(seconds_of(run) for _ in range(REPEATS))
    else:
        first, best = seconds_of(run), min(seconds_of(run) for _ in range(REPEATS))
    steps = workload["shape"]["total_steps"] * workload["seeds"]
    figures = {"steps_per_second": steps / best, "seconds": best, "compile_seconds": first - best}
    return figures | {"peak_bytes": peak_bytes()}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], json.loads(sys.argv[2]))))
