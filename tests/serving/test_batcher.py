import asyncio

import numpy as np
import pytest

from rollcast.errors import InvalidInputError, OverloadedError
from rollcast.serving.batcher import BatchItem, LatencyEstimator
from tests.support import policies
from tests.support.serving import Serving

pytestmark = pytest.mark.anyio

GAIN = np.float32(1e30)


async def warm_batcher(folder, **limits):
    """It has seen a large batch, so it knows that small ones are quick."""
    serving = Serving(folder, **limits)
    serving.store_policy("adder", policies.adder(gain=GAIN))
    await serving.act(None, "adder", np.zeros((1000, 1)))
    return serving, (await serving.cache.get("adder")).batcher


def submit(batcher, number, slots=None):
    batch = batcher.policy.prepare({"observation": np.float32([[number]])})
    item = BatchItem(batch, np.zeros(1, np.uint64), None, None)
    if slots is None:
        return batcher.submit(item, batcher.policy.example(1)[1])
    return batcher.submit(item, slots, is_held=True)


async def test_waiting_items_share_one_batch_without_those_that_were_cancelled(tmp_path):
    serving, batcher = await warm_batcher(tmp_path)
    batcher._latency.at_most = 0.002  # Slow enough to run on the batcher's thread.
    submit(batcher, 0)
    while not batcher._is_on_thread:
        await asyncio.sleep(0)
    futures = [submit(batcher, number) for number in (1, 2, 3)]
    assert serving.metric("waiting_rows") == 3
    futures.pop(1).cancel()
    first, third = await asyncio.gather(*futures)
    assert first.output is third.output
    assert first.output.actions.ravel().tolist() == [GAIN, 3 * GAIN]
    assert serving.metric("waiting_rows") == 0


@pytest.mark.parametrize(
    ("bad", "complaint"), [(1e30, "NaN or infinite"), (np.nan, "NaN or an infinity, in row 0")]
)
async def test_an_item_with_bad_values_fails_alone(tmp_path, bad, complaint):
    _, batcher = await warm_batcher(tmp_path)
    futures = [submit(batcher, number) for number in (1, 2, bad, 4, 5, 6, bad)]
    results = await asyncio.gather(*futures, return_exceptions=True)
    for error in (results.pop(6), results.pop(2)):
        assert isinstance(error, InvalidInputError)
        assert complaint in str(error)
    assert [output.actions[rows].item() for output, rows, *_ in results] == [
        number * GAIN for number in (1, 2, 4, 5, 6)
    ]


async def test_a_slot_that_is_given_up_during_a_batch_is_not_written(tmp_path):
    _, batcher = await warm_batcher(tmp_path)
    table, fresh = batcher.table, batcher.policy.example(2)[1]
    table.scatter(slots := table.add(2), fresh)
    batcher._latency.at_most = 0.002  # Slow enough to run on the batcher's thread.
    leaving, staying = submit(batcher, 5, slots[:1]), submit(batcher, 7, slots[1:])
    await asyncio.sleep(0)
    leaving.cancel()
    table.remove(slots[:1])
    table.scatter(reused := table.add(1), fresh[:1])
    assert len((await staying).output.actions) == 2
    memory = batcher.policy.state_layout.memory(table.gather(np.append(reused, slots[1:])))
    assert memory.ravel().tolist() == [0, 7]


async def test_the_queue_is_bounded_in_bytes(tmp_path):
    _, batcher = await warm_batcher(tmp_path, max_waiting_bytes=100)
    accepted = [submit(batcher, 1) for _ in range(3)]
    with pytest.raises(OverloadedError, match="--max-waiting-bytes"):
        submit(batcher, 1)
    assert len(await asyncio.gather(*accepted)) == 3


async def test_preprocessed_frames_count_at_their_own_size(tmp_path):
    serving = Serving(tmp_path, max_waiting_bytes=200_000)
    serving.store_policy("pong", policies.PONG.read_bytes())
    spec = (await serving.cache.get("pong")).batcher.policy.input_specs(True)["observation"]
    calls = [serving.act(None, "pong", spec.example(), preprocessed=True) for _ in range(4)]
    assert len(await asyncio.gather(*calls)) == 4


def test_one_slow_batch_does_not_move_the_estimate_of_a_rows_cost():
    latency = LatencyEstimator()
    for seconds in (0.0105, 5):
        latency.record(seconds, 10)
    assert (latency.at_least, latency.at_most) == pytest.approx((0.001, 0.00105))
