"""The main job on a published agent: export, upload, render, and play from another process."""

import json
import subprocess
import sys

import pytest

from tests.support.processes import REPOSITORY, Server, rollcast_json
from tests.support.videos import decode, shows_motion


@pytest.fixture(scope="module")
def server(checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("breakout")
    policy = folder / "breakout.onnx"
    rollcast_json("export", checkpoints / "published/atari/ikostrikov-a2c-breakout", "-o", policy)
    with Server(folder / "data") as running:
        rollcast_json("push", policy, "--url", running.url)
        yield running


def test_it_averages_over_280_in_ten_whole_games(server):
    result = server.run(policy="breakout", episodes=10, mode="sample", video=None)["result"]
    assert result["summary"]["mean"] > 280
    assert {episode["ended_by"] for episode in result["episodes"]} == {"terminated"}


def test_an_outside_game_gets_the_actions_that_the_video_shows(server):
    job = server.run(policy="breakout", seed=1, mode="sample")
    (episode,) = job["result"]["episodes"]
    video = decode(server.http.get(f"/render-jobs/{job['id']}/video").content, keep_every=600)
    assert shows_motion(video.images)
    assert video.seconds == pytest.approx(episode["steps"] * 4 / 60, rel=0.02)

    flags = ["--address", server.grpc, "--seed", "1", "--mode", "sample"]
    example = REPOSITORY / "examples/play_breakout.py"
    outside = json.loads(subprocess.check_output([sys.executable, example, *flags]))
    (traced,) = server.http.get(f"/render-jobs/{job['id']}/trace").json()["episodes"]
    assert outside == {"actions": traced["actions"], "score": episode["return"]}
