import json
import tracemalloc
from contextlib import closing

import numpy as np

from rollcast.rollout.episode import Episode
from rollcast.rollout.trace import EpisodeWriter, episode_to_json


def write(path, episode, count):
    with closing(EpisodeWriter(path)) as writer:
        for index in range(count):
            writer.append(episode_to_json("é\n", episode, index=index))
        writer.finish(format_version=1)


def test_the_document_is_strict_json_with_exact_rewards_and_rounded_values(tmp_path):
    episode = Episode(7, "max_steps", 0.5, np.arange(2), np.ones(2) / 3, np.array([1 / 3, np.nan]))
    write(tmp_path / "a.json", episode, 2)
    expected = {
        "policy": "é\n",
        "seed": 7,
        "ended_by": "max_steps",
        "trajectory_sha256": episode.trajectory_sha256,
        "fingerprint": 0.5,
        "action_dtype": "int64",
        "events": [{"kind": "end", "step": 2}],
        "actions": [0, 1],
        "rewards": [1 / 3, 1 / 3],
        "values": [0.33333, None],
    }
    assert json.loads((tmp_path / "a.json").read_bytes()) == {
        "format_version": 1,
        "episodes": [expected | {"index": 0}, expected | {"index": 1}],
    }
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


def test_memory_does_not_grow_with_the_number_of_episodes(tmp_path):
    episode = Episode(0, "max_steps", 0, np.arange(1000), np.arange(1000) / 7)

    def peak(count):
        tracemalloc.start()
        try:
            write(tmp_path / "a.json", episode, count)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(100) < 1.5 * peak(5)
