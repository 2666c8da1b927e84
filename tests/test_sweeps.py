import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from probes import KEY, Steady, small

import pi_jax as pi
from pi_jax.sweeps import blocks, hardware


def sweep(config=None, **options):
    config = small("CartPole-v1") if config is None else config
    return pi.sweep(
        config, KEY, **{"num_seeds": 2, "eval_episodes": 4, "progress": False} | options
    )


@pytest.mark.parametrize("num_seeds", [1, 11])
def test_seed_i_is_train_with_a_folded_key(num_seeds):
    config, last = small("CartPole-v1"), num_seeds - 1
    results = sweep(num_seeds=num_seeds)
    state, metrics = pi.train(config, jax.random.fold_in(KEY, last))
    found = jax.tree.map(lambda x: x[0, last], results.metrics), results.select(0, last)[1]
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), found, (metrics, state))


def test_large_runs_that_go_one_by_one_match_too(monkeypatch):
    usual = sweep(num_seeds=11)
    monkeypatch.setattr(hardware, "_CPU_BLOCK_BYTES", 1)
    assert_allclose(sweep(num_seeds=11).metrics.critic_loss, usual.metrics.critic_loss, atol=1e-4)


def test_a_traced_grid_compiles_once_and_an_equal_sweep_not_at_all(compilations):
    grid = {"estimator.n": [1, 2, 4, 8], "env.gravity": [5, 9.8], "learning_rate": [0, 1e-2]}
    first = sweep(small("CartPole-v1", estimator=pi.NStep()), grid=grid)
    assert compilations.count("jit(advance)") == 1
    compilations.clear()
    second = sweep(small("CartPole-v1", estimator=pi.NStep()), grid=grid)
    assert compilations == []
    assert_array_equal(first.metrics.actor_loss, second.metrics.actor_loss)
    assert first.points[5] == {"estimator.n": 2, "env.gravity": 5, "learning_rate": 0.01}
    assert (first.metrics.kl[::2] < 1e-6).all()
    assert (first.metrics.kl[1::2] > 1e-6).all()


def test_a_list_of_points_may_change_shapes_and_slots():
    grid = [{"env.reward": 2}, {"total_steps": 32, "estimator": pi.TD()}, {"env.reward": 3}]
    results = sweep(small(Steady(length=4)), grid=grid, eval_every=64)
    assert results.final_return.tolist() == [[8, 8], [4, 4], [12, 12]]
    assert results.metrics.env_steps[:2, 0].tolist() == [[32, 64, 96], [32, 32, 32]]
    assert_array_equal(results.eval_return[:2, 0], [[np.nan, 8, 8], [4, np.nan, np.nan]])
    assert results.table().groupby("point").size().tolist() == [6, 2, 6]


def test_curves_carry_the_last_return_forward_and_callbacks_see_every_iteration():
    reports = []
    results = sweep(small(Steady(length=12), total_steps=160), callback=reports.append)
    assert_array_equal(results.metrics.episode_return[0, 0], [np.nan, 12, 12, np.nan, 12])
    assert_array_equal(results.curves()[0, 0], [np.nan, 12, 12, 12, 12])
    assert sum(report.metrics["kl"].size for report in reports) == 10
    assert reports[-1].steps_done == reports[-1].steps_total == 320


def test_step_counts_pass_two_to_the_31(monkeypatch):
    start, plan = 2**31 - 40, blocks.plan

    def late_plan(*arguments):
        for block in (planned := plan(*arguments)):
            block.group.compile()
            runs = block.points, block.seeds
            state = block.group.start(block.group.settings(*runs, 1), *runs)
            block.state = state | {"env_steps": np.full(1, start, np.int32)}
            block.env_steps += start
        return planned

    monkeypatch.setattr(blocks, "plan", late_plan)
    assert (sweep(num_seeds=1).metrics.env_steps[0, 0] - start).tolist() == [32, 64, 96]


def test_blocks_do_not_grow_with_the_seed_count():
    assert hardware.runs_per_device(2**20, 10**7) == hardware.runs_per_device(2**24, 10**7)


def test_a_users_environment_may_call_back_into_python():
    class Asking(Steady):
        def step(self, key, time, action):
            shape = jax.ShapeDtypeStruct((), np.float32)
            reward = jax.pure_callback(np.float32, shape, 0 * time + 3, vmap_method="expand_dims")
            return super().step(key, time, action)[0], time, reward, True, False

    assert (sweep(small(Asking())).metrics.episode_return == 3).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_seeds": 0}, "num_seeds"),
        ({"grid": {"objective.epsilom": [0.1]}}, "did you mean 'objective.epsilon'"),
        ({"grid": {"gamma": [0.9, 2]}}, "gamma"),
        ({"grid": {"gamma": []}}, "list of values for gamma"),
        ({"num_seeds": 10**9}, r"need about [\d,.]+ GB"),
    ],
)
def test_bad_input_is_refused_before_compiling_or_saving(options, message, compilations, tmp_path):
    with pytest.raises(ValueError, match=message):
        sweep(**options, out=tmp_path / "run")
    assert "jit(advance)" not in compilations
    assert not (tmp_path / "run").exists()
