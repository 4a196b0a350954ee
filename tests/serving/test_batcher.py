import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rollcast import RollcastError
from rollcast.serving.batcher import Batcher
from tests.support import policies

POLICY = policies.load(policies.adder(gain=1e30))


def submit_together(observations, cancel=()):
    async def run():
        with ThreadPoolExecutor(1) as threads:
            batcher, ids = Batcher(POLICY, threads), np.zeros(1, np.uint64)
            ticks = [
                POLICY.tick({"observation": np.float32([[x]])}, POLICY.states.start(ids, None))
                for x in observations
            ]
            await batcher.submit(POLICY.example_tick(100))
            futures = [batcher.submit(tick) for tick in ticks]
            for index in cancel:
                futures[index].cancel()
            return await asyncio.gather(*futures, return_exceptions=True)

    return asyncio.run(run())


def test_waiting_ticks_share_one_batch_without_those_that_were_cancelled():
    first, _, third = submit_together([1, 2, 3], cancel=[1])
    assert first.decision is third.decision
    assert (
        first.decision.actions.ravel().tolist() == (np.float32([1, 3]) * np.float32(1e30)).tolist()
    )


def test_a_tick_that_overflows_the_network_fails_alone():
    good, bad = submit_together([1, 1e30])
    assert good.decision.actions[good.rows] == np.float32(1e30)
    assert isinstance(bad, RollcastError)
    assert "NaN or infinite" in str(bad)
