"""Rewards, versions and forced moves in all four clients, each in its real runtime."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.engines.scenario import TICKS, Scenario
from tests.engines.scripted import scripted_server
from tests.engines.test_conformance import ENGINES, TOKEN, playing
from tests.support import policies
from tests.support.processes import Server, wait_for

AGENTS = 32
LEAVE_RETURN = 1.25
TOTALS = ("episodes", "positive_returns", "negative_returns")


class Script(Scenario):
    """A scenario whose operations the test lists. Every observation is 1, or else a NaN."""

    def __init__(self, names):
        super().__init__(dict.fromkeys(names), 0, mode="greedy", keep_state=False)

    def add(self, tick, op, policy, agent, **fields):
        if op == "decide":
            fields = {"observation": {"observation": [fields.get("value", 1)]}, "mask": None}
        ops = self.start if tick is None else self.cycle[tick]
        ops.append({"op": op, "policy": policy, "id": agent, "seed": 0, **fields})

    def ops(self, policy, ticks):
        for tick in range(ticks):
            yield from ((tick, op) for op in self.cycle[tick % TICKS] if op["policy"] == policy)


def rewarded_game(players, leavers):
    """Players earn rewards around every call, and the odd ones reset. Leavers earn theirs last."""
    script, random = Script([players, leavers]), np.random.default_rng(0)

    def reward(tick, agent):  # Sums of these are exact.
        script.add(tick, "reward", players, agent, reward=int(random.integers(-64, 65)) / 8)

    for agent in range(AGENTS):
        script.add(None, "spawn", players, agent)
        for tick in range(TICKS):
            is_reset = agent % 2 and tick % 12 == agent % 12
            reward(tick, agent)
            if is_reset:
                script.add(tick, "reset", players, agent)
                reward(tick, agent)
            if tick % (1 + agent % 3) == 0:
                is_nan = random.random() < (0.5 if is_reset else 0.1)
                script.add(tick, "decide", players, agent, value=None if is_nan else 1)
                reward(tick, agent)
    for agent in range(4):
        script.add(None, "spawn", leavers, agent)
        for tick in range(TICKS):
            if tick % 12 == agent // 2:
                script.add(tick, "reward", leavers, agent, reward=LEAVE_RETURN - 1)
                script.add(
                    tick, "decide", leavers, agent
                )  # The leave drops it, but not its reward.
                script.add(tick, "reward", leavers, agent, reward=1)
                script.add(tick, "leave", leavers, agent)
                script.add(tick, "spawn", leavers, agent)
            script.add(tick, "decide", leavers, agent)
    return script


def replay(script, policy, frames, gains):
    """Check each action against its reported version. Return the totals due after each frame."""
    answers = {
        (agent, tick): (frame, action, version)
        for frame in frames
        for (name, agent, tick, action), version in zip(
            frame["answers"], frame["versions"], strict=True
        )
        if name == policy
    }
    unsent, returns, steps, resetting = Counter(), {}, Counter(), set()
    ended = np.zeros((len(frames), len(TOTALS)))
    for tick, op in script.ops(policy, len(frames)):
        agent = op["id"]
        if op["op"] == "reward":
            unsent[agent] += op["reward"]
        elif op["op"] == "reset":
            resetting.add(agent)
        elif (agent, tick) in answers:
            frame, action, version = answers[agent, tick]
            reward = unsent.pop(agent, 0)
            if agent in returns and agent in resetting:
                total = returns.pop(agent) + reward
                ended[frame["tick"]] += 1, max(total, 0), max(-total, 0)
            returns[agent] = returns[agent] + reward if agent in returns else 0
            is_cleared = agent in resetting or [policy, agent] in frame["moved"]
            steps[agent] = 1 if is_cleared else steps[agent] + 1
            resetting.discard(agent)
            assert action == pytest.approx([gains[version] * steps[agent]]), (agent, tick)
    return ended.cumsum(axis=0).tolist()


def counter(server, policy):
    """A function that gives the policy's `TOTALS` since now, from one reading of the metrics."""

    def read():
        sums = Counter()
        for family in text_string_to_metric_families(server.http.get("/metrics").text):
            for sample in family.samples:
                if sample.labels.get("policy") == policy:
                    sums[sample.name] += sample.value
        return np.array([sums[f"rollcast_version_{name}_total"] for name in TOTALS])

    before = read()
    return lambda: (read() - before).tolist()


def versions_by_agent(frames, policy):
    versions = defaultdict(list)
    for frame in frames:
        for (name, agent, *_), version in zip(frame["answers"], frame["versions"], strict=True):
            if name == policy:
                versions[agent].append(version)
    return versions


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--token", TOKEN, "--allow-origin", "*", "--max-connection-seconds", 0.5]
    with Server(tmp_path_factory.mktemp("data"), "--workers", 0, *flags) as running:
        running.http.headers["Authorization"] = f"Bearer {TOKEN}"
        yield running


@pytest.fixture(scope="module")
def versions(server):
    """Two versions of the players' policy, whose states differ in width."""
    server.upload("leavers", policies.adder())
    files = policies.adder(), policies.adder(gain=2, memory=8)
    return [server.upload("players", file) for file in files]


@pytest.mark.parametrize("engine", ENGINES)
def test_returns_are_exact_through_hand_overs_under_a_split_until_it_is_forced_to_end(
    engine, server, versions, tmp_path
):
    players, leavers, (narrow, wide) = "players", "leavers", versions
    players_totals, leavers_totals = counter(server, players), counter(server, leavers)
    alias, gains = f"/policies/{players}/aliases/latest", {narrow: 1, wide: 2}
    server.http.put(alias, json={"weights": {narrow: 50, wide: 50}}).raise_for_status()
    script = rewarded_game(players, leavers)
    with playing(engine, server.ws, script, tmp_path) as game:
        game.serve_everyone()
        game.run_for(2 * TICKS)  # At 60 Hz, as long as three streams may last.
        readings = [players_totals() for _ in range(3)]  # One may fall within a request.
        game.serve_everyone()
        split = game.frames[:]
        server.http.put(alias, json={"version": narrow, "force": True}).raise_for_status()
        wait_for(lambda: game.all("moved"), 60)
        game.serve_everyone()
        frames = game.frames[:]

    due = replay(script, players, split, gains)
    assert min(readings[0]) > 0
    assert any(reading in due for reading in readings), (readings, due)
    episodes, positive, negative = leavers_totals()
    assert episodes > 0
    assert (positive, negative) == (episodes * LEAVE_RETURN, 0)

    replay(script, players, frames, gains)
    assert [agent for frame in frames for agent in frame["lost"]] == []
    before, after = versions_by_agent(split, players), versions_by_agent(frames, players)
    assert {each[-1] for each in before.values()} == {narrow, wide}
    assert {each[-1] for each in after.values()} == {narrow}
    never_reset = range(0, AGENTS, 2)  # The others may have moved at a reset.
    moved = [agent for frame in frames for _, agent in frame["moved"] if agent in never_reset]
    assert sorted(moved) == [agent for agent in never_reset if before[agent][-1] == wide]


@pytest.mark.parametrize("engine", ["godot", "csharp", "js"])
def test_a_refused_reward_is_sent_again_a_nan_never_and_no_reward_costs_nothing(engine, tmp_path):
    """tests/client/test_rewards.py has these cases for Python."""
    refusals = {"overloaded": 2, "refuses": 1}
    script = Script([*refusals, "unrewarded"])
    for name in script.policies:
        script.add(None, "spawn", name, 1)
        for tick in range(TICKS):
            if name in refusals:
                script.add(tick, "reward", name, 1, reward=1)
            script.add(tick, "decide", name, 1)
    script.add(None, "reward", "unrewarded", 1, reward=None)
    for op in ("leave", "spawn"):
        script.add(TICKS // 2, op, "unrewarded", 1)

    def answered_ticks(name):
        return [tick for policy, _, tick, _ in game.all("answers") if policy == name]

    with (
        scripted_server() as (address, requests),
        playing(engine, address, script, tmp_path) as game,
    ):
        wait_for(lambda: all(len(answered_ticks(name)) > 3 for name in refusals), 60)
        wait_for(lambda: any(request.leave for request in requests["unrewarded"]), 60)
        ticks = {name: answered_ticks(name) for name in refusals}
    for name, refused in refusals.items():
        taken = [request.rewards[0] for request in requests[name] if not request.describe][refused:]
        assert (np.cumsum(taken[: len(ticks[name])]) - 1).tolist() == ticks[name]
    assert "finite" in game.all("errors")[0]
    assert not any(request.rewards or request.leave_rewards for request in requests["unrewarded"])
