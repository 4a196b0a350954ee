"""The Open Inference Protocol, in each of the four ways that its tensors travel."""

import signal
import subprocess
import sys
from importlib.metadata import version

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool
from google.protobuf.json_format import MessageToDict
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from rollcast.api.open_inference.v2 import open_inference_pb2 as pb
from rollcast.policy.state import steps_in
from tests.support import open_inference, policies
from tests.support.open_inference import JSON_LENGTH, RefusedError, as_parameters, post, quest, rpc
from tests.support.processes import Server, wait_for

SERVICE = "inference.GRPCInferenceService"
ROWS = np.float32([[0, 3, 1, 2], [5, 0, 0, 1]])
ECHO = {"observation": ROWS}
TENSOR = {"name": "observation", "datatype": "FP32", "shape": [2, 4]}
LISTED = TENSOR | {"data": ROWS.ravel().tolist()}
BINARY = TENSOR | {"parameters": {"binary_data_size": 32}}


@pytest.fixture(params=open_inference.TRANSPORTS)
def infer(request, server):
    def call(*arguments, **parameters):
        return open_inference.infer(server, request.param, *arguments, **parameters)

    return call


def refused(message):
    return pytest.raises(RefusedError, match=f"^(400|INVALID_ARGUMENT) .*{message}")


@pytest.mark.parametrize("name", ["echo", "masked", "adder", "atari"])
def test_every_listed_input_is_taken_and_every_listed_output_comes(server, infer, name):
    metadata = server.http.get(f"/v2/models/{name}").json()
    over_grpc = MessageToDict(rpc(server, "ModelMetadata", pb.ModelMetadataRequest(name=name)))
    for tensor in (*over_grpc["inputs"], *over_grpc["outputs"]):
        tensor["shape"] = list(map(int, tensor["shape"]))
    assert over_grpc == metadata

    def zeros(tensor):
        return np.zeros([1, *tensor["shape"][1:]], open_inference.TYPES[tensor["datatype"]][0])

    inputs = {each["name"]: zeros(each) for each in metadata["inputs"]}
    answer = infer(name, inputs | ({"mask": ~inputs["mask"]} if "mask" in inputs else {}))
    assert answer.pop("model_version") == metadata["versions"][0]
    assert [(key, array.dtype, array.shape) for key, array in answer.items()] == [
        (each["name"], zeros(each).dtype, zeros(each).shape) for each in metadata["outputs"]
    ]


def test_only_the_named_outputs_come_in_their_order(infer):
    answer = infer("echo", ECHO, ["log_probability", "probabilities", "value", "action"])
    softmax = np.exp(ROWS) / np.exp(ROWS).sum(1, keepdims=True)
    assert list(answer)[1:] == ["log_probability", "probabilities", "value", "action"]
    assert (answer["action"].tolist(), answer["value"].tolist()) == ([1, 0], [6, 6])
    np.testing.assert_allclose(answer["probabilities"], softmax, rtol=1e-5)
    np.testing.assert_allclose(answer["log_probability"], np.log(softmax.max(1)), rtol=1e-4)


def test_a_mask_rules_actions_out(infer):
    mask = np.array([[True, False, True, False], [False, True, True, True]])
    assert infer("masked", ECHO | {"mask": mask})["action"].tolist() == [2, 3]


@pytest.mark.parametrize("dtype", ["f8", "i1", "i4", "i8"])
def test_another_datatype_is_converted(infer, dtype):
    assert infer("echo", {"observation": -ROWS.astype(dtype)})["value"].tolist() == [-6, -6]


def test_seeds_and_ids_give_the_samples_that_they_give_locally(infer):
    ids = np.uint64([1, 2**64 - 1, 2**63 + 1])
    agents = policies.load(policies.adder()).agents(3, seed=ids, agent_ids=ids, mode="sample")
    inputs = {"observation": np.ones((3, 1), "f4"), "agent_ids": ids, "seed": ids[:, None]}
    for _ in range(3):
        answer = infer("adder", inputs, mode="sample")
        np.testing.assert_array_equal(answer["action"], agents.act(inputs["observation"]))
        inputs["state"] = answer["state"]


def test_images_and_their_stacks_travel_in_large_messages(infer):
    screens = np.random.default_rng(0).integers(0, 256, (2, 11, 210, 160, 3), np.uint8)
    agents, state = policies.load(policies.atari()).agents(11, outputs="value"), {}
    for screen in screens:
        answer = infer("atari", {"observation": screen} | state, ["value", "state"])
        agents.act(screen)
        np.testing.assert_allclose(answer["value"], agents.outputs["value"], rtol=1e-5)
        state = {"state": answer["state"]}


def test_a_dicts_key_keeps_its_name_and_the_optional_input_gets_a_prefix(server, infer):
    server.upload("quest", quest())
    names = [each["name"] for each in server.http.get("/v2/models/quest").json()["inputs"]]
    assert names[:4] == ["state", "mission", "rollcast.state", "reset"]
    inputs = {"state": np.float32([[10], [20]]), "mission": np.array(["go → right", ""], object)}
    first = infer("quest", inputs)
    second = infer("quest", inputs | {"rollcast.state": first["state"]})
    assert first["action"].tolist() == second["action"].tolist() == [[14], [20]]
    assert [steps_in(answer["state"]).tolist() for answer in (first, second)] == [[1, 1], [2, 2]]
    graph_inputs = {"position": np.float32([[1]]), "words": np.int64([[2, 3]])}
    assert infer("quest", graph_inputs, preprocessed=True)["action"].tolist() == [[6]]


def test_an_agent_stays_on_its_version_until_it_resets_or_upgrades(server, infer, request):
    name, ones = f"v-{request.node.callspec.id}", {"observation": np.ones((2, 1), "f4")}
    old = server.upload(name, policies.adder())
    server.http.put(f"/policies/{name}/aliases/stable", json={"version": old}).raise_for_status()
    held = ones | {"state": infer(name, ones)["state"]}
    new = server.upload(name, policies.adder(10))
    for label, answered, gain in [("", new, 10), ("@stable", old, 1), (f"@{old}", old, 1)]:
        answer = infer(name + label, ones)
        assert (answer["model_version"], answer["action"][0]) == (answered, gain)
    assert server.http.get(f"/v2/models/{name}/versions/stable").json()["versions"] == [old, new]
    assert infer(name, held)["model_version"] == old
    mixed = infer(name, held | {"reset": np.array([False, True])})
    assert (mixed["version"].tolist(), mixed["action"].tolist()) == ([old, new], [[2], [10]])
    assert infer(name, held, upgrade=True)["action"].tolist() == [[10], [10]]


def test_a_split_alias_names_each_agents_version_and_blames_none_for_its_outputs(server):
    old = server.upload("split", policies.slow(side=1, products=1))
    new = server.upload("split", policies.echo())
    weights = {"weights": {new: 60, old: 40}}
    server.http.put("/policies/split/aliases/latest", json=weights).raise_for_status()
    answer = open_inference.infer(
        server, "raw", "split", {"observation": ROWS.repeat(50, 0)}, seed=1
    )
    assert (set(answer["version"]), answer["action"].tolist()) == ({old, new}, [1] * 50 + [0] * 50)
    assert [row[:8].tobytes().hex() for row in answer["state"]] == answer["version"].tolist()
    assert ("probabilities" in answer, "value" in answer) == (True, False)
    assert server.metric("rollcast_version_errors_total", policy="split") == 0


def test_an_agent_that_is_forced_off_its_version_is_marked_as_moved(server, infer, request):
    name = f"forced-{request.node.callspec.id}"
    inputs = {"observation": np.ones((2, 1), "f4"), "agent_ids": np.uint64([9, 0])}
    server.upload(name, policies.adder())
    before = infer(name, inputs)
    forced = {"version": server.upload(name, policies.adder(10)), "force": True}
    server.http.put(f"/policies/{name}/aliases/latest", json=forced).raise_for_status()
    after = infer(name, inputs | {"state": before["state"], "reset": np.array([False, True])})
    assert (before["moved"].tolist(), after["moved"].tolist()) == ([False, False], [True, False])
    assert after["action"].tolist() == [[10], [10]]


def test_rewards_add_up_to_the_returns_that_the_metrics_show(server, infer):
    def total():
        return server.metric("rollcast_version_positive_returns_total", policy="echo")

    before, inputs = total(), ECHO | {"reward": np.float32([1.5, 20])}
    for reset in ([False, False], [False, False], [True, False]):
        inputs["state"] = infer("echo", inputs | {"reset": np.array(reset)})["state"]
    assert total() - before == 3


def test_an_output_that_an_agents_version_lacks_is_left_out_unless_it_is_named(server):
    def infer(*arguments):
        return open_inference.infer(server, "json", "grown", *arguments)

    server.upload("grown", policies.slow(side=1, products=1))
    held = ECHO | {"state": infer(ECHO)["state"]}
    server.upload("grown", policies.echo())
    assert ("value" in infer(ECHO), "value" in infer(held)) == (True, False)
    with refused("no output 'value'"):
        infer(held, ["value"])


def test_a_bad_row_refuses_the_request_or_is_skipped(infer):
    inputs = {"observation": np.float32([[0, np.nan, 0, 0], [0, 0, 1, 0]])}
    with refused(r"NaN or an infinity, in row 0"):
        infer("echo", inputs)
    answer = infer("echo", inputs, skip_invalid=True)
    assert (answer["action"][1], answer["skipped"][1]) == (2, "")
    assert "NaN" in answer["skipped"][0]
    with refused("ask for the output 'skipped'"):
        infer("echo", inputs, ["action"], skip_invalid=True)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({"observation": ROWS[:, :3]}, {}, r"must have shape \[4\] for each agent, but has \[3\]"),
        ({"observation": ROWS[0]}, {}, "The first axis counts agents"),
        ({"observation": ROWS[:0]}, {}, r"has the shape \[0, 4\]"),
        ({"observation": ROWS.astype("u1")}, {}, "must have dtype float32, but has uint8"),
        ({}, {}, "needs the observations"),
        ({"observations": ROWS}, {}, "no input 'observations'.* Did you mean 'observation'"),
        (ECHO | {"mask": ROWS > 0}, {}, "no input 'mask'"),
        (ECHO | {"state": ROWS}, {}, "state is not one"),
        (ECHO | {"reset": np.array([True])}, {}, "reset needs one flag for each of the 2 agents"),
        (ECHO | {"reset": np.float32([0.5, 0])}, {}, "'reset' needs BOOL for each agent"),
        (ECHO | {"agent_ids": np.int64([3, 3])}, {}, "3 comes twice"),
        (ECHO | {"agent_ids": np.int64([[1, 2]])}, {}, "'agent_ids' needs an integer for each"),
        (ECHO | {"reward": np.float32([1])}, {}, "rewards needs one number for each of the 2"),
        (ECHO | {"seed": np.int64([-1])}, {}, "seed takes whole numbers"),
        (ECHO | {"seed": np.int64([1])}, {"seed": 1}, "an input or a parameter, not both"),
        (ECHO, {"outputs": ["actions"]}, "no output 'actions'.* Did you mean 'action'"),
        (ECHO, {"outputs": ["action", "action"]}, "output 'action' comes twice"),
        (ECHO, {"mode": "best"}, "mode is 'greedy' or 'sample', not 'best'"),
        (ECHO, {"seed": 1.5}, "'seed' of the request must be an integer"),
        (ECHO, {"upgrade": "false"}, "'upgrade' of the request must be true or false"),
        (ECHO, {"temperature": 0.5}, "'temperature' of the request does not exist"),
        (ECHO, {"sequence_start": True}, "does not support the sequence extension"),
    ],
)
def test_a_bad_request_is_refused_by_name_and_counted(server, infer, inputs, options, message):
    before = server.metric("rollcast_act_errors_total", code="INVALID_ARGUMENT")
    with refused(message):
        infer("echo", inputs, **options)
    assert server.metric("rollcast_act_errors_total", code="INVALID_ARGUMENT") == before + 1


def test_rest_takes_nested_data_and_mixes_binary_with_json(server):
    reset = {"name": "reset", "datatype": "BOOL", "shape": [2], "data": [0, True]}
    seed = {"name": "seed", "datatype": "UINT8", "shape": [1], "data": [7.0], "parameters": None}
    outputs = [{"name": "value", "parameters": {"binary_data": False}}, {"name": "action"}]
    body = {"id": "a", "model_name": "echo", "parameters": {"binary_data_output": True}}
    for first, binary in [
        (TENSOR | {"data": ROWS.tolist()}, b""),
        (BINARY, ROWS.tobytes()),
        (
            BINARY | {"datatype": "FP16", "parameters": {"binary_data_size": 16}},
            ROWS.astype("f2").tobytes(),
        ),
    ]:
        request = body | {"inputs": [reset, first, seed], "outputs": outputs}
        response, rest = post(server, "echo", request, binary)
        assert (response["id"], response["outputs"][0]["data"]) == ("a", [6, 6])
        assert np.frombuffer(rest, "<i8").tolist() == [1, 0]


def text_input(size):
    return BINARY | {"datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": size}}


@pytest.mark.parametrize(
    ("tensor", "binary", "message"),
    [
        (LISTED | {"shape": [3, 4]}, b"", r"has 8 elements, but FP32 of shape \[3, 4\] needs 12"),
        (LISTED | {"shape": [-1, 4]}, b"", "every length must be at least 1"),
        (LISTED | {"shape": []}, b"", "It needs a first axis"),
        (LISTED | {"shape": [1, 2**62]}, b"", "has 8 elements"),
        (LISTED | {"datatype": "BF16"}, b"", "the datatype 'BF16'"),
        (LISTED | {"data": ROWS.T.tolist()}, b"", r"neither flat nor nested as \[2, 4\]"),
        (LISTED | {"data": ["1"] * 8}, b"", "a value that is not FP32"),
        (LISTED | {"data": [10**400] * 8}, b"", "a value that is not FP32"),
        (LISTED | {"data": [None] * 8}, b"", "holds a NaN"),
        (LISTED | {"datatype": "INT8", "data": [128] * 8}, b"", "a value that is not INT8"),
        (LISTED | {"datatype": "INT64", "data": [0.5] * 8}, b"", "a value that is not INT64"),
        (LISTED | {"datatype": "BOOL"}, b"", "a value that is not BOOL"),
        (LISTED | {"datatype": "BYTES"}, b"", "one text per agent"),
        (LISTED | {"values": []}, b"", "inputs.0.values: there is no such field"),
        (TENSOR | {"parameters": {"shared_memory_region": "a"}}, b"", "shared memory extension"),
        (TENSOR, b"", "either a list in data or"),
        (LISTED | BINARY, bytes(32), "either a list in data or"),
        (BINARY, bytes(31), "is 32, but 31 bytes are left"),
        (BINARY, bytes(35), "last 3 bytes belong to no input"),
        (BINARY | {"shape": [1, 4]}, bytes(32), "has 32 bytes, but FP32 of shape .* needs 16"),
        (text_input(6), b"\3\0\0\0go", "each after its 4-byte length"),
        (text_input(5), b"\1\0\0\0\xff", "not text in UTF-8"),
    ],
)
def test_a_rest_tensor_is_held_to_what_it_declares(server, tensor, binary, message):
    with refused(message):
        post(server, "echo", {"inputs": [tensor]}, binary)


@pytest.mark.parametrize(
    ("body", "headers", "message"),
    [
        ({"inputs": [LISTED, LISTED]}, {}, "input 'observation' comes twice"),
        ({"inputs": [LISTED], "model_name": "adder"}, {}, "model_name is not the path's"),
        ({"instances": []}, {}, "Bad request"),
        ({"inputs": [LISTED]}, {JSON_LENGTH: "0"}, "must be the length of the JSON"),
        ({"inputs": [LISTED]}, {JSON_LENGTH: "-1"}, "must be the length of the JSON"),
        ({"inputs": [LISTED]}, {JSON_LENGTH: "9"}, "Invalid JSON"),
        ({"inputs": [LISTED]}, {JSON_LENGTH: "9999"}, "but the whole body has"),
    ],
)
def test_a_bad_rest_body_is_refused(server, body, headers, message):
    with refused(message):
        post(server, "echo", body, headers=headers)


@pytest.mark.parametrize(
    ("tensor", "raw", "message"),
    [
        ({"contents": {"fp64_contents": [0] * 8}}, [], "in contents.fp32_contents or in raw"),
        ({"contents": {"fp32_contents": [0] * 7}}, [], "has 7 elements"),
        ({"datatype": "INT8", "contents": {"int_contents": [128] * 8}}, [], "not INT8"),
        ({"datatype": "FP16", "contents": {"fp32_contents": [0] * 8}}, [], "' in raw_input"),
        ({"contents": {"fp32_contents": [0] * 8}}, [bytes(32)], "may not have contents"),
        ({}, [bytes(32)] * 2, "an entry for each of the 1 inputs, but has 2"),
        ({}, [b""], "has 0 bytes"),
        ({"parameters": as_parameters(binary_data_size=1)}, [bytes(32)], "not the size"),
        ({"parameters": as_parameters(shared_memory_region="a")}, [], "shared memory"),
    ],
)
def test_a_grpc_tensor_is_held_to_what_it_declares(server, tensor, raw, message):
    fields = {"model_name": "echo", "inputs": [TENSOR | tensor], "raw_input_contents": raw}
    with refused(message):
        rpc(server, "ModelInfer", pb.ModelInferRequest(**fields))


def test_grpc_refuses_a_broken_message_and_answers_typed_contents_as_bytes_if_asked(server):
    request = pb.ModelInferRequest(
        model_name="echo",
        inputs=[TENSOR | {"contents": {"fp32_contents": LISTED["data"]}}],
        parameters=as_parameters(binary_data_output=True),
    )
    assert rpc(server, "ModelInfer", request).raw_output_contents[0] == np.int64([1, 0]).tobytes()
    with refused("not a ModelInferRequest, or is truncated"):
        rpc(server, "ModelInfer", request.SerializeToString()[:-1])


VALUES = st.sampled_from([0, 1, -1, 0.5, 2**64, 1e300, np.nan, np.inf, True, None, "a", [1], {}])
INPUTS = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["mask", "state", "reset", "seed", "agent_ids", "reward"]),
        "datatype": st.sampled_from(list(open_inference.TYPES)),
        "shape": st.sampled_from([[1], [2], [2], [2, 1], [2, 4], [2, 32], [2, 1, 1]]),
    }
)


@settings(max_examples=400)
@given(INPUTS, VALUES, st.sampled_from([None, b"\0", b"\1", b"\xff"]), st.booleans())
def test_no_optional_input_makes_the_server_fail(server, tensor, value, byte, skip_invalid):
    count, binary = int(np.prod(tensor["shape"])), b""
    if byte:
        binary = byte * count * np.dtype(open_inference.TYPES[tensor["datatype"]][0]).itemsize
    tensor |= (
        {"parameters": {"binary_data_size": len(binary)}} if byte else {"data": [value] * count}
    )
    body = {"inputs": [LISTED, tensor], "parameters": {"skip_invalid": skip_invalid}}
    try:
        outcome = post(server, "masked" if tensor["name"] == "mask" else "echo", body, binary)
        outcome = outcome[0]["outputs"][0]["shape"]
    except RefusedError as error:
        outcome = str(error)[:3]
    assert outcome in ([2], "400")


def test_too_many_agents_are_refused_before_their_elements_are_read(server):
    tensor, limit = TENSOR | {"shape": [16_385, 4]}, r" .*16,385 .*\(--max-agents\)"
    with pytest.raises(RefusedError, match=f"^RESOURCE_EXHAUSTED{limit}"):
        rpc(server, "ModelInfer", pb.ModelInferRequest(model_name="echo", inputs=[tensor]))
    with pytest.raises(RefusedError, match=f"^400{limit}"):
        post(server, "echo", {"inputs": [tensor]})
    unparsable = b'{"inputs": [{"shape": [16385, 4], "data": ['.ljust(2 << 20, b"x")
    response = server.http.post("/v2/models/echo/infer", content=unparsable)
    assert "--max-agents" in response.json()["error"]


def test_large_json_is_parsed_in_another_process_and_binary_tensors_are_not(tmp_path):
    def helpers():
        return [each for each, line in server.command_lines().items() if "spawn_main" in line]

    inputs = {"observation": np.random.default_rng(0).random((16_000, 32), np.float32)}
    with Server.acting(tmp_path / "data", *policies.saved(tmp_path, e=policies.echo(32))) as server:
        for transport, count in [("binary", 0), ("json", 1)]:
            answer = open_inference.infer(server, transport, "e", inputs, ["action"])
            np.testing.assert_array_equal(answer["action"], inputs["observation"].argmax(1))
            assert len(helpers()) == count


def test_every_error_at_v2_has_the_protocols_body(server):
    for method, path, status in [
        ("GET", "/v2/nothing", 404),
        ("GET", "/v2/models/echo/infer", 405),
        ("GET", "/v2/models/nobody", 404),
        ("GET", "/v2/models/echo/versions/nothing/ready", 404),
        ("GET", "/v2/models/a%20b", 400),
        ("POST", "/v2/models/echo/infer", 400),
    ]:
        response = server.http.request(method, path)
        assert (response.status_code, list(response.json())) == (status, ["error"]), path
    assert server.http.get("/v20").headers["content-type"] == "application/problem+json"


def test_the_server_describes_itself_and_is_reflected(server, channel):
    expected = {"name": "rollcast", "version": version("rollcast")}
    expected["extensions"] = ["binary_tensor_data"]
    assert server.http.get("/v2").json() == MessageToDict(rpc(server, "ServerMetadata")) == expected
    database = ProtoReflectionDescriptorDatabase(channel)
    assert SERVICE in database.get_services()
    assert len(descriptor_pool.DescriptorPool(database).FindServiceByName(SERVICE).methods) == 6
    health = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=SERVICE)
    )
    assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_each_call_needs_its_own_right_and_inference_is_not_logged(tmp_path):
    def over_rest(method, path, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        body = {"inputs": [LISTED]} if method == "POST" else None
        return server.http.request(method, f"/v2{path}", json=body, headers=headers).status_code

    def over_grpc(method, request, token):
        try:
            return rpc(server, method, request, token) and 200
        except RefusedError as error:
            return {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403}[str(error).split()[0]]

    model, raw = "/models/cartpole", {"inputs": [TENSOR], "raw_input_contents": [ROWS.tobytes()]}
    flags = ["--act-token", "player", "--manage-token", "operator"]
    with (
        (tmp_path / "log").open("w") as log,
        Server.acting(tmp_path / "data", policies.CARTPOLE, *flags, stderr=log) as server,
    ):
        for verb, path, method, fields, expected in [
            ("GET", "/health/live", "ServerLive", {}, [200, 200, 200, 200]),
            ("GET", "/health/ready", "ServerReady", {}, [200, 200, 200, 200]),
            ("GET", "", "ServerMetadata", {}, [401, 401, 200, 200]),
            ("GET", model, "ModelMetadata", {"name": "cartpole"}, [401, 401, 200, 200]),
            ("GET", f"{model}/ready", "ModelReady", {"name": "cartpole"}, [401, 401, 200, 200]),
            (
                "POST",
                f"{model}/infer",
                "ModelInfer",
                {"model_name": "cartpole"} | raw,
                [401, 401, 403, 200],
            ),
        ]:
            tokens, request = [None, "wrong", "operator", "player"], getattr(pb, f"{method}Request")
            assert [over_rest(verb, path, token) for token in tokens] == expected
            assert [over_grpc(method, request(**fields), token) for token in tokens] == expected
    logged = (tmp_path / "log").read_text()
    assert ("/infer 403" in logged, "/infer 200" in logged) == (True, False)


def test_a_draining_server_is_live_but_not_ready(tmp_path):
    with (
        Server.acting(tmp_path, policies.CARTPOLE, "--drain-seconds", 100) as server,
        grpc.insecure_channel(server.grpc) as channel,
    ):
        assert server.http.get("/v2/health/ready").json()["ready"]
        # An open call keeps the server draining.
        watch = health_pb2_grpc.HealthStub(channel).Watch(
            health_pb2.HealthCheckRequest(service=SERVICE)
        )
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        server.process.send_signal(signal.SIGTERM)
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        for path in ("/v2/health/ready", "/v2/models/cartpole/ready"):
            response = server.http.get(path)
            assert (response.status_code, response.json()) == (
                503,
                {"error": "The server is draining."},
            )
        assert server.http.get("/v2/health/live").json() == {"live": True}
        watch.cancel()
        assert server.process.wait(120) == 0


def test_a_server_with_no_policy_and_no_store_is_not_ready(tmp_path):
    def readiness():
        return server.http.get("/v2/health/ready").status_code, rpc(server, "ServerReady").ready

    with Server.acting(data := tmp_path / "data") as server:
        assert readiness() == (200, True)
        data.rename(tmp_path / "moved")
        data.write_text("no folder")
        wait_for(lambda: readiness() == (503, False))
        assert rpc(server, "ServerLive").live


def test_the_public_modules_leave_the_protocols_names_free_for_tritonclient():
    code = f"""
from google.protobuf import descriptor_pool
from rollcast import *
from rollcast_client import *
import rollcast.v1.policy_pb2_grpc
descriptor_pool.Default().FindServiceByName("rollcast.v1.PolicyService")
try:
    descriptor_pool.Default().FindServiceByName({SERVICE!r})
except KeyError:
    print("free")
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"free\n"
