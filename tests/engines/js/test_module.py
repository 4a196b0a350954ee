"""The JavaScript client in real Node, and the programs on its page."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

from tests.engines.js.driver import CLIENT, serving
from tests.engines.scripted import STATE, scripted_server
from tests.support import policies
from tests.support.chromium import launch, require_chromium
from tests.support.needs import require
from tests.support.processes import REPOSITORY, Server, free_port
from tests.support.services import certificate

PRELUDE = """
import { setTimeout as sleep } from "node:timers/promises";
import { Crowd } from "rollcast-client";

const seen = { answers: [], invalid: [], lost: [], errors: [], noted: [] };
const crowd = new Crowd({
  mode: "greedy",
  onError: ({ message }) => seen.errors.push(message),
  onInvalid: ({ message }) => seen.invalid.push(message),
  onMemoryLost: (ids) => seen.lost.push(...ids),
  ...JSON.parse(process.argv[1]),
});
const poll = () => seen.answers.push(...crowd.poll().map(({ id, action }) => [id, ...action]));
async function until(kind, count = seen[kind].length + 1) {
  for (poll(); seen[kind].length < count; poll()) await sleep(2);
}
async function decide(observation) {
  crowd.submit(1, observation);
  await until("answers");
}
crowd.spawn(1);
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Runs a module in a project that has installed the client."""
    require(shutil.which("npm"), "Node.js")
    project = tmp_path_factory.mktemp("project")
    install = ["npm", "install", "--offline", "--no-audit", "--install-links", "--prefix", project]
    subprocess.run([*install, CLIENT], check=True)

    def run(code, *arguments):
        command = ["node", "--experimental-websocket", "--input-type=module", "-e", code]
        return subprocess.check_output([*command, *arguments], cwd=project, text=True, timeout=120)

    return run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("js")
    made = {"echo": policies.echo(masked=True), "adder": policies.adder()}
    files = policies.saved(folder, **made, atari=policies.atari(2))
    flags = ["--max-message-bytes", 500_000, "--allow-origin", "*"]
    with Server.acting(folder, policies.CHASE, *files, *flags) as running:
        yield running


@pytest.fixture
def play(node, server):
    """Runs code with a `crowd` whose agent 1 has spawned, and returns what it has `seen`."""

    def run(policy, code, address=server.ws, **options):
        options = json.dumps({"policy": policy, "address": address, **options})
        ending = "\ncrowd.close(); console.log(JSON.stringify(seen));"
        return json.loads(node(PRELUDE + code + ending, options))

    return run


def example(language, server):
    page = (REPOSITORY / "docs/browser.md").read_text()
    code, *_ = re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)
    return code.replace("ws://127.0.0.1:8000", server.ws)


def test_the_pages_character_follows_a_click(server, tmp_path):
    require_chromium()
    shutil.copytree(CLIENT / "src", tmp_path / "rollcast")
    (tmp_path / "index.html").write_text(example("html", server))
    distance = """() => {
        const { x, y } = document.getElementById("character").getBoundingClientRect();
        return Math.hypot(x + 12 - 200, y + 12 - 400);
    }"""
    with serving(tmp_path) as url, sync_playwright() as playwright:
        page = launch(playwright).new_page()
        page.goto(url)
        assert page.evaluate(distance) > 200
        page.mouse.click(200, 400)
        page.wait_for_function(f"({distance})() < 15", timeout=60_000)


def test_the_pages_script_reaches_its_target(node, server):
    assert node(example("js", server)).startswith("Reached the target")


def test_a_bad_observation_is_named_and_costs_no_other_agent_its_action(play):
    cases = {
        "has 3": "[1, 2, 3], mask",
        "NaN": "[1, 2, 3, NaN], mask",
        "bytes": "Uint8Array.of(1, 2, 3, 4), mask",
        "missing": "{ left: [1, 2], right: [3, 4] }, mask",
        "needs a mask": "[1, 2, 3, 4]",
        "mask": "[1, 2, 3, 4], [0, 0, 0, 0]",
    }
    code = "const mask = [true, true, false, false]; crowd.spawn(2);"
    for arguments in cases.values():
        code += f"crowd.submit(1, {arguments}); crowd.submit(2, [1, 2, 3, 4], mask);"
        code += "await until('answers');"
    seen = play("echo", code)
    for cause, message in zip(cases, seen["invalid"], strict=True):
        assert cause in message
    assert (seen["answers"], seen["errors"]) == ([[2, 1]] * len(cases), [])


def test_a_bad_call_throws_and_changes_nothing(play):
    calls = {
        "crowd.spawn(1)": "already spawned",
        "crowd.spawn('2')": "must be an integer",
        "crowd.leave(2)": "no agent 2",
        "crowd.submit(1, [[7]])": "nested array",
        "crowd.submit(1, [undefined])": "undefined at 0",
        "crowd.submit(1, ['3'])": 'the string "3" at 0',
        "new Crowd({ policy: 'a', address: 'localhost:1' })": "ws://",
        "new Crowd({ policy: 'a', adress: '' })": "no option adress",
    }
    code = "await decide([1]);"
    for call in calls:
        code += f"try {{ {call} }} catch (error) {{ seen.noted.push(error.message) }}"
    seen = play("adder", code + "await decide([2]);")
    for cause, message in zip(calls.values(), seen["noted"], strict=True):
        assert cause in message
    assert seen["answers"] == [[1, 1], [1, 3]]


def test_a_reset_outlasts_a_nan_and_an_id_that_returns_is_a_new_agent(play):
    code = """
        await decide([1]); await decide([2]);
        crowd.reset(1); crowd.submit(1, [NaN]); await until("invalid"); await decide([4]);
        crowd.leave(1); crowd.spawn(1); await decide([8]);
    """
    assert [action for _, action in play("adder", code)["answers"]] == [1, 3, 4, 8]


def test_images_are_split_at_the_servers_limit(play):
    code = """
        for (let id = 2; id <= 8; id++) crowd.spawn(id);
        for (let id = 1; id <= 8; id++) crowd.submit(id, new Uint8ClampedArray(210 * 160 * 3));
        await until("answers", 8);
    """
    assert play("atari", code)["answers"] == [[agent, 2] for agent in range(1, 9)]


def test_a_late_decision_counts_once_and_its_agent_has_the_fallback(play):
    code = """
        seen.noted.push(crowd.action(1));
        await decide([0]);
        const before = crowd.late;
        crowd.submit(1, [0]);
        for (const _ of [1, 2, 3]) poll(), seen.noted.push([crowd.late - before, crowd.action(1)]);
    """
    with scripted_server() as (address, _):
        seen = play("answers-once", code, address, fallback=[-1])
    assert seen["noted"] == [[-1], [0, [1]], [1, [-1]], [1, [-1]]]


def test_an_overloaded_server_gets_the_same_decision_again(play):
    with scripted_server() as (address, requests):
        seen = play("overloaded", "await decide([5]);", address)
    assert (seen["answers"], seen["errors"]) == ([[1, 3]], [])
    sent = [each.observations for each in requests["overloaded"] if not each.describe]
    assert sent == [sent[0]] * 3


def test_a_silent_server_is_left_and_the_next_gets_the_memory(play):
    with scripted_server() as (address, requests):
        addresses = [f"{address}/busy", address]
        seen = play("silent", "await decide([5]); await decide([6]);", addresses, timeout=2000)
    assert (seen["answers"], seen["lost"]) == ([[1, 1], [1, 3]], [])
    assert requests["silent"][-1].state.data == STATE


def test_a_game_that_does_not_poll_takes_the_hand_over(play):
    code = "await decide([5]); await sleep(200); await decide([6]);"
    with scripted_server() as (address, requests):
        assert play("drains", code, address, keepState=False)["lost"] == []
    assert requests["drains"][-1].state.data == STATE


def test_an_unknown_policy_and_an_absent_server_are_named(play):
    assert "absent" in play("absent", "await until('errors');")["errors"][0]
    address = f"ws://127.0.0.1:{free_port()}"
    assert play("chase", "await until('errors');", address)["errors"] == [
        f"Cannot reach {address}/act. Check that a server has its HTTP port there."
    ]


def test_a_server_at_its_limit_of_streams_is_named(play, tmp_path):
    with (
        Server.acting(tmp_path, policies.CHASE, "--max-streams", 1) as full,
        connect(f"{full.ws}/act", proxy=None),
    ):
        assert "--max-streams" in play("chase", "await until('errors');", full.ws)["errors"][0]


def test_a_fallback_of_the_wrong_size_is_named_and_not_used(play):
    code = "await until('errors'); seen.noted.push(crowd.action(1));"
    seen = play("chase", code, fallback=[0, 0, 0])
    assert ("has 3 numbers, but an action has 2" in seen["errors"][0], seen["noted"]) == (
        True,
        [None],
    )


def test_node_trusts_only_the_authority_that_it_is_given(play, tmp_path, monkeypatch):
    cert, key = certificate(tmp_path)
    flags = [policies.CHASE, "--tls-cert", cert, "--tls-key", key]
    with Server.acting(tmp_path / "data", *flags) as secure:
        assert "certificate" in play("chase", "await until('errors');", secure.ws)["errors"][0]
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(cert))
        assert len(play("chase", "await decide([1, 0, 0, 0]);", secure.ws)["answers"]) == 1
