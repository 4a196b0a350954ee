import json

import pytest

from rollcast import HttpClient, RollcastError
from tests.support import policies
from tests.support.processes import Server, free_port, rollcast, rollcast_json
from tests.support.videos import decode


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), policies.CARTPOLE, "--token", "sesame") as running:
        yield running


@pytest.fixture
def at(server):
    return ["--url", server.url, "--token", "sesame"]


def test_a_job_is_submitted_followed_listed_and_downloaded(at, tmp_path):
    flags = ["--max-steps", 5, "--episodes", 2, "--per-episode", "--scale", 2]
    job_id = rollcast("jobs", "submit", "cartpole", *flags, *at).stdout.strip()
    result = rollcast_json("jobs", "follow", job_id, "-o", tmp_path / "game.mp4", *at)
    assert [decode(video["url"]).pictures[0].shape for video in result["videos"]] == [
        (800, 1200, 3)
    ] * 2
    assert rollcast("jobs", "list", *at).stdout.splitlines()[1].split()[:3] == [
        job_id,
        "cartpole",
        "succeeded",
    ]
    rollcast("jobs", "download", job_id, "--part", "trace", "-o", tmp_path / "trace.json", *at)
    assert len(json.loads((tmp_path / "trace.json").read_text())["episodes"]) == 2
    assert rollcast("jobs", "cancel", job_id, *at).stdout == "succeeded\n"


def test_submitting_with_an_output_waits_and_its_suffix_picks_the_format(at, tmp_path):
    search = ["random", "--env", "CartPole-v1", "--until-min-return", 30]
    assert rollcast_json("jobs", "submit", *search, "-o", tmp_path / "a.gif", *at)["found"]
    assert decode(tmp_path / "a.gif").codec == "gif"
    failed = rollcast("jobs", "submit", "cartpole", "--env", "Pendulum-v1", "--follow", *at)
    assert (failed.returncode, "does not fit the policy" in failed.stderr) == (1, True)


def test_the_python_client_names_each_failure_and_leaves_no_file(server, tmp_path):
    client = HttpClient(server.url, token="sesame")
    with pytest.raises(RollcastError, match="Did you mean 'cartpole'") as caught:
        client.submit("cartpol")
    assert caught.value.field == "policy"
    job = client.wait(client.submit("cartpole", video=None)["id"])
    with pytest.raises(RollcastError, match="no video 0"):
        client.download(job["id"], tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())
    with pytest.raises(RollcastError, match="needs its token"):
        next(HttpClient(server.url, token="wrong").jobs())
    with pytest.raises(RollcastError, match="No answer"):
        HttpClient(f"127.0.0.1:{free_port()}").job(job["id"])
