import json

import pytest

from rollcast import HttpClient, RollcastError
from tests.support import policies
from tests.support.processes import Server, free_port
from tests.support.videos import decode


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), policies.CARTPOLE, "--token", "sesame") as running:
        yield running


@pytest.fixture
def at(server):
    return ["--url", server.url, "--token", "sesame"]


def test_a_job_is_submitted_followed_listed_and_downloaded(cli, at, tmp_path):
    flags = ["--max-steps", 5, "--episodes", 2, "--per-episode", "--scale", 2]
    job_id = cli("jobs", "submit", "cartpole", *flags, *at).stdout.strip()
    videos = cli.json("jobs", "follow", job_id, "-o", "game.mp4", *at)["videos"]
    assert [video["url"] for video in videos] == ["game-0.mp4", "game-1.mp4"]
    assert [decode(video["url"]).images[0].shape for video in videos] == [(800, 1200, 3)] * 2
    newest = cli("jobs", "list", *at).stdout.splitlines()[1]
    assert newest.split()[:3] == [job_id, "cartpole", "succeeded"]
    cli("jobs", "download", job_id, "--part", "trace", "-o", "trace.json", *at)
    assert len(json.loads((tmp_path / "trace.json").read_text())["episodes"]) == 2
    assert cli("jobs", "cancel", job_id, *at).stdout == "succeeded\n"


def test_submitting_with_an_output_waits_and_its_suffix_sets_the_format(cli, at):
    search = ["random", "--env", "CartPole-v1", "--until-min-return", 30]
    assert cli.json("jobs", "submit", *search, "-o", "a.gif", *at)["found"]
    assert decode("a.gif").codec == "gif"
    failed = cli("jobs", "submit", "cartpole", "--env", "Pendulum-v1", "--follow", *at)
    assert (failed.returncode, "does not fit the policy" in failed.stderr) == (1, True)


def test_an_output_for_a_job_without_a_video_gets_a_warning(cli, at, tmp_path):
    done = cli("jobs", "submit", "cartpole", "--max-steps", 5, "--no-video", "-o", "a.mp4", *at)
    assert done.returncode == 0
    assert "The job made no video, so a.mp4 was not written." in done.stderr
    assert not (tmp_path / "a.mp4").exists()


def test_a_pushed_policy_can_be_compared(cli, at):
    assert cli("push", policies.CARTPOLE, "--name", "copy", *at).stdout.startswith("copy@")
    flags = ["--compare", "random", "--no-video", "--follow"]
    result = cli.json("jobs", "submit", "copy", *flags, *at)
    assert [each["policy"] for each in result["ranking"]] == ["copy", "random"]


def test_the_python_client_names_each_failure_and_leaves_no_file(server, tmp_path):
    client = HttpClient(server.url, token="sesame")
    with pytest.raises(RollcastError, match="Did you mean 'cartpole'") as caught:
        client.submit("cartpol")
    assert caught.value.field == "policy"
    job = client.wait(client.submit("cartpole", video=None)["id"])
    with pytest.raises(RollcastError, match="no video 0"):
        client.download(job["id"], tmp_path / "a.mp4")
    assert not list(tmp_path.iterdir())
    with pytest.raises(RollcastError, match="needs its token, and the one given is not it"):
        next(HttpClient(server.url, token="wrong").jobs())
    with pytest.raises(RollcastError, match="No answer"):
        HttpClient(f"127.0.0.1:{free_port()}").job(job["id"])
