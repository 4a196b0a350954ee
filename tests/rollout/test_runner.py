import hashlib
import struct
import tracemalloc

import numpy as np
import pytest

from rollcast import Policy, make_env
from rollcast.envs.factory import EnvFactory
from rollcast.rollout.runner import EpisodeRunner, RolloutBuffer
from rollcast.settings import AllowList
from tests.support import policies

OWN = AllowList(allow_module=("tests.support.own_environments",))


def run(policy, seeds, mode=None, max_steps=10**6):
    environment = EnvFactory.resolve(policy.manifest.environment, OWN)
    return list(EpisodeRunner(policy, environment, mode, max_steps).run(seeds))


def run_by_hand(policy, seed):
    env, agent = make_env(policy), policy.agent(seed=seed, mode="sample")
    observation, _ = env.reset(seed=seed)
    digest, over = hashlib.sha256(), False
    while not over:
        action = agent.act(observation)
        observation, reward, terminated, truncated, info = env.step(action)
        digest.update(struct.pack("<dd", action, reward))
        over = terminated or truncated
        if info.get("reset_agent"):
            agent.reset()
    return digest.hexdigest()


@pytest.mark.parametrize(
    "data", [policies.CARTPOLE.read_bytes(), policies.atari()], ids=["cartpole", "atari"]
)
def test_episodes_run_together_are_those_that_the_public_interface_plays(data):
    policy, seeds = policies.load(data), range(3, 7)
    hashes = [episode.trajectory_sha256 for episode in run(policy, seeds, "sample")]
    assert hashes == [run_by_hand(policy, seed) for seed in seeds]
    assert len(set(hashes)) == len(seeds)


def test_more_episodes_than_fit_one_batch_keep_their_order():
    episodes = run(Policy.load(policies.CARTPOLE), range(150), max_steps=3)
    assert [(e.seed, e.steps, e.ended_by) for e in episodes] == [
        (s, 3, "max_steps") for s in range(150)
    ]


def test_a_policy_that_never_fires_ends_at_a_cap_and_says_so():
    idle = policies.atari(0, rules={"frame_skip": 4})
    (capped,) = run(policies.load(idle), [0], max_steps=200)
    short = policies.with_environment(
        idle, id="BreakoutNoFrameskip-v4", arguments={"max_num_frames_per_episode": 300}
    )
    (cut,) = run(policies.load(short), [0])
    assert (capped.steps, capped.ended_by, capped.episode_return) == (200, "max_steps", 0)
    assert (cut.steps, cut.ended_by) == (300, "truncated")


def test_an_episode_is_a_whole_game_with_raw_rewards():
    (episode,) = run(policies.load(policies.atari(game="MsPacman", actions=9)), [0])
    assert episode.ended_by == "terminated"
    assert episode.rewards.max() >= 10
    assert episode.steps > 350  # One life lasts about 200 decisions.


def test_masks_come_from_the_environment():
    policy = policies.load(policies.echo(masked=True, environment={"id": "Flicker-v0"}))
    (episode,) = run(policy, [0], "sample")
    assert episode.actions.tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1]


def test_one_long_episode_takes_no_memory_for_those_that_have_ended():
    buffer, steps = RolloutBuffer(64), 20_000
    tracemalloc.start()
    for step in range(steps):
        indices = list(range(64)) if step < 10 else [7]
        buffer.append(indices, {"rewards": np.array(indices) + step / steps})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5 * 8 * steps  # For all 64 episodes it would be 64 times.
    assert np.array_equal(buffer.read(7, steps)["rewards"], 7 + np.arange(steps) / steps)
    assert np.array_equal(buffer.read(63, 10)["rewards"], 63 + np.arange(10) / steps)
