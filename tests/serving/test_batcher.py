import asyncio

import numpy as np
import pytest

from rollcast import RollcastError
from rollcast.serving.batcher import Arrivals, Batcher, Shared
from rollcast.serving.metrics import ActMetrics
from rollcast.settings import Limits
from tests.support import policies

POLICY = policies.load(policies.adder(gain=1e30))


def submit_together(observations, cancel=(), limits=Limits()):
    async def run():
        batcher = Batcher("adder", POLICY, Shared(limits, ActMetrics(), Arrivals()))
        state = POLICY.example_input(1).state
        ticks = [POLICY.prepare({"observation": np.float32([[x]])}, state) for x in observations]
        await batcher.submit(POLICY.example_input(1000))
        futures = [batcher.submit(tick) for tick in ticks]
        for index in cancel:
            futures[index].cancel()
        return await asyncio.gather(*futures, return_exceptions=True)

    return asyncio.run(run())


def test_waiting_ticks_share_one_batch_without_those_that_were_cancelled():
    (first, _), _, (third, _) = submit_together([1, 2, 3], cancel=[1])
    assert first is third
    assert first.actions.ravel().tolist() == (np.float32([1, 3]) * np.float32(1e30)).tolist()


def test_a_tick_that_overflows_the_network_fails_alone():
    (decision, rows), bad = submit_together([1, 1e30])
    assert decision.actions[rows] == np.float32(1e30)
    assert isinstance(bad, RollcastError)
    assert "NaN or infinite" in str(bad)


def test_the_queue_is_bounded_in_bytes():
    limits = Limits(max_waiting_bytes=100)
    assert len(submit_together([1] * 3, limits=limits)) == 3
    with pytest.raises(RollcastError, match="--max-waiting-bytes"):
        submit_together([1] * 4, limits=limits)
