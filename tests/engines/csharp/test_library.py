"""The C# library on real .NET, and the programs on its page."""

import json
from collections import defaultdict
from contextlib import ExitStack

import pytest

from tests.engines.csharp.driver import started
from tests.engines.scripted import STATE, scripted_server
from tests.support import policies
from tests.support.exporting import exported
from tests.support.processes import Server, wait_for
from tests.support.services import certificate


class Crowd:
    """Sends commands to a C# crowd, and gathers its events."""

    def __init__(self, process):
        self._process, self.seen = process, defaultdict(list)

    def __call__(self, op, agent=1, **fields):
        print(json.dumps({"op": op, "id": agent, **fields}), file=self._process.stdin, flush=True)
        result = json.loads(self._process.stdout.readline())
        for kind in ("answers", "problems", "lost", "errors", "log"):
            self.seen[kind] += result[kind]
        return result

    def until(self, kind, count=1):
        wait_for(lambda: self("poll") and len(self.seen[kind]) >= count, 60)
        return self.seen[kind]

    def decide(self, observation, agent=1):
        self("decide", agent, observation=observation)
        return self.until("answers", len(self.seen["answers"]) + 1)[-1][-1]

    def actions(self):
        return {agent: action for _, agent, _, action in self.seen["answers"]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("csharp")
    made = {
        "echo": policies.echo(masked=True),
        "adder": policies.adder(),
        "atari": policies.atari(2),
    }
    limits = ["--max-agents", 200, "--max-message-bytes", 500_000]
    with Server.acting(folder, policies.CHASE, *policies.saved(folder, **made), *limits) as running:
        yield running


@pytest.fixture
def connect(server):
    with ExitStack() as stack:

        def make(name, agents=(1,), address=server.ws, **options):
            options |= {"name": name, "address": address, "mode": "greedy"}
            crowd = Crowd(stack.enter_context(started("commands", json.dumps(options))))
            for agent in agents:
                crowd("spawn", agent)
            return crowd

        yield make


def printed(*arguments):
    with started(*arguments) as process:
        return process.communicate(timeout=120)[0]


@pytest.mark.parametrize("program", ["console", "unity"])
def test_the_pages_character_moves_to_its_target(server, program):
    assert printed(program, server.ws).startswith("Reached the target")


def test_the_pages_mask_keeps_an_ml_agents_policy_from_jumping(checkpoints, tmp_path):
    policy = exported(checkpoints / "published/unity/walljump/SmallWallJump.onnx", tmp_path)
    files = policies.saved(tmp_path, walljump=policy.path.read_bytes())
    with Server.acting(tmp_path / "data", *files) as running:
        allowed, forbidden = map(int, printed("walljump", running.ws).split())
    assert (allowed > 0, forbidden) == (True, 0)


def test_a_decision_of_200_agents_allocates_less_than_an_object_for_each(server):
    assert int(printed("garbage", server.ws)) < 200 * 24


def test_a_bad_observation_is_named_and_costs_no_other_agent_its_action(connect):
    good = {"observation": [1, 2, 3, 4], "mask": [1, 1, 0, 0]}
    cases = {
        "3": {"observation": [1, 2, 3]},
        "NaN": {"observation": [1, 2, 3, None]},
        "bytes": {"observation": "hex:01020304"},
        "missing": {"observation": {"left": [1, 2], "right": [3, 4]}},
        "needs": {"mask": None},
        "mask": {"mask": [0, 0, 0, 0]},
    }
    crowd = connect("echo", [1, 2])
    for count, (cause, change) in enumerate(cases.items(), 1):
        crowd("decide", 1, **good | change)
        crowd("decide", 2, **good)
        assert crowd.until("answers", count)[-1][1] == 2
        assert cause in crowd.until("problems", count)[-1]
    assert (crowd.actions(), crowd.seen["errors"]) == ({2: [1]}, [])


def test_a_bad_call_throws_and_changes_nothing(connect):
    crowd = connect("adder")
    assert "already spawned" in crowd("spawn")["thrown"]
    assert all("not spawned" in crowd(op, 2)["thrown"] for op in ("reset", "leave", "action"))
    crowd("poll_in_listener")
    assert (crowd.decide([1]), crowd.decide([2])) == ([1], [3])
    crowd("dispose")
    assert "disposed" in crowd("poll")["thrown"]


def test_a_reset_outlasts_a_nan_and_an_id_that_returns_is_a_new_agent(connect):
    crowd = connect("adder", [-1])
    assert (crowd.decide([1], -1), crowd.decide([2], -1)) == ([1], [3])
    crowd("reset", -1)
    crowd("decide", -1, observation=[None])
    crowd.until("problems")
    assert crowd.decide([4], -1) == [4]
    crowd("leave", -1)
    crowd("spawn", -1)
    assert crowd.decide([8], -1) == [8]


def test_images_are_split_at_the_servers_limit(connect):
    crowd = connect("atari", range(8))
    for agent in range(8):
        crowd("decide", agent, observation="hex:" + "00" * 210 * 160 * 3)
    crowd.until("answers", 8)
    assert crowd.actions() == {agent: [2] for agent in range(8)}


def test_a_late_decision_counts_once_and_its_agent_has_the_fallback(connect):
    with scripted_server() as (address, _):
        crowd = connect("answers-once", address=address, fallback=[-1])
        assert (crowd("action")["action"], crowd.decide([0])) == ([-1], [1])
        before = crowd("decide", observation=[0])["late"]
        steps = [(crowd("poll")["late"] - before, crowd("action")["action"]) for _ in range(3)]
    assert steps == [(0, [1]), (1, [-1]), (1, [-1])]


def test_an_overloaded_server_gets_the_same_decision_again(connect):
    with scripted_server() as (address, requests):
        crowd = connect("overloaded", address=address)
        assert (crowd.decide([5]), crowd.seen["errors"]) == ([3], [])
    sent = [each.observations for each in requests["overloaded"] if not each.describe]
    assert sent == [sent[0]] * 3


def test_a_silent_server_is_left_and_the_next_gets_the_memory(connect):
    with scripted_server() as (address, requests):
        crowd = connect("silent", address=f"{address}/busy,{address}", timeout=2)
        assert (crowd.decide([5]), crowd.decide([6]), crowd.seen["lost"]) == ([1], [3], [])
    assert requests["silent"][-1].state.data == STATE


def test_an_unknown_policy_is_named(connect):
    assert "absent" in connect("absent").until("errors")[0]


def test_a_wrong_path_and_grpcs_port_are_named(connect, server):
    assert "its path" in connect("chase", address=f"{server.ws}/play").until("errors")[0]
    assert "HTTP port" in connect("chase", address=f"ws://{server.grpc}").until("log")[0]


def test_a_fallback_of_the_wrong_size_is_named_and_not_used(connect):
    crowd = connect("chase", fallback=[0, 0, 0])
    assert "fallback is not used" in crowd.until("errors")[0]
    assert crowd("action")["action"] == []


def test_a_certificate_of_another_authority_is_refused(connect, tmp_path):
    (other := tmp_path / "other").mkdir()
    (cert, key), (wrong, _) = certificate(tmp_path), certificate(other)
    flags = [policies.CHASE, "--tls-cert", cert, "--tls-key", key]
    with Server.acting(tmp_path / "data", *flags) as secure:
        for ca in (None, str(wrong)):
            assert "TLS" in connect("chase", address=secure.ws, ca=ca).until("errors")[0]
