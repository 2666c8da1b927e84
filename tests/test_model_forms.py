"""One model as a function, as sparse matrices, as pairs and as a file, beside its dense table."""

import csv

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from probes import KEY, small
from quantecon.markov import DiscreteDP
from scipy import sparse

import pi_jax as pi
from pi_jax.cli import main
from pi_jax.sweeps import grids
from pi_jax.tabular import entries, functions

S, A, K = 11, 3, 2
FILE = """state,action,next_state,probability,reward
new,run,new,0.75,1200.5
new,run,=worn,0.25,0
=worn,run,=worn,0.5,4
=worn,run,scrap,0.5,-2
=worn,mend,new,1,-3
scrap,,,,
"""


def outcome(state, action, event):
    return (3 * state + action * event + 1) % S, (1 + event) / 3, (state * action) % 5 - 1.5 * event


def is_allowed(state, action):
    return (state + action) % 4 != 0


TRANSITIONS, REWARDS = np.zeros((S, A, S)), np.zeros((S, A))
for at in np.ndindex(S, A, K):
    successor, chance, reward = outcome(*at)
    TRANSITIONS[*at[:2], successor] += chance
    REWARDS[at[:2]] += chance * reward
OPTIONS = {"allowed": is_allowed(*np.indices((S, A))), "terminal": np.arange(S) == 7}


def as_function(monkeypatch):
    monkeypatch.setitem(functions._NUMBERS_IN_A_BATCH, "cpu", 8)  # several, with one left over
    monkeypatch.setattr(functions, "_MOST_NUMBERS_KEPT", 0)
    return pi.MDP.from_function(
        outcome, (S, A, K), 0.9, allowed=is_allowed, terminal=lambda s: s == 7
    )


def as_ragged(monkeypatch):
    monkeypatch.setattr(entries, "_SMALL_TABLE", 0)
    monkeypatch.setattr(entries, "_MOST_PADDING", 0)
    return pi.MDP.from_sparse(
        [sparse.csr_array(x) for x in TRANSITIONS.swapaxes(0, 1)], REWARDS, 0.9, **OPTIONS
    )


@pytest.mark.parametrize("form", [as_function, as_ragged])
def test_every_form_has_the_tables_answers(form, monkeypatch):
    mdp, table = form(monkeypatch), pi.MDP.from_dense(TRANSITIONS, REWARDS, 0.9, **OPTIONS)
    policy = OPTIONS["allowed"] / OPTIONS["allowed"].sum(1, keepdims=True)
    for answer in (
        lambda x: pi.solve(x).v,
        lambda x: pi.solve_average(x).gain,
        lambda x: pi.occupancy(x, policy),
        lambda x: pi.transition_matrix(x, policy.argmax(1), sparse=True).toarray(),
    ):
        assert_allclose(answer(mdp), answer(table), rtol=1e-5, atol=1e-7)
    keys = jax.random.split(KEY, 2000)
    successors, rewards, _ = jax.jit(jax.vmap(mdp.sample, (0, None, None)))(keys, 1, 2)
    assert_allclose(np.bincount(successors, minlength=S) / 2000, TRANSITIONS[1, 2], atol=0.04)
    assert rewards.mean() == pytest.approx(REWARDS[1, 2], abs=0.06)


def test_a_function_is_an_environment_though_it_was_built_in_float64(x64):
    mdp = pi.MDP.from_function(outcome, (S, A, K), 0.9, allowed=is_allowed, initial=4)
    config = small(pi.envs.from_mdp(mdp, max_steps=3))
    steps = pi.rollout(config, lambda key, obs: 1, KEY, num_steps=1, num_envs=50)
    assert (steps.obs == 4).all() and set(steps.next_obs.ravel().tolist()) == {2, 3}
    assert_array_equal(steps.mask[0, 0], [False, True, True])
    assert len(grids.configs_of(config, [{"gamma": 0.5}, {"gamma": 0.8}])[0]) == 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda s, a, e: (s + a, 0.5, 0), "state 9, action 2: successor 11 is not among the 11"),
        (lambda s, a, e: (0, 0.5 + (s == 5) * a, 0), "state 5, action 1: .* sum to 3, not 1"),
        (lambda s, a, e: (0, 0.5, jnp.log(s)), "state 0, action 0: the reward is -inf"),
        (lambda s, a, e: (0 if s else 1, 0.5, 0), "use jnp.where"),
        (lambda s, a, e: (s, 0.5), r"must return \(next state, probability, reward\)"),
    ],
)
def test_a_bad_function_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        pi.MDP.from_function(function, (S, A, K), 0.9)


def test_a_dense_row_costs_no_more_than_its_entries_and_bad_rows_are_named():
    stay = sparse.eye_array(5000, format="lil")
    scatter = stay.copy()
    scatter[0] = 1 / 5000
    mdp = pi.MDP.from_sparse([stay, scatter], np.zeros((5000, 2)), 0.9)
    assert mdp.probs.size < 15_000
    scatter[0, :2] = [-0.5, 0.5004]
    with pytest.raises(ValueError, match=r"state 0, action 1: a probability is -0\.5"):
        pi.MDP.from_sparse([stay, scatter], np.zeros((5000, 2)), 0.9)


def test_pairs_are_quantecons():
    rows = sparse.csr_matrix([[0, 1], [0.5, 0.5], [0, 1]])
    arguments = np.array([-1.0, 5, 10]), rows, 0.95, [1, 0, 0], [0, 0, 1]
    expected = DiscreteDP(*arguments).solve("policy_iteration").v
    assert_allclose(pi.solve(pi.MDP.from_pairs(*arguments)).v, expected, rtol=1e-6)
    with pytest.raises(ValueError, match="state 0, action 0: the pair is listed twice"):
        pi.MDP.from_pairs(*arguments[:4], [0, 0, 0])


@pytest.mark.parametrize(
    "text",
    [
        FILE,
        "\ufeffMachines\r\n\r\n" + FILE.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
        FILE.replace("next_state", "Next State").replace("0.75", "3/4").replace("0.25", " 25%"),
    ],
)
def test_a_file_as_people_save_it(text, tmp_path):
    (tmp_path / "m.csv").write_bytes(text.encode())
    mdp = pi.MDP.from_csv(tmp_path / "m.csv", 0.5)
    assert (mdp.state_names, mdp.action_names) == (("new", "=worn", "scrap"), ("run", "mend"))
    assert mdp.rewards.tolist() == [[900.375, 0], [1, -3], [0, 0]] and mdp.terminal[2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("run,scrap", "run,scrp", "line 5: unknown state 'scrp'; did you mean 'scrap'"),
        ("0.25", "0.35", "state new, action run: the probabilities sum to 1.1"),
        ("1200.5", '"1,200"', "line 2: write 1,200 with no separator"),
        (",-3", ",", "line 6 has no reward"),
        ("reward", "cost", "it lacks reward"),
    ],
)
def test_a_bad_file_is_refused_by_its_line(old, new, message, tmp_path):
    (tmp_path / "m.csv").write_text(FILE.replace(old, new))
    with pytest.raises(ValueError, match=message):
        pi.MDP.from_csv(tmp_path / "m.csv", 0.5)


def test_the_command_solves_a_file_and_a_function(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.csv").write_text(FILE)
    (tmp_path / "m-solution.csv").write_text("mine")
    main(["solve", "m.csv", "--gamma", "0"])
    with open("m-solution-2.csv") as file:
        assert list(csv.reader(file))[2:] == [["'=worn", "1.0", "run"], ["scrap", "0.0", ""]]
    with pytest.raises(SystemExit):
        main(["solve", "m.csv", "--gamma", "0", "--out", "./m.csv"])
    assert (tmp_path / "m.csv").read_text() == FILE

    ring = "pi.MDP.from_function(lambda s, a, e: ((s + 1) % 2, 1.0, s), (2, 1, 1), 0.5)"
    (tmp_path / "ring.py").write_text(f"import pi_jax as pi\nmodel = {ring}")
    main(["solve", "ring.py:model", "--average", "--out", "r.png"])
    printed = capsys.readouterr()
    assert "Gain from the start: 0.5\n" in printed.out and "backup 1: residual" in printed.err
    assert Image.open("r.png").width > 500


def test_a_grid_shows_actions_that_are_not_directions():
    mdp, policy = pi.models.car_rental(), np.arange(441) % 11
    texts = pi.plots.grid_values(mdp, np.arange(441.0), policy).texts
    assert [x.get_text() for x in texts[:3]] == ["-5", "-4", "-3"]
    panels = pi.plots.values_and_policy(mdp, np.arange(441.0), policy).figure.axes
    assert_array_equal(panels[1].images[0].get_array(), policy.reshape(21, 21))
