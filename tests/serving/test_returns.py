"""Reported rewards, and the figures of each version."""

import time

import numpy as np
import pytest

from rollcast.errors import InvalidInputError, UnavailableError
from rollcast.serving.reporter import StatsReporter
from rollcast.store.stats import Totals
from tests.support import policies
from tests.support.messages import ones
from tests.support.serving import Serving, actions, session

pytestmark = pytest.mark.anyio


@pytest.fixture
def version(serving):
    return serving.store.latest().found["adder"]


def returns(serving, version):
    names = ("episodes", "positive_returns", "negative_returns")
    return [serving.of_version(f"{name}_total", "adder", version) for name in names]


async def test_a_return_counts_at_a_reset_and_at_a_leave(serving, version):
    held = session()
    await serving.act(held, "adder", ones(3), rewards=[50, 50, 50])  # They have not acted yet.
    await serving.act(held, "adder", ones(3), rewards=[1, -2, 0])
    assert returns(serving, version) == [0, 0, 0]
    await serving.act(held, "adder", ones(3), rewards=[2, -3, 0], reset=[True] * 3)
    assert returns(serving, version) == [3, 3, 5]
    await serving.act(held, "adder", {}, leave=[1, 2, 9], leave_rewards=[10, 20, 30])
    await serving.act(held, "adder", ones(), leave=[0])  # Its new episode had no reward.
    assert returns(serving, version) == [5, 33, 5]


async def test_a_return_follows_the_state_and_changes_no_action(serving, version):
    replicas, state, fields = [serving, Serving(serving.folder)], None, {"mode": "sample"}
    alone = policies.load(policies.adder()).agent(seed=3, **fields)
    for step in range(6):
        if step == 5:
            alone.reset()
        response = await replicas[step % 2].act(
            None,
            "adder",
            ones(),
            state=state,
            seed=[3],
            rewards=[-0.5],
            reset=[step == 5],
            **fields,
        )
        assert actions(response) == alone.act([1.0]).tolist()
        state = response.state
    assert [returns(each, version) for each in replicas] == [[0, 0, 0], [1, 0, 2.5]]


async def test_a_return_counts_for_the_version_that_played_it_unless_it_was_cut(serving, version):
    await serving.act(held := session(), "adder", ones(2))
    new = await serving.upload("adder", policies.adder(gain=2))
    await serving.act(held, "adder", ones(2), rewards=[4, 5], reset=[True, False])
    await serving.force("adder", new)
    await serving.act(held, "adder", ones(2), rewards=[6, 7])
    await serving.act(held, "adder", ones(2), rewards=[1, 1], reset=[True, True])
    assert (returns(serving, version), returns(serving, new)) == ([1, 4, 0], [1, 7, 0])
    await serving.act(held, "adder", ones(2), rewards=[7, 7], reset=[True, True])
    assert returns(serving, new) == [3, 21, 0]


async def test_a_refused_request_takes_no_reward_on_any_version(serving, version):
    await serving.act(held := session(), "adder", ones(), agent_ids=[0])
    new = await serving.upload("adder", policies.adder(gain=2))
    await serving.act(held, "adder", ones(2))
    ending = {"rewards": [1, 2], "reset": [True, True]}
    await serving.split("adder", {version: 1, new: 1})
    with pytest.raises(InvalidInputError, match="NaN"):
        await serving.act(held, "adder", [[1], [np.nan]], **ending)
    await serving.act(held, "adder", ones(2), **ending)
    assert (returns(serving, version), returns(serving, new)) == ([1, 1, 0], [1, 2, 0])


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e39])
async def test_a_bad_reward_is_a_bad_row(serving, bad):
    await serving.act(held := session(), "adder", ones(2))
    with pytest.raises(InvalidInputError, match=r"rewards holds a NaN.*row 1 \(agent 1\)"):
        await serving.act(held, "adder", ones(2), rewards=[1, bad])
    response = await serving.act(held, "adder", ones(2), rewards=[1, bad], skip_invalid=True)
    assert (actions(response), [each.field for each in response.skipped]) == ([2, 0], ["rewards"])


@pytest.mark.parametrize(
    ("on_stream", "fields", "complaint"),
    [
        (True, {"rewards": [1]}, "each of the 2 agents, but has 1"),
        (True, {"leave_rewards": [1]}, "each of the 0 agents"),
        (True, {"leave": [0], "leave_rewards": [np.nan]}, "leave_rewards holds a NaN"),
        (False, {"leave": [0], "leave_rewards": [1]}, "needs a stream"),
    ],
)
async def test_rewards_that_do_not_fit_are_refused(serving, on_stream, fields, complaint):
    with pytest.raises(InvalidInputError, match=complaint):
        await serving.act(session() if on_stream else None, "adder", ones(2), **fields)


async def test_the_store_adds_up_each_versions_figures_over_the_processes(serving, version):
    new = await serving.upload("adder", policies.adder(gain=2))
    replicas, held = [serving, Serving(serving.folder)], [session() for _ in range(4)]
    for number, replica in enumerate(replicas):
        reporter = StatsReporter(replica.stats, replica.cache.metrics)
        await replica.act(held[number], "adder", ones(3))
        await reporter.flush()
        await replica.act(held[number], "adder", ones(3), rewards=[number * 4] * 3, reset=[1] * 3)
        await replica.act(held[number + 2], f"adder@{version}", ones(2))
        for wrong in ([[1, 2]], [[np.nan]]):
            with pytest.raises(InvalidInputError):
                await replica.act(None, f"adder@{version}", wrong)
        await reporter.flush()
    summary = serving.stats.summary("adder", 10)
    figures = {v: s.model_dump(exclude={"p50_ms", "p99_ms"}) for v, s in summary.versions.items()}
    assert summary.processes == 2
    assert figures == {
        new: {"agents": 6, "requests": 4, "actions": 12, "share": 0.75, "errors": 0}
        | {"episodes": 6, "mean_return": 2, "return_std": 2},
        version: {"agents": 4, "requests": 2, "actions": 4, "share": 0.25, "errors": 4}
        | {"episodes": 0, "mean_return": None, "return_std": None},
    }
    names = ("agents", "seconds_count", "actions_total", "errors_total")
    assert [serving.of_version(name, "adder", version) for name in names] == [2, 1, 2, 2]
    assert serving.stats.summary("add", 10).versions == {}


async def test_old_figures_and_the_agents_of_a_dead_process_stop_counting(
    serving, version, monkeypatch
):
    await serving.act(held := session(), "adder", ones(3))
    await StatsReporter(serving.stats, serving.cache.metrics).flush()
    later = time.time() + 150
    monkeypatch.setattr(time, "time", lambda: later)
    stats = serving.stats.summary("adder", 5).versions[version]
    assert (bool(held), stats.agents, stats.actions) == (True, 0, 3)
    assert serving.stats.summary("adder", 1).versions == {}
    later += 3600
    serving.stats.remove_old()
    assert not list((serving.folder / "data").rglob("stats/*"))


async def test_a_store_that_refuses_the_figures_is_logged_once(serving, monkeypatch, caplog):
    def refuse(*_):
        raise UnavailableError("Read-only file system")

    monkeypatch.setattr(serving.stats, "write", refuse)
    reporter = StatsReporter(serving.stats, serving.cache.metrics)
    for _ in range(2):
        await serving.act(None, "adder", ones())
        await reporter.flush()
    assert caplog.text.count("Read-only file system") == 1


def test_a_latency_quantile_lies_within_its_bucket():
    totals = Totals(requests=(0, 0, 90, 0, 10, *[0] * 8))
    assert (totals.milliseconds(0.45), totals.milliseconds(0.95)) == pytest.approx((0.75, 3))
    assert Totals().milliseconds(0.5) is None
    assert Totals(requests=(*[0] * 12, 1)).milliseconds(0.5) == 5000
