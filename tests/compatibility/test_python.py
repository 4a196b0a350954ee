"""Programs that use every public Python name, as the docs show them."""

import asyncio
import inspect
import json

import gymnasium as gym
import numpy as np
import pydantic
import pytest

import rollcast
from rollcast import AsyncClient, Client, HttpClient, Policy, RollcastError, errors, make_env
from rollcast.v1 import policy_pb2 as pb
from tests.compatibility.released import FORMAT_1, lost, sections
from tests.support import policies
from tests.support.processes import free_port
from tests.support.videos import decode

OUTPUTS = ["value", "probabilities", "log_probability"]
OWN = "tests.support.own_environments"
ROWS = np.eye(4, dtype=np.float32)
SIGNATURES = sections("signatures.txt")


def check_signatures(heading, owner):
    """A parameter keeps its name, kind, place and default. A new one is optional."""
    for line in SIGNATURES[heading]:
        name, _, parameters = line.removeprefix("async ").removesuffix(")").partition("(")
        function = getattr(owner, name)
        assert inspect.iscoroutinefunction(function) == line.startswith("async "), line
        then = inspect.signature(eval(f"lambda {parameters}: None")).parameters
        now = inspect.signature(function).parameters
        for place, old in enumerate(then.values()):
            if old.kind is old.VAR_KEYWORD:
                assert any(new.kind is old.kind for new in now.values()), line
                continue
            new = now.get(old.name)
            assert new, f"{line} has lost {old.name}"
            assert new.kind in (old.kind, old.POSITIONAL_OR_KEYWORD), line
            assert old.kind is old.KEYWORD_ONLY or list(now).index(old.name) == place, line
            if old.default is ...:
                assert new.default is not new.empty, line
            elif old.default is not old.empty:
                assert new.default == old.default, line
        for new in (now[added] for added in now.keys() - then.keys()):
            is_optional = new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD)
            assert is_optional or new.default is not new.empty, f"{line} now needs {new.name}"


@pytest.fixture
def client(released_server):
    with Client(released_server.grpc, token=None, tls=False, timeout=60) as connected:
        yield connected


@pytest.fixture(params=["Client", "Policy"])
def make(request, client, tmp_path):
    """Calls `agent` or `agents`, on a server or in this process."""
    (masked,) = policies.saved(tmp_path, masked=policies.echo(masked=True))

    def call(method, name, *arguments, **options):
        if request.param == "Client":
            return getattr(client, method)(name, *arguments, keep_state=True, **options)
        file = masked if name == "masked" else FORMAT_1 / f"{name}.onnx"
        return getattr(Policy.load(file, device="cpu"), method)(*arguments, **options)

    return call


def test_the_package_gives_its_names():
    names = ["AsyncClient", "Client", "HttpClient", "Policy", "RollcastError", "make_env"]
    assert lost(names, rollcast.__all__) == []
    assert RollcastError is errors.RollcastError


def test_signatures(client):
    check_signatures("rollcast", rollcast)
    check_signatures("rollcast.errors", errors)
    check_signatures("MissingPackageError", errors.MissingPackageError)
    check_signatures("Client", client)
    check_signatures("HttpClient", HttpClient())
    check_signatures("Policy", Policy.load(FORMAT_1 / "sampled.onnx"))


def test_an_agent(make):
    with make("agent", "sampled", seed=0, mode="greedy", agent_id=5, outputs=OUTPUTS) as agent:
        check_signatures("agent", agent)
        assert agent.version is None
        action = agent.act([0, 0, 2, 0])
        assert (action, type(action)) == (2, int)
        assert agent.version == Policy.load(FORMAT_1 / "sampled.onnx").version
        assert agent.outputs["value"] == 2
        chances = np.exp([0, 0, 2, 0]) / np.exp([0, 0, 2, 0]).sum()
        assert agent.outputs["probabilities"] == pytest.approx(chances)
        assert agent.outputs["log_probability"] == pytest.approx(np.log(chances[2]))
        agent.upgrade()
        assert agent.act({"observation": ROWS[1]}) == 1
    assert make("agent", "masked").act([3, 2, 1, 0], mask=[False, True, True, True]) == 1
    assert make("agent", "stacked").act(np.arange(6.0), preprocessed=True).tolist() == [*range(6)]


def test_an_agent_remembers_until_it_is_reset(make):
    agent = make("agent", "recurrent")
    assert [agent.act([1.0]).tolist() for _ in range(2)] == [[1], [2]]
    with pytest.raises(errors.InvalidInputError):
        agent.act([1.0, 2.0])
    assert agent.act([1.0]).tolist() == [3]
    agent.reset()
    assert agent.act([1.0]).tolist() == [1]
    agent.close()
    assert agent.act([1.0]).tolist() == [1]


def test_a_seeded_agent_acts_as_that_member_of_a_crowd(make):
    crowd = make("agents", "sampled", 2, seed=[1, 7], mode="sample", agent_ids=[4, 9])
    expected = [crowd.act(np.zeros((2, 4)))[1] for _ in range(20)]
    assert len(set(expected)) > 1
    agent = make("agent", "sampled", seed=7, mode="sample", agent_id=9)
    assert [agent.act(np.zeros(4)) for _ in expected] == expected
    agent.reset(seed=7)
    crowd.reset(seed=7)
    assert [agent.act(np.zeros(4)) for _ in expected] == expected
    assert [crowd.act(np.zeros((2, 4)))[1] for _ in expected] == expected


def test_a_crowd(make):
    ones = np.ones((2, 1))
    with make("agents", "recurrent", count=2) as crowd:
        check_signatures("crowd", crowd)
        assert (crowd.ids, len(crowd)) == ([0, 1], 2)
        assert crowd.act(ones).tolist() == [[1], [1]]
        assert crowd.act(ones, reset=[True, False]).tolist() == [[1], [2]]
        crowd.join([7], seed=3)
        crowd.leave([0])
        crowd.upgrade()
        assert crowd.ids == [1, 7]
        assert crowd.act(ones, preprocessed=True).tolist() == [[3], [1]]
        crowd.reset()
        assert crowd.act(ones).tolist() == [[1], [1]]
        assert crowd.version == Policy.load(FORMAT_1 / "recurrent.onnx").version
    crowd = make("agents", "masked", 4, outputs=["value"])
    assert crowd.act(ROWS, mask=ROWS[::-1] == 1).tolist() == [3, 2, 1, 0]
    assert crowd.outputs["value"].tolist() == [1, 1, 1, 1]
    crowd.close()


def test_a_client_describes_and_lists(released_server):
    client, policy = Client([released_server.grpc]), Policy.load(FORMAT_1 / "recurrent.onnx")
    info = client.describe("recurrent@latest")
    assert isinstance(info, pb.PolicyInfo)
    assert info.version == client.policies()["recurrent"] == policy.version
    assert json.loads(info.manifest_json)["state_size"] == policy.manifest.state_size == 1
    client.close()


def test_the_async_client(released_server):
    async def play():
        async with AsyncClient(released_server.grpc, token=None, tls=False, timeout=60) as client:
            check_signatures("AsyncClient", client)
            version = (await client.describe("masked")).version
            assert (await client.policies())["masked"] == version
            options = {"seed": 0, "mode": "greedy", "outputs": ["value"], "keep_state": False}
            async with await client.agent("masked", agent_id=3, **options) as agent:
                check_signatures("async agent", agent)
                assert await agent.act([3, 2, 1, 0], mask=ROWS[2] == 1, preprocessed=True) == 2
                assert (agent.outputs["value"], agent.version) == (6, version)
                agent.reset(seed=1)
                agent.upgrade()
            async with await client.agents("sampled", 2, agent_ids=[5, 6], **options) as crowd:
                check_signatures("async crowd", crowd)
                crowd.join([7], seed=1)
                crowd.leave([5])
                assert (await crowd.act(ROWS[2:], reset=[True, False])).tolist() == [2, 3]
                assert (crowd.ids, crowd.outputs["value"].tolist()) == ([6, 7], [1, 1])
            with pytest.raises(errors.NotFoundError):
                await client.agent("absent")
        another = AsyncClient([released_server.grpc])
        assert "masked" in await another.policies()
        await another.close()

    asyncio.run(play())


def test_the_http_client(released_server, tmp_path):
    server = HttpClient(released_server.url, token=None, tls_ca=None, timeout=60)
    assert server.push(policies.CARTPOLE)["name"] == "cartpole"
    assert server.push(str(policies.CARTPOLE), name="spare")["name"] == "spare"
    endless = server.submit("cartpole", episodes=10_000, video=None)["id"]
    seen = []

    def cancel(job):
        seen.append(job["id"])
        assert server.cancel(job["id"])["id"] == endless

    assert server.wait(endless, on_progress=cancel)["status"] == "cancelled"
    assert seen[0] == endless
    spec = {"episodes": 2, "keep": "best", "max_steps": 5, "video": {"width": 60}}
    job = server.wait(server.submit("cartpole", **spec)["id"])
    assert job == server.job(job["id"])
    assert job in server.jobs()
    server.download(job["id"], tmp_path / "best.mp4")
    server.download(job["id"], str(tmp_path / "trace.json"), part="trace")
    assert decode(tmp_path / "best.mp4").frames == 6
    assert json.loads((tmp_path / "trace.json").read_text())["kept"] == 0
    server.remove_job(job["id"])
    server.remove_policy("spare")
    with pytest.raises(errors.NotFoundError):
        server.job(job["id"])
    with pytest.raises(errors.NotFoundError):
        server.submit("spare")
    with pytest.raises(errors.InvalidInputError) as refusal:
        server.submit("cartpole", episodes=0)
    assert refusal.value.field == "episodes"


def test_make_env(tmp_path):
    policy = Policy.load(str(policies.CARTPOLE))
    assert policy.manifest.environment.id == "CartPole-v1"
    env, agent = make_env(policy, render_mode="rgb_array"), policy.agent(seed=0)
    assert isinstance(env, gym.Env)
    observation, _ = env.reset(seed=0)
    _, reward, terminated, truncated, info = env.step(agent.act(observation))
    assert (reward, terminated, truncated) == (1, False, False)
    assert not info.get("reset_agent")
    assert env.render().shape == (400, 600, 3)
    echo, own = Policy.load(FORMAT_1 / "sampled.onnx"), f"{OWN}:Flicker-v0"
    with pytest.raises(errors.InvalidInputError):
        make_env(echo, env=own)
    env = make_env(echo, env=own, allow_modules=[OWN], allow_folders=[tmp_path])
    assert env.action_space.n == 4


def test_a_lost_life_asks_for_the_agent_to_be_reset(tmp_path):
    (file,) = policies.saved(tmp_path, breakout=policies.atari())
    env = make_env(Policy.load(file))
    env.reset(seed=0)
    assert any(env.step(0)[-1].get("reset_agent") for _ in range(200))


def test_the_export_functions(checkpoint, tmp_path):
    import torch

    import rollcast_exporters
    from rollcast_exporters import export_checkpoint, export_module

    assert lost(["export_checkpoint", "export_module"], rollcast_exporters.__all__) == []
    check_signatures("rollcast_exporters", rollcast_exporters)
    options = {"env": "CartPole-v1", "settings": {"max_steps": 5}}
    options |= {"allow_modules": [OWN], "allow_folders": [tmp_path]}
    file, stages = tmp_path / "policy.onnx", []

    manifest = export_checkpoint(
        checkpoint, file, max_bytes=10**8, on_stage=stages.append, **options
    )
    assert manifest == Policy.load(file).manifest
    assert (manifest.environment.id, manifest.played.steps) == ("CartPole-v1", 5)
    assert stages

    class Remembering(torch.nn.Module):
        pipeline = ({"step": "stack", "frames": 2, "axis": "last"},)
        state_size, default_mode = 1, "sample"

        def __init__(self):
            super().__init__()
            self.recipe = {"id": "CartPole-v1", "max_steps": 5}

        def forward(self, observation, state):
            return {"logits": observation[:, :2], "value": state[:, 0], "next_state": state + 1}

    manifest = export_module(Remembering(), str(file))
    assert (manifest.state_size, manifest.default_mode) == (1, "sample")
    assert (manifest.environment.max_steps, manifest.pipeline[0].steps[0].frames) == (5, 2)
    assert export_module(torch.nn.Linear(4, 2), file, **options) == Policy.load(file).manifest

    alone = torch.nn.Linear(3, 2)
    alone.observation_space = gym.spaces.Box(-1, 1, (3,))
    alone.action_space = gym.spaces.Discrete(2)
    assert export_module(alone, file).played is None
    assert Policy.load(file).agent().act(np.zeros(3)) == alone.bias.argmax()


@pytest.fixture
def checkpoint(tmp_path):
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").save(tmp_path / "model.zip")
    return tmp_path / "model.zip"


@pytest.mark.parametrize(
    ("name", "bases", "grpc_code", "http_status"),
    [
        ("RollcastError", [Exception], "INTERNAL", 500),
        ("InvalidInputError", [RollcastError, ValueError], "INVALID_ARGUMENT", 422),
        ("NotFoundError", [RollcastError], "NOT_FOUND", 404),
        ("ConflictError", [RollcastError], "ABORTED", 409),
        ("ForbiddenError", [RollcastError], "PERMISSION_DENIED", 403),
        ("LimitError", [RollcastError], "RESOURCE_EXHAUSTED", 422),
        ("TooLargeError", [errors.LimitError], "RESOURCE_EXHAUSTED", 413),
        ("OverloadedError", [errors.LimitError], "RESOURCE_EXHAUSTED", 429),
        ("UnavailableError", [RollcastError], "UNAVAILABLE", 503),
        ("UnauthenticatedError", [RollcastError], "UNAUTHENTICATED", 401),
        ("MissingPackageError", [RollcastError], "FAILED_PRECONDITION", 422),
    ],
)
def test_an_error_class(name, bases, grpc_code, http_status):
    kind = getattr(errors, name)
    assert all(issubclass(kind, base) for base in bases)
    assert (kind.__name__, kind.grpc_code, kind.http_status) == (name, grpc_code, http_status)
    error = kind("why", field="seed")
    assert (str(error), error.field, kind("why").field) == ("why", "seed", None)
    rebuilt = errors.from_grpc(grpc_code, "why")
    assert isinstance(rebuilt, errors.LimitError if errors.LimitError in bases else kind)
    assert str(rebuilt) == "why"


def test_the_functions_of_errors():
    for status, kind in {
        401: errors.UnauthenticatedError,
        403: errors.ForbiddenError,
        404: errors.NotFoundError,
        409: errors.ConflictError,
        413: RollcastError,
        422: errors.InvalidInputError,
        429: RollcastError,
        500: RollcastError,
        502: errors.UnavailableError,
        503: errors.UnavailableError,
        504: errors.UnavailableError,
    }.items():
        error = errors.from_http(status, "why", "seed")
        assert (isinstance(error, kind), str(error), error.field) == (True, "why", "seed")
    with pytest.raises(pydantic.ValidationError) as invalid:
        pydantic.create_model("Spec", seed=int)(seed="many")
    error = errors.from_validation(invalid.value, "The job")
    assert (type(error), error.field) == (errors.InvalidInputError, "seed")
    assert str(error).startswith("The job: seed: ")
    assert errors.suggestion("pang", ["pong"]) == " Did you mean 'pong'?"
    assert errors.suggestion("breakout", ["pong"]) == ""
    assert errors.one_line(OSError("two\nlines")) == "OSError: two lines"
    assert errors.one_line(RollcastError("ours")) == "ours"
    missing = errors.MissingPackageError.for_extra("Hopper", "mujoco")
    assert isinstance(missing, errors.MissingPackageError)
    assert "[mujoco]" in str(missing)


def test_what_the_clients_raise_is_caught_by_these_classes(client):
    with pytest.raises(errors.NotFoundError):
        client.describe("absent")
    with pytest.raises(errors.InvalidInputError) as refusal:
        client.agent("masked").act([0, 0, 0, 0])
    assert refusal.value.field == "mask"
    with pytest.raises(errors.LimitError):
        client.agents("recurrent", 20_000).act(np.ones((20_000, 1)))
    nobody = f"127.0.0.1:{free_port()}"
    with Client(nobody, timeout=1) as unanswered, pytest.raises(errors.UnavailableError):
        unanswered.policies()
    with pytest.raises(errors.UnavailableError):
        HttpClient(f"http://{nobody}").job("0")
