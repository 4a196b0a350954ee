"""NVIDIA's unmodified tritonclient, against a server that only acts."""

import os
import pickle
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from rollcast import Policy
from tests.support import policies
from tests.support.needs import require
from tests.support.open_inference import RefusedError, quest
from tests.support.processes import REPOSITORY, Server

PYTHON = REPOSITORY / ".venv-tritonclient/bin/python"
VARIABLES = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
ONE = {"observation": np.float32([[0, 0, 0.1, 1]])}


@pytest.fixture(scope="module")
def driver():
    require(PYTHON.parents[1].joinpath("installed").exists(), "tritonclient: `make tritonclient`")
    command = [PYTHON, Path(__file__).with_name("tritonclient_driver.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=VARIABLES, **pipes) as process:
        yield process


@pytest.fixture(scope="module")
def server(driver, data):
    files = policies.saved(data, adder=policies.adder(), quest=quest())
    flags = ["--act-token", "player", "--render-token", "viewer", "--max-message-bytes", 100_000]
    with Server.acting(data / "store", policies.CARTPOLE, *files, *flags) as running:
        yield running


@pytest.fixture(params=["binary", "json", "grpc"])
def transport(request):
    return request.param


@pytest.fixture
def triton(driver, server, transport):
    """Calls a method of its `InferenceServerClient`."""
    address = server.grpc if transport == "grpc" else server.url.removeprefix("http://")

    def call(method, *arguments, token="player", **options):
        options["headers"] = {"authorization": f"Bearer {token}"} if token else None
        pickle.dump((transport, address, method, arguments, options), driver.stdin)
        driver.stdin.flush()
        result, error = pickle.load(driver.stdout)
        if error:
            raise RefusedError(error)
        return result

    return call


def test_it_gets_the_actions_that_the_policy_gives_locally(triton):
    observations = np.random.default_rng(0).normal(0, 0.2, (200, 4)).astype(np.float32)
    policy = Policy.load(policies.CARTPOLE)
    for mode in ("greedy", "sample"):
        options = {"parameters": {"mode": mode, "seed": 7}, "request_id": "tick 3"}
        answer = triton("infer", "cartpole", {"observation": observations}, ["action"], **options)
        expected = policy.agents(200, mode=mode, seed=7).act(observations)
        assert set(expected) == {0, 1}
        np.testing.assert_array_equal(answer["action"], expected, strict=True)
        assert (answer["id"], answer["model_version"]) == ("tick 3", policy.version)


def test_state_carries_an_agents_memory(triton):
    inputs = {"observation": np.float32([[1], [2]])}
    for expected in ([[1], [2]], [[2], [4]], [[3], [6]]):
        answer = triton("infer", "adder", inputs, ["action", "state"])
        assert answer["action"].tolist() == expected
        inputs["state"] = answer["state"]
    inputs["reset"] = np.array([True, False])
    assert triton("infer", "adder", inputs)["action"].tolist() == [[1], [8]]


def test_a_dict_with_text_is_answered(triton):
    inputs = {"state": np.float32([[10], [20]]), "mission": np.array(["go left", "go"], object)}
    answer = triton("infer", "quest", inputs)
    assert answer["action"].tolist() == [[13], [21]]
    assert answer["version"].tolist() == [answer["model_version"].encode()] * 2


def test_health_needs_no_token_and_metadata_takes_any(triton):
    assert triton("is_server_live", token=None)
    assert triton("is_server_ready", token=None)
    assert triton("is_model_ready", "cartpole", "latest", token="viewer")
    assert not triton("is_model_ready", "nobody", token="viewer")
    assert triton("get_server_metadata", token="viewer")["extensions"] == ["binary_tensor_data"]
    first = triton("get_model_metadata", "cartpole", token="viewer")["inputs"][0]
    assert (first["name"], first["datatype"]) == ("observation", "FP32")
    assert list(map(int, first["shape"])) == [-1, 4]


@pytest.mark.parametrize(
    ("options", "statuses", "message"),
    [
        (
            {"inputs": {"observation": np.zeros((2, 3), np.float32)}},
            "400|INVALID_ARGUMENT",
            r"observation must have shape \[4\] for each agent, but has \[3\]",
        ),
        ({"token": None}, "401|UNAUTHENTICATED", "This server needs its token"),
        ({"token": "viewer"}, "403|PERMISSION_DENIED", "This token has no right to act"),
        ({"model": "cartpol"}, "404|NOT_FOUND", "There is no policy 'cartpol'. Did you mean"),
        ({"model_version": "1"}, "404|NOT_FOUND", "The policy 'cartpole' has no version '1'"),
        (
            {"inputs": {"observation": np.zeros((7000, 4), np.float32)}},
            "413|RESOURCE_EXHAUSTED",
            r"The \w+'s bytes: .* \(--max-message-bytes\)",
        ),
        ({"sequence_id": 5}, "400|INVALID_ARGUMENT", "The parameter 'seq.* the sequence extension"),
        ({"priority": 1}, "400|INVALID_ARGUMENT", "The parameter 'priority' .* is refused"),
        (
            {"outputs": ["probabilities"], "output_options": {"class_count": 2}},
            "400|INVALID_ARGUMENT",
            "The parameter 'classification' of the output 'probabilities' is refused",
        ),
    ],
)
def test_it_shows_why_a_request_is_refused(triton, options, statuses, message):
    with pytest.raises(RefusedError, match=rf"^\[(StatusCode\.)?({statuses})\] {message}"):
        triton("infer", **{"model": "cartpole", "inputs": ONE} | options)


@pytest.mark.parametrize(
    ("call", "extension"),
    [
        (("register_system_shared_memory", "region", "/key", 16), "shared memory"),
        (("get_model_config", "cartpole"), "model configuration"),
        (("get_model_repository_index",), "model repository"),
        (("get_inference_statistics", "cartpole"), "statistics"),
    ],
)
def test_another_extension_is_refused_by_name(triton, call, extension):
    with pytest.raises(RefusedError, match=f"does not support the {extension} extension"):
        triton(*call)


def test_compression_works_on_grpc_and_is_refused_on_rest(triton, transport):
    if transport == "grpc":
        assert triton("infer", "cartpole", ONE, compression_algorithm="gzip")["action"] == [1]
    else:
        answer = triton("infer", "cartpole", ONE, response_compression_algorithm="gzip")
        assert answer["action"] == [1]
        with pytest.raises(RefusedError, match=r"not support compression \(Content-Encoding: gzip"):
            triton("infer", "cartpole", ONE, request_compression_algorithm="gzip")


def test_the_documented_examples_run(driver, tmp_path):
    page = (REPOSITORY / "docs/open-inference.md").read_text()
    (python,), (_, curl) = (re.findall(f"```{k}\n(.*?)```", page, re.S) for k in ("python", "sh"))
    with Server.acting(tmp_path, policies.CARTPOLE) as server:
        script = python.replace("127.0.0.1:50051", server.grpc)
        assert subprocess.check_output([PYTHON, "-c", script], env=VARIABLES) == b"[1 0]\n" * 2
        command = curl.replace("http://127.0.0.1:8000", server.url)
        assert b'"shape":[2],"data":[1,0]' in subprocess.check_output(["sh", "-ec", command])
