import socket

import numpy as np
import onnx
import pytest

from rollcast import Client, HttpClient, RollcastError
from tests.support import policies
from tests.support.caps import cap_memory
from tests.support.processes import Server

pytestmark = pytest.mark.timeout(120, func_only=True)

LIMITS = {
    "max-policy-bytes": 100_000,
    "max-state-bytes": 10_000,
    "max-graph-bytes": 200_000_000,
    "max-queued-jobs": 1,
    "max-episode-steps": 50,
}
SPACES = {
    "observation_space": {"type": "box", "shape": [1]},
    "action_space": {"type": "box", "shape": [1]},
    "choice": {"rule": "deterministic"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = [f"--{name}={value}" for name, value in LIMITS.items()]
    data = tmp_path_factory.mktemp("data")
    with Server(data, policies.CARTPOLE, "--workers", 0, *flags) as running:
        cap_memory(running, 1e9)
        yield running


@pytest.fixture(autouse=True)
def _the_server_goes_on(client):
    yield
    assert client.agent("cartpole").act([0, 0, 0.1, 1]) == 1


def policy(body, constants=None):
    graph = f"(float[n,1] observation) => (float[n,1] action) {{ {body} }}"
    return policies.build(graph, constants, **SPACES)


def swelling():
    """It makes as many numbers as its observation says."""
    return policy(
        """largest = ReduceMax<keepdims=0>(observation)
        numbers = Range(zero, largest, one)
        total = ReduceSum(numbers)
        action = Add(observation, total)""",
        {"zero": np.float32(0), "one": np.float32(1)},
    )


def with_weights_elsewhere():
    model = onnx.load_from_string(policy("action = Add(observation, w)", {"w": np.float32([1])}))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "weights.bin")
    return model.SerializeToString()


HUGE = """all = ConstantOfShape(shape)  some = Add(all, observation)
    total = ReduceSum<keepdims=0>(some)  action = Add(observation, total)"""
ENDLESS = """action = Loop(count, yes, observation) <body = turn (int64 i, bool on, float[n,1] x)
    => (bool still, float[n,1] y) { still = Identity(on)  y = Neg(x) }>"""


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (policy(HUGE, {"shape": [10**9, 1, 1]}), "memory"),
        (policy(ENDLESS, {"count": 2**62, "yes": True}), "--allow-loops"),
        (
            policy("action = Concat<axis=1>(observation, observation)"),
            "does not match its manifest",
        ),
        (policy("action = Nonsense(observation)"), "cannot load"),
        (with_weights_elsewhere(), "external data"),
        (bytes(100_001), "--max-policy-bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_graph_that_would_do_harm_never_goes_live(server, data, complaint):
    response = server.http.put("/policies/cartpole", content=iter([data]))
    assert (response.is_client_error, complaint in response.json()["detail"]) == (True, True), (
        response.text
    )


def test_a_push_far_over_the_limit_names_it(server, tmp_path):
    (tmp_path / "huge.onnx").write_bytes(bytes(30_000_000))
    with pytest.raises(RollcastError, match="--max-policy-bytes"):
        HttpClient(server.url).push(tmp_path / "huge.onnx")


def test_a_graph_that_swells_on_some_input_fails_that_call_alone(server, client):
    server.upload("swelling", swelling())
    agent = client.agent("swelling")
    with pytest.raises(RollcastError, match="--max-graph-bytes"):
        agent.act([1e9])
    assert agent.act([3.0]) == 6


def test_a_pipeline_that_swells_is_refused_before_it_runs(server, client):
    steps = [{"step": "resize", "height": side, "width": side} for side in (4096, 1)]
    data = policies.build(
        "(uint8[n,1,1,1] observation) => (float[n,1] action) {"
        "flat = Flatten(observation)  action = Cast<to=1>(flat) }",
        **SPACES | {"observation_space": {"type": "box", "shape": [1, 1, 1], "dtype": "uint8"}},
        pipeline=[{"steps": steps}],
    )
    server.upload("zoom", data)
    with pytest.raises(RollcastError, match="--max-graph-bytes"):
        client.agents("zoom", 300).act(np.zeros((300, 1, 1, 1), np.uint8))


def test_streams_share_one_budget_for_state_and_give_it_back(server):
    observations = np.zeros((200, 4))
    with Client(server.grpc) as client:
        first, second = (client.agents("cartpole", 200) for _ in "12")
        first.act(observations)
        with pytest.raises(RollcastError, match="--max-state-bytes"):
            second.act(observations)
        first.leave(range(150))
        first.act(observations[:50])
        assert len(second.act(observations)) == 200


def test_an_upload_or_a_job_that_says_it_is_one_byte_too_large_is_refused_unsent(server):
    for route, size in (("PUT /policies/big", 100_001), ("POST /render-jobs", 65_537)):
        with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection:
            connection.sendall(f"{route} HTTP/1.1\r\nContent-Length: {size}\r\n".encode())
            connection.sendall(b"Host: localhost\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_each_limit_on_jobs_is_named(server):
    def refusal(**spec):
        problem = server.http.post("/render-jobs", json={"policy": "cartpole"} | spec).json()
        return problem["status"], problem["detail"].partition("(--")[2].partition(")")[0]

    assert refusal(env="x" * 70_000) == (413, "max-job-bytes")
    assert refusal(episodes=5001, compare=["random"]) == (422, "max-episodes")
    assert refusal(episodes=10_001) == (422, "max-episodes")
    assert refusal(max_steps=51) == (422, "max-episode-steps")
    assert refusal(video={"height": 4097}) == (422, "max-video-side")
    server.submit(policy="cartpole")
    assert refusal() == (429, "max-queued-jobs")
