"""A game's traffic, in which no two messages are alike."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from rollcast_client.tensors import write_tensor
from rollcast_client.v1 import policy_pb2 as pb

# For each agent at each tick. A crowd of 1,000 replaces six agents a second at 60 Hz.
_RESET_CHANCE, _REPLACE_CHANCE, _DECIDE_CHANCE = 1 / 200, 1 / 10_000, 0.9
_MIN_CROWD = 100
_PONG_FRAMES = 512


class Load(NamedTuple):
    """The traffic to send: which policy, how many agents and callers, and at what pace."""

    policy: str
    agents: int
    """In each message."""
    callers: int
    messages: int
    """Of all callers together, after a quarter as many that warm the server up."""
    transport: str = "stream"
    sampled: bool = False
    hertz: float | None = None
    preprocessed: bool = False

    @property
    def warm_up(self) -> int:
        return self.messages // self.callers // 4

    @property
    def takes_frames(self) -> bool:
        return self.policy in ("cnn", "empty")


class Tick(NamedTuple):
    """What one message holds."""

    number: int
    ids: np.ndarray
    observations: np.ndarray
    reset: np.ndarray
    leave: np.ndarray


def play(load: Load, caller: int) -> Iterator[Tick]:
    """Agents reset, and on a stream new ones replace them. A crowd decides in random subsets."""
    random = np.random.default_rng(caller)
    is_crowd = load.agents >= _MIN_CROWD
    ids = new_ids(random, round(load.agents / _DECIDE_CHANCE) if is_crowd else load.agents)
    for number in range(load.warm_up + load.messages // load.callers):
        is_leaving = random.random(len(ids)) < _REPLACE_CHANCE * (load.transport != "unary")
        leave = ids[is_leaving]
        ids = np.append(ids[~is_leaving], new_ids(random, len(leave)))
        deciding = ids[np.sort(random.choice(len(ids), load.agents, replace=False))]
        reset = random.random(load.agents) < _RESET_CHANCE
        yield Tick(number, deciding, observations(load, random), reset, leave)


def new_ids(random: np.random.Generator, count: int) -> np.ndarray:
    """An engine's instance ids, which are large and in no order."""
    return random.integers(2**48, size=count, dtype=np.uint64)


def observations(load: Load, random: np.random.Generator) -> np.ndarray:
    """Random observations for one message's agents."""
    if not load.takes_frames:
        return random.normal(0, 0.1, (load.agents, 4)).astype(np.float32)
    if load.preprocessed:
        return random.integers(256, size=(load.agents, 4, 84, 84), dtype=np.uint8)
    return _pong_frames()[random.integers(_PONG_FRAMES, size=load.agents)]


def request(load: Load, tick: Tick, *, packed: bool = True) -> bytes:
    """Serialise a tick. Without `packed`, its ids and flags are as older servers read them."""
    message = pb.ActRequest(
        policy=load.policy,
        mode=pb.MODE_SAMPLE if load.sampled else pb.MODE_GREEDY,
        preprocessed=load.preprocessed,
        tick=tick.number,
        leave=tick.leave.tolist(),
    )
    write_tensor(message.observations["observation"], tick.observations)
    if packed:
        message.packed_agent_ids, message.packed_reset = tick.ids.tobytes(), tick.reset.tobytes()
    else:
        message.agent_ids.extend(tick.ids.tolist())
        message.reset.extend(tick.reset.tolist())
    return message.SerializeToString()


@cache
def _pong_frames() -> np.ndarray:
    import ale_py
    import gymnasium as gym

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    with gym.make("ALE/Pong-v5") as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        return np.array([env.step(env.action_space.sample())[0] for _ in range(_PONG_FRAMES)])
