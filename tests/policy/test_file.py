import hashlib
import json

import onnx
import onnxruntime
import pytest

from rollcast import Policy, RollcastError
from tests.support import policies


def edited(**changes):
    model = onnx.load_from_string(policies.echo())
    manifest = json.loads(model.metadata_props[0].value) | changes
    onnx.helper.set_model_props(model, {"rollcast": json.dumps(manifest)})
    return model.SerializeToString()


def without_manifest():
    model = onnx.load_from_string(policies.echo())
    del model.metadata_props[:]
    return model.SerializeToString()


def with_external_constant():
    model = onnx.load_from_string(policies.echo())
    tensor = onnx.TensorProto(data_type=1, dims=[1], data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="secret")
    model.graph.node.append(onnx.helper.make_node("Constant", [], ["outside"], value=tensor))
    return model.SerializeToString()


def test_the_version_is_the_start_of_the_files_hash():
    digest = hashlib.sha256(policies.CARTPOLE.read_bytes()).hexdigest()
    assert Policy.load(policies.CARTPOLE).version == digest[:16]


def test_the_file_runs_in_plain_onnx_runtime():
    session = onnxruntime.InferenceSession(policies.CARTPOLE)
    falling_right_then_left = [[0, 0, 0.1, 1], [0, 0, -0.1, -1]]
    (action,) = session.run(["action"], {"observation": falling_right_then_left})
    assert action.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "not an ONNX file"),
        (b"PK\x03\x04 a checkpoint", "run `rollcast export`"),
        (policies.CARTPOLE.read_bytes()[:9000], "truncated"),
        (without_manifest(), "no Rollcast manifest"),
        (with_external_constant(), "external data"),
        (edited(format_version=3), "policy format 3.*Upgrade"),
        (edited(pipeline=[{"steps": [{"step": "eval"}]}]), "bad manifest: pipeline"),
        (edited(pipeline=[{"steps": [{"step": "gray"}]}]), "pipeline .* cannot run"),
        (edited(choice={"rule": "gaussian"}), "cannot choose from Discrete"),
        (edited(action_space={"type": "discrete", "n": 9}), "does not match its manifest"),
        (edited(state_size=3), "does not match its manifest"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, complaint):
    with pytest.raises(RollcastError, match=complaint):
        policies.load(data)
