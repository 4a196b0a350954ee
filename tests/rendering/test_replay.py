import json

import numpy as np
import pytest

from rollcast import RollcastError
from rollcast.rendering.run import RunContext, replay
from rollcast.rollout.trace import read_trace
from rollcast.video.options import VideoSpec
from tests.support import policies
from tests.support.jobs import OWN, RANDOM_POLE, evaluate, render
from tests.support.videos import decode


def replayed(folder, **video):
    result = replay(read_trace(folder / "trace.json"), VideoSpec(**video), RunContext(folder, OWN))
    return result, decode(folder / result.videos[0].url)


def rewrite(folder, change):
    document = json.loads((folder / "trace.json").read_text())
    change(document)
    (folder / "trace.json").write_text(json.dumps(document))


@pytest.mark.parametrize(
    ("data", "spec"),
    [
        (policies.atari(), {"max_steps": 20}),
        (None, {"policy": "random", "env": "Pendulum-v1", "max_steps": 20, "skip_resets": 1}),
    ],
    ids=["discrete", "continuous"],
)
def test_a_replay_shows_the_very_frames_of_the_job(tmp_path, data, spec):
    video = {"format": "mkv", "overlays": ["score", "observation", "reward"]}
    first, original = render(tmp_path, data, episodes=2, video=video, **spec)
    again, copy = replayed(tmp_path, **video)
    assert (again.episodes, again.diverged) == (first.episodes, [])
    assert np.array_equal(copy.images, original.images)


def test_a_changed_simulator_is_noticed_even_where_the_rewards_agree(tmp_path):
    evaluate(tmp_path, **RANDOM_POLE, max_steps=5)
    rewrite(tmp_path, lambda trace: trace["episodes"][0].update(seed=1))
    (divergence,) = replayed(tmp_path)[0].diverged
    assert (divergence.seed, divergence.step) == (1, 5)


def test_a_search_in_a_simulator_that_ignores_its_seed_says_so(tmp_path):
    result, _ = render(tmp_path, policies.flicker("unseeded"), episodes=2, keep="best")
    assert [divergence.step for divergence in result.diverged] == [4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda trace: trace.update(format_version=3), "trace format 3.*Upgrade"),
        (lambda trace: trace.update(episodes=[]), "no episodes"),
        (lambda trace: trace["episodes"][0]["actions"].pop(), "differ in length"),
        (lambda trace: trace["policies"]["random"].pop("environment"), "damaged trace"),
        (lambda trace: trace["policies"]["random"]["environment"].update(id="os:A-v0"), "allow"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(tmp_path, change, message):
    evaluate(tmp_path, **RANDOM_POLE)
    rewrite(tmp_path, change)
    with pytest.raises(RollcastError, match=message):
        replayed(tmp_path)


def test_a_replay_refuses_an_overlay_whose_needs_the_job_lacked(tmp_path):
    evaluate(tmp_path, **RANDOM_POLE)
    with pytest.raises(RollcastError, match="predicted_reward needs a job with a reward model"):
        replayed(tmp_path, overlays=["predicted_reward"])
