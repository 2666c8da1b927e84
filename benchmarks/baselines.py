"""Time training on Gymnasium beside Stable-Baselines3 and SBX: python benchmarks/baselines.py

Each side trains one seed with all the cores, from the same settings. The first rollouts are left
out, since they compile. A peer's figure is the better of its two vector environments.
"""

import json
import subprocess
import sys
import time

import numpy as np

TASKS = ["Hopper-v5", "LunarLander-v3"]
NUM_ENVS, NUM_STEPS, MINIBATCH, EPOCHS = 16, 128, 128, 10
BATCH, WARM_UP, TIMED = NUM_ENVS * NUM_STEPS, 2, 3  # the last two in iterations
PEERS = {"ppo": ["stable_baselines3", "sbx"], "trpo": ["sb3_contrib"]}


def ours(algorithm, task):
    import jax

    import pi_jax as pi

    shape = {"num_envs": NUM_ENVS, "num_steps": NUM_STEPS, "num_epochs": EPOCHS}
    shape |= {"num_minibatches": BATCH // MINIBATCH, "total_steps": BATCH * (WARM_UP + TIMED)}
    plain = {"normalize_observations": False, "normalize_rewards": False, "learning_rate": 3e-4}
    plain |= {"update.num_rounds": 15} if algorithm == "trpo" else {}
    config = getattr(pi, algorithm)(f"gymnasium/{task}", **shape, **plain, network=pi.MLP())
    marks = []

    def mark(report):
        if report.steps_done >= BATCH * WARM_UP:
            marks.append((report.steps_done, time.perf_counter()))

    pi.sweep(config, jax.random.key(0), num_seeds=1, eval_episodes=0, progress=mark)
    return np.divide(*np.subtract(marks[-1], marks[0]))


def theirs(algorithm, task, package):
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

    settings = {"n_steps": NUM_STEPS, "batch_size": MINIBATCH, "learning_rate": 3e-4}
    settings |= {"n_epochs" if algorithm == "ppo" else "n_critic_updates": EPOCHS}
    for kind in (DummyVecEnv, SubprocVecEnv):
        env = make_vec_env(task, NUM_ENVS, seed=0, vec_env_cls=kind)
        model = getattr(__import__(package), algorithm.upper())(
            "MlpPolicy", env, **settings, seed=0
        )
        model.learn(BATCH * WARM_UP)
        start = time.perf_counter()
        model.learn(BATCH * TIMED, reset_num_timesteps=False)
        yield BATCH * TIMED / (time.perf_counter() - start)
        env.close()


def main():
    from peers import python_with
    from timing import ROUNDS, print_table, with_range

    needs = (
        "stable-baselines3",
        "sb3-contrib",
        "sbx-rl",
        "gymnasium[mujoco]",
        "box2d-py",
        "pygame-ce",
    )
    python, rows = python_with("baselines", *needs), []
    for algorithm, package, task in ((a, x, t) for a in PEERS for x in PEERS[a] for t in TASKS):
        command, speeds = [python, __file__, algorithm, task, package], []
        for _ in range(ROUNDS):
            peer = json.loads(subprocess.check_output(command).splitlines()[-1])
            speeds.append((ours(algorithm, task), peer))
        mine, other = np.transpose(speeds)
        ratio = with_range(mine / other)
        rows.append(
            [algorithm, task, f"{np.median(mine):,.0f}", package, f"{np.median(other):,.0f}", ratio]
        )
        print(*rows[-1], sep="  ", file=sys.stderr)
    print_table(["preset", "task", "steps/s", "peer", "its steps/s", "ratio (range)"], rows)


if __name__ == "__main__":
    print(max(theirs(*sys.argv[1:]))) if sys.argv[1:] else main()
