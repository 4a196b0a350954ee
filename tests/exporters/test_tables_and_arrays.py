"""Q-tables and plain arrays, saved in the usual ways, against their authors' own lookups."""

import json
import pickle
import random
import shutil
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from rollcast import RollcastError
from rollcast_exporters import export_checkpoint
from tests.support.exporting import assumed, exported, outputs_of, returns


def saved(folder, content, name="agent.pkl"):
    path = folder / name
    if isinstance(content, str):
        path.write_bytes(content.encode())
    elif path.suffix == ".npy":
        np.save(path, content)
    elif path.suffix == ".npz":
        np.savez(path, **content)
    else:
        path.write_bytes(pickle.dumps(content))
    return path


def actions_of(path, observations, env, **settings):
    return outputs_of(path, torch.tensor(np.array(observations)), env, settings)["action"].numpy()


def rows(table, delimiter=",", index=False):
    cells = ([str(n)] * index + list(map(repr, row)) for n, row in enumerate(table.tolist()))
    return "".join(f"{delimiter.join(row)}\n" for row in cells)


class Agent:
    def __init__(self, table):
        self.q_table, self.epsilon, self.rewards = table, 0.1, np.zeros(9)


WRITERS = {
    "an array": lambda q: (q, "agent.npy"),
    "actions first": lambda q: (q.T, "agent.npy"),
    "a grid": lambda q: (q.reshape(4, 4, 4), "agent.npy"),
    "lists": lambda q: (q.tolist(),),
    "beside logs": lambda q: ({"Q": q, "visits": q * 0, "epsilon": 0.1}, "agent.npz"),
    "in an object": lambda q: (Agent(q),),
    "a defaultdict": lambda q: (defaultdict(list, enumerate(q)),),
    "a dict in a NumPy file": lambda q: (dict(enumerate(q)), "agent.npy"),
    "by state and action": lambda q: (dict(np.ndenumerate(q)),),
    "a dict of dicts": lambda q: ({s: dict(enumerate(row)) for s, row in enumerate(q)},),
    "a table of actions": lambda q: (q.argmax(1), "agent.npy"),
    "a dict of actions": lambda q: (dict(enumerate(q.argmax(1))),),
    "JSON lists": lambda q: (json.dumps(q.tolist(), indent=2), "agent.json"),
    "JSON with a BOM": lambda q: ("\ufeff" + json.dumps(dict(enumerate(q.tolist()))), "a.json"),
    "JSON by pairs": lambda q: (json.dumps({str(k): v for k, v in np.ndenumerate(q)}), "a.json"),
    "savetxt": lambda q: ("# Q\n" + rows(q, " "), "agent.txt"),
    "CSV from Windows": lambda q: ("\ufeff" + rows(q).replace("\n", "\r\n") + "\r\n", "a.csv"),
    "tabs": lambda q: (rows(q, "\t"), "agent.tsv"),
    "pandas": lambda q: (",0,1,2,3\n" + rows(q, index=True), "agent.csv"),
    "pandas without an index": lambda q: ("0,1,2,3\n" + rows(q), "agent.csv"),
    "named columns": lambda q: ("state;left;down;right;up\n" + rows(q, ";", True), "agent.csv"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_table_gives_its_best_actions_however_it_was_saved(tmp_path, writer):
    table = np.random.default_rng(0).normal(size=(16, 4))
    found = actions_of(saved(tmp_path, *WRITERS[writer](table)), range(16), "FrozenLake-v1")
    np.testing.assert_array_equal(found, table.argmax(1))


def test_values_that_float32_cannot_tell_apart_or_hold_keep_their_order(tmp_path):
    table = np.tile([-np.inf, 0.5, 0.5 + 1e-12, 0.5], (16, 1))
    policy = exported(saved(tmp_path, table), tmp_path, env="FrozenLake-v1")
    assert policy.agents(16).act(np.arange(16)).tolist() == [2] * 16


def test_a_blackjack_dict_plays_and_says_what_it_lacks(tmp_path):
    hands = np.ndindex(18, 10, 2)
    table = {(own + 4, card + 1, bool(ace)): [1, int(own + 4 < 17) * 2] for own, card, ace in hands}
    policy = exported(saved(tmp_path, table), tmp_path, env="Blackjack-v1")
    assert [policy.agent().act(hand) for hand in [(16, 10, False), (17, 10, True)]] == [1, 0]
    assert "688 of the table's 1,408 entries were not saved" in str(policy.manifest.provenance)
    assert returns(policy, range(300)).mean() > -0.2


def test_a_blackjack_array_is_taken_to_end_at_21(tmp_path):
    table = np.random.default_rng(0).normal(size=(10, 10, 2, 2))
    found = actions_of(
        saved(tmp_path, table), np.add(np.argwhere(table[..., 0]), [12, 1, 0]), "Blackjack-v1"
    )
    np.testing.assert_array_equal(found, table.argmax(-1).ravel())


LOW, HIGH = np.float32([-1.2, -0.07]).astype(float), np.float32([0.6, 0.07]).astype(float)
LOOKUPS = {
    "floor": lambda x, low, high, n: int((x - low) / ((high - low) / n)),
    "round": lambda x, low, high, n: round((n - 1) * (x - low) / (high - low)),
    "round_up_to_n": lambda x, low, high, n: min(round(n * (x - low) / (high - low)), n - 1),
    "digitize": lambda x, low, high, n: np.digitize(x, np.linspace(low, high, n)),
    "digitize_minus_one": lambda x, low, high, n: np.digitize(x, np.linspace(low, high, n)) - 1,
    "digitize_with_overflow": lambda x, low, high, n: np.digitize(x, np.linspace(low, high, n - 1)),
}


def looked_up(table, observations, binning):
    indices = (tuple(map(LOOKUPS[binning], x, LOW, HIGH, table.shape)) for x in observations)
    return [table[index].argmax() for index in indices]


@pytest.mark.parametrize("binning", LOOKUPS)
def test_observations_fall_into_the_bins_that_people_compute(tmp_path, binning):
    draw = np.random.default_rng(1)
    table, observations = draw.normal(size=(19, 15, 3)), draw.uniform(LOW, HIGH, (300, 2))
    found = actions_of(saved(tmp_path, table), observations, "MountainCar-v0", binning=binning)
    np.testing.assert_array_equal(found, looked_up(table, observations, binning))


@pytest.mark.parametrize("is_beside", [False, True])
def test_saved_edges_are_used(tmp_path, is_beside):
    draw = np.random.default_rng(2)
    table, edges = draw.normal(size=(4, 3, 3)), [[-1, -0.5, 0.3], [-0.01, 0.05]]
    content, settings = {"q_table": table, "bins": edges}, {}
    if is_beside:
        content, settings = table, {"edges": saved(tmp_path, json.dumps(edges), "edges.json")}
    observations = draw.uniform(LOW, HIGH, (100, 2))
    found = actions_of(saved(tmp_path, content), observations, "MountainCar-v0", **settings)
    expected = [table[tuple(map(np.digitize, x, edges))].argmax() for x in observations]
    np.testing.assert_array_equal(found, expected)


def test_play_finds_bins_that_work(tmp_path):
    table = np.zeros((20, 20, 3))
    table[:, :10, 0] = table[:, 10:, 2] = 1  # Push the way that the car moves.
    policy = exported(saved(tmp_path, table, "q.npy"), tmp_path, env="MountainCar-v0")
    assert assumed(policy)["binning"] == "floor"
    assert returns(policy, range(5)).mean() > -130


def test_a_flat_table_over_some_observations_takes_settings(tmp_path):
    table = np.random.default_rng(3).normal(size=(6, 2))
    settings = {"bins": "3,2", "table_axes": "2,3", "limits": "1,1,-0.3:0.3,2", "binning": "floor"}
    observations = [[9, 9, angle, speed] for angle in (-0.2, 0, 5) for speed in (-1, 1)]
    found = actions_of(saved(tmp_path, table), observations, "CartPole-v1", **settings)
    np.testing.assert_array_equal(found, table.argmax(1))


def test_a_tables_columns_span_a_continuous_action(tmp_path):
    table = np.zeros((3, 3, 3, 5))
    table[..., 3] = 1
    found = actions_of(saved(tmp_path, table), [[1.0, 0, 0]], "Pendulum-v1", binning="floor")
    assert found.tolist() == [[1]]


def test_a_table_needs_no_environment(tmp_path):
    policy = exported(saved(tmp_path, np.eye(3)[[2, 0, 1, 1]], "q_table.npy"), tmp_path)
    assert policy.agents(4).act(np.arange(4)).tolist() == [2, 0, 1, 1]


@pytest.mark.parametrize(
    ("content", "env", "message"),
    [
        (np.ones((64, 4)), "FrozenLake-v1", r"shape \[64, 4\].*Discrete\(16\).*map_name"),
        (np.full((16, 4), np.nan), "FrozenLake-v1", "holds NaN"),
        ({(-0.5, 0.0): [0, 1, 2]}, "MountainCar-v0", "-0.5, which is no index"),
        ({10**12: [0, 1, 2, 3]}, "FrozenLake-v1", "--max-checkpoint-bytes"),
        (np.ones((3,) * 6), "MountainCar-v0", "5 axes before its actions"),
        ("1,2,3,4\n1,2,3\n", "FrozenLake-v1", "rows differ in length"),
    ],
)
def test_a_table_that_cannot_be_right_is_refused(tmp_path, content, env, message):
    with pytest.raises(RollcastError, match=message):
        export_checkpoint(saved(tmp_path, content), tmp_path / "a.onnx", env=env)


def numpy_network(draw):
    """Layers for Acrobot as (matrix, bias) with a row for each input, and a way to save them."""
    numbers = np.random.default_rng(draw.getrandbits(32))
    widths = [6, *(draw.choice([3, 6, 8]) for _ in range(draw.randint(0, 2))), 3]
    has_bias, is_transposed = draw.random() < 0.8, draw.random() < 0.5
    layers = [
        (numbers.normal(size=n), numbers.normal(size=n[1]) * has_bias) for n in pairwise(widths)
    ]
    shape = draw.choice([(-1,), (-1, 1) if is_transposed else (1, -1)])
    parts = [[w.T if is_transposed else w, b.reshape(shape)][: 1 + has_bias] for w, b in layers]
    named = {
        f"{k}{n}": a for n, part in enumerate(parts, 1) for k, a in zip("Wb", part, strict=False)
    }
    content = draw.choice(
        [
            named,
            dict(sorted(named.items())),
            {"params": named, "rewards": np.arange(20.0)},
            parts,
            [array for part in parts for array in part],
            dict(zip(("weights", "biases"), zip(*parts, strict=True), strict=False)),
        ]
    )
    return layers, content, "outputs_first" if is_transposed else "inputs_first"


def test_a_random_numpy_network_gives_its_outputs(tmp_path):
    observations = np.random.default_rng(0).normal(size=(8, 6))
    for seed in range(120):
        layers, content, layout = numpy_network(random.Random(seed))
        expected = observations @ layers[0][0] + layers[0][1]
        for matrix, bias in layers[1:]:
            expected = np.tanh(expected) @ matrix + bias
        settings = {"layout": layout, "activation": "tanh", "output": "q_values"}
        found = outputs_of(
            saved(tmp_path, content), torch.tensor(observations), "Acrobot-v1", settings
        )
        np.testing.assert_allclose(found["q_values"], expected, atol=1e-4, err_msg=f"seed {seed}")


@pytest.mark.parametrize("sign", [1, -1])
def test_play_finds_which_action_one_output_stands_for(tmp_path, sign):
    path = saved(tmp_path, sign * np.array([0.1, 0.5, 10, 2]), "weights.npy")
    policy = exported(path, tmp_path, env="CartPole-v1")
    assert assumed(policy)["positive_action"] == str(int(sign > 0))
    assert returns(policy, range(3)).min() == 500


def test_augmented_random_search_keeps_its_statistics(tmp_path):
    draw, env = np.random.default_rng(4), "MountainCarContinuous-v0"
    matrix, mean, std = draw.normal(size=(1, 2)) / 9, draw.normal(size=2), draw.uniform(1, 2, 2)
    path = saved(tmp_path, {"arr_0": np.array([matrix, mean, std, None], object)[:3]}, "policy.npz")
    policy = exported(path, tmp_path, env=env, settings={"squash": "none"})
    x = gym.make(env).reset(seed=0)[0]
    np.testing.assert_allclose(policy.agent().act(x), matrix @ ((x - mean) / std), atol=1e-5)


def test_an_array_that_fits_no_layer_is_refused_by_name(tmp_path):
    content = {"W1": np.ones((4, 8)), "gain": np.ones(8), "W2": np.ones((8, 2))}
    with pytest.raises(RollcastError, match="gain fit no layer"):
        export_checkpoint(saved(tmp_path, content), tmp_path / "a.onnx", env="CartPole-v1")


def test_a_damaged_text_table_is_read_or_refused(tmp_path):
    draw, table = random.Random(0), np.random.default_rng(0).normal(size=(16, 4)).round(2)
    refused = 0
    for _ in range(150):
        text = list(
            draw.choice([",0,1,2,3\n" + rows(table, index=True), json.dumps(table.tolist())])
        )
        at = draw.randrange(len(text))
        text[at : at + draw.choice([1, 1, 999])] = draw.choice([*'[]{},;"\n\0e-9', ""])
        try:
            assert len(actions_of(saved(tmp_path, "".join(text)), range(16), "FrozenLake-v1")) == 16
        except RollcastError:
            refused += 1
    assert 50 < refused < 150


def test_a_saved_models_own_activation_is_the_first_candidate(tmp_path):
    recorded = Path(__file__).parents[1] / "trainers/recorded"
    folder = shutil.copytree(recorded / "keras-2.15/saved-model/run", tmp_path / "model")
    metadata = folder / "keras_metadata.pb"
    metadata.write_bytes(metadata.read_bytes().replace(b'"relu"', b'"selu"'))
    with pytest.raises(RollcastError, match=r"--set activation=selu\|relu"):
        export_checkpoint(folder, tmp_path / "a.onnx", settings={"actions": 3})
