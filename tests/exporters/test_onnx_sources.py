"""Other programs' ONNX files: weights in a second file, fixed batches, and Godot's clamp."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch
from onnx.external_data_helper import set_external_data
from torch import nn

from rollcast import Policy, RollcastError
from rollcast.local.options import Callbacks
from rollcast.local.policies import as_policy, export_into
from rollcast.policy.file import operators_in
from rollcast_exporters.checkpoint import open_checkpoint
from tests.support.exporting import assumed, exported

WEIGHTS = np.float32([[0, 0], [0, 0], [0, 1], [0, 1]])


def with_external_weights(folder, location="model.onnx.data", **place):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 18]> '
        "g (float[n,4] x) => (float[n,2] logits) { logits = MatMul(x, w) }"
    )
    weights = onnx.numpy_helper.from_array(WEIGHTS, "w")
    set_external_data(weights, location, **({"offset": 8, "length": 32} | place))
    weights.ClearField("raw_data")
    model.graph.initializer.append(weights)
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    (folder / "model.onnx.data").write_bytes(bytes(8) + WEIGHTS.tobytes())
    return folder / "model.onnx"


def test_weights_beside_the_file_are_merged_at_export_and_nowhere_else(tmp_path):
    file = with_external_weights(tmp_path)
    with pytest.raises(RollcastError, match="external data"):
        Policy.load(file)
    assert as_policy(file) is None
    policy = export_into(file.parent, file, file.name, Callbacks())
    assert policy.agents(2).act([[0, 0, 1, 0], [0, 0, -1, 0]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"location": "../outside"}, "only files beside it"),
        ({"location": "..\\outside"}, "only files beside it"),
        ({"location": "{folder}/outside"}, "only files beside it"),
        ({"location": ""}, "only files beside it"),
        ({"location": "link"}, "a link to another folder"),
        ({"location": "absent"}, "absent, which is not beside it"),
        ({"length": 33}, "truncated or damaged"),
        ({"offset": -1}, "truncated or damaged"),
    ],
)
def test_weights_anywhere_else_are_refused(tmp_path, options, message):
    options = {k: v.format(folder=tmp_path) if k == "location" else v for k, v in options.items()}
    file = with_external_weights(tmp_path / "run", **options)
    (tmp_path / "outside").write_bytes(bytes(64))
    (tmp_path / "run/link").symlink_to(tmp_path / "outside")
    with pytest.raises(RollcastError, match=message):
        open_checkpoint(file, 1 << 20)


@pytest.mark.parametrize("blobs", ["models--lab--pole/blobs", "blobs/ab"])
def test_weights_are_followed_into_the_hubs_cache(tmp_path, blobs):
    (folder := tmp_path / "models--lab--pole/snapshots/0").mkdir(parents=True)
    (tmp_path / blobs).mkdir(parents=True)
    file, data = with_external_weights(folder), folder / "model.onnx.data"
    data.symlink_to(data.rename(tmp_path / blobs / "abcd"))
    assert open_checkpoint(file, 32).content.graph.initializer[0].raw_data == WEIGHTS.tobytes()


def test_external_weights_count_towards_the_size_limit_and_the_hash(tmp_path):
    file = with_external_weights(tmp_path)
    with pytest.raises(RollcastError, match="limit of 31 bytes"):
        open_checkpoint(file, 31)
    before = open_checkpoint(file, 32).sha256
    (tmp_path / "model.onnx.data").write_bytes(bytes(40))
    assert open_checkpoint(file, 32).sha256 != before


class Recurrent(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 5, layers), nn.Linear(5, 2)

    def forward(self, observation, hidden, cell):
        latent, (hidden, cell) = self.lstm(observation.unsqueeze(0), (hidden, cell))
        return self.head(latent.squeeze(0)), hidden, cell


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("layers", "is_traced"), [(2, True), (1, True), (2, False)])
def test_each_agent_of_a_recurrent_graph_for_one_row_has_its_own_memory(
    tmp_path, layers, is_traced
):
    torch.manual_seed(0)
    network = Recurrent(layers).eval().requires_grad_(False)
    torch.onnx.export(
        network,
        (torch.zeros(1, 3), torch.zeros(layers, 1, 5), torch.zeros(layers, 1, 5)),
        tmp_path / "theirs.onnx",
        input_names=["obs", "h_in", "c_in"],
        output_names=["action", "h_out", "c_out"],
        dynamo=not is_traced,
    )
    policy = exported(tmp_path / "theirs.onnx", tmp_path)
    assert assumed(policy) == {"state": "h_in:h_out,c_in:c_out"}
    assert "Loop" not in operators_in(onnx.load(tmp_path / "policy.onnx"))

    agents, memory = policy.agents(3), torch.zeros(2, layers, 3, 5)
    for step, observations in enumerate(torch.randn(8, 3, 3)):
        starts = step % np.array([2, 3, 7]) == 0
        memory[:, :, starts] = 0
        expected, memory[0], memory[1] = network(observations, *memory)
        found = agents.act(observations.numpy(), reset=starts)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def test_memory_under_other_names_is_pointed_out_and_can_be_set(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 13]>
        g (float[1,1,4] x, float[2,1,4] a) => (float[1,2] logits, float[2,1,4] b)
        <int64[2] flat = {1,8}, float[8,2] w = {0,0, 0,0, 0,1, 0,0, 0,0, 0,0, 0,0, 0,0}> {
            b = Add(a, x)
            row = Reshape(b, flat)
            logits = MatMul(row, w)
        }"""
    )
    onnx.save(model, file := tmp_path / "theirs.onnx")
    notes = exported(file, tmp_path).manifest.provenance.notes
    assert any("--set state=IN:OUT" in note for note in notes)
    agents = exported(file, tmp_path, env="CartPole-v1", settings={"state": "a:b"}).agents(2)
    agents.act([[0, 0, 3, 0], [0, 0, -3, 0]])
    assert agents.act([[0, 0, -1, 0], [0, 0, 1, 0]]).tolist() == [1, 0]


def test_godots_continuous_actions_are_clamped_as_by_its_plugin(checkpoints, tmp_path):
    file = checkpoints / "published/godot/ballchase/BallChase.onnx"
    session = onnxruntime.InferenceSession(file)
    observations = np.random.default_rng(0).random((20, session.get_inputs()[0].shape[1]), "f")
    (raw,) = session.run(["output"], {"obs": observations, "state_ins": np.zeros(20, "f")})
    assert np.abs(raw).max() > 2
    policy = exported(file, tmp_path)
    np.testing.assert_allclose(policy.agents(20).act(observations), raw.clip(-1, 1), atol=1e-5)
    assert assumed(policy)["clamp"] == "true"
