from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import CollectorRegistry

from rollcast.errors import TooLargeError
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.state import SessionAgents, StateBudget, StateTable
from rollcast.settings import Limits

IDS = st.lists(st.sampled_from([0, 1, 2, 5, 9, 2**63, 2**64 - 1]), min_size=1, unique=True)
CHANGES = st.tuples(st.integers(0, 2), st.sampled_from([0, 1, "remove"]), IDS)


def budget(**limits):
    return StateBudget(Limits(**limits), ActMetrics(CollectorRegistry()).state_bytes)


@given(st.lists(CHANGES, max_size=25))
def test_sessions_that_share_tables_each_behave_as_a_dictionary(changes):
    shared, draw = budget(), np.random.default_rng(0)
    tables = [StateTable(width, shared) for width in (32, 40)]
    sessions = [(SessionAgents(), {}) for _ in range(3)]
    for number, change, listed in changes:
        (agents, model), ids = sessions[number], np.array(listed, np.uint64)
        if change == "remove":
            agents.remove(ids)
            for each in listed:
                model.pop(each, None)
        else:
            table = tables[change]
            state = draw.integers(1, 256, (len(ids), table.width), np.uint8)
            agents.write(ids, table, state)
            model |= zip(listed, map(bytes, state), strict=True)
            assert table.gather(agents.slots(ids, table)).tolist() == state.tolist()
            assert agents.slots(ids, tables[1 - change]) is None
        for agents, model in sessions:
            assert agents.ids.tolist() == sorted(model)
            found = [bytes(row).rstrip(b"\0") for row in agents.read(ids)]
            assert found == [model.get(each, b"") for each in listed]
            assert agents.size_of(ids) == sum(map(len, found))
        assert shared.used == sum(len(row) for _, model in sessions for row in model.values())


def test_a_reservation_counts_until_its_request_ends_however_it_ends():
    shared = budget(max_state_bytes=100)
    with pytest.raises(TooLargeError, match="120 is over"), shared.reserve(60), shared.reserve(60):
        pytest.fail("both reservations were granted")
    with shared.reserve(100), shared.reserve(-5):
        assert shared.used == 100
    assert shared.used == 0


def test_a_crowd_finds_its_slots_as_agents_join_leave_and_are_refused():
    shared, draw = budget(), np.random.default_rng(0)
    table, agents, model = StateTable(32, shared), SessionAgents(), {}
    everyone = np.append(draw.integers(2**64, size=600, dtype=np.uint64), np.uint64(range(300)))
    for tick in range(60):
        ids, leave = draw.permutation(everyone)[:400], draw.choice(everyone, 30)
        with suppress(KeyError), agents.changing(ids, leave, table) as (slots, is_new):
            kept = {each: slot for each, slot in model.items() if each not in leave.tolist()}
            assert [kept.get(each) for each in ids.tolist()] == np.where(
                is_new, None, slots
            ).tolist()
            assert not table.gather(slots[is_new]).any()
            if tick % 3 == 2:
                raise KeyError
            table.scatter(slots, np.ones((400, 32), np.uint8))
            model = kept | dict(zip(ids.tolist(), slots.tolist(), strict=True))
        held = draw.permutation(np.uint64(list(model)))
        assert agents.slots(held, table).tolist() == [model[each] for each in held.tolist()]
        assert agents.slots(np.append(held[1:], held[1]), table) is None
        assert agents.slots(np.append(held, np.uint64(999)), table) is None
        assert shared.used == 32 * len(model)
