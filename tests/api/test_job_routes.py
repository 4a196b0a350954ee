import csv
import io

import pytest
from PIL import Image

from rollcast.rendering.tables import as_csv
from tests.support import policies
from tests.support.jobs import evaluate
from tests.support.processes import REPOSITORY, Server, wait_for
from tests.support.videos import decode, shows_motion

SHORT = {"policy": "cartpole", "max_steps": 20}
ENDLESS = {"policy": "cartpole", "episodes": 10_000}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ["--allow-module", "tests.support.own_environments"]
    with Server(
        tmp_path_factory.mktemp("data"), policies.CARTPOLE, *flags, cwd=REPOSITORY
    ) as running:
        yield running


def test_a_job_goes_from_202_to_a_video_and_a_trace(server):
    accepted = server.http.post("/render-jobs", json=SHORT | {"seed": 5, "episodes": 2})
    assert (accepted.status_code, accepted.json()["status"]) == (202, "queued")
    location = accepted.headers["location"]
    job = server.ended(location.rpartition("/")[2])

    assert (job["status"], job["runs"], job["error"]) == ("succeeded", 1, None)
    assert job["versions"] == {"cartpole": server.http.get("/policies/cartpole").json()["version"]}
    episodes = job["result"]["episodes"]
    assert [(e["seed"], e["return"], e["ended_by"]) for e in episodes] == [
        (5, 20, "max_steps"),
        (6, 20, "max_steps"),
    ]

    (described,) = job["result"]["videos"]
    content = server.http.get(f"{location}/video").content
    assert server.http.get(described["url"]).content == content
    video = decode(content)
    assert (
        (video.frames, video.seconds) == (described["frames"], described["seconds"]) == (42, 0.84)
    )
    assert shows_motion(video.images)

    first, _ = server.http.get(f"{location}/trace").json()["episodes"]
    assert len(first["actions"]) == len(first["values"]) == sum(first["rewards"]) == 20


def test_a_job_has_a_poster_and_tables_and_a_video_for_each_episode(server):
    job = server.run(**SHORT, episodes=2, compare=["random"], video={"per_episode": True})
    videos, base = job["result"]["videos"], f"/render-jobs/{job['id']}"
    assert [video["seeds"] for video in videos] == [[0], [1]]
    for video in videos:
        poster = Image.open(io.BytesIO(server.http.get(video["poster"]).content))
        assert poster.size == (video["width"], video["height"])
        assert decode(server.http.get(video["url"]).content).frames == video["frames"]
    episodes, summary = (
        list(csv.DictReader(server.http.get(f"{base}/{name}.csv").text.splitlines()))
        for name in ("episodes", "summary")
    )
    assert [float(e["return"]) for e in episodes] == [
        e["return"] for e in job["result"]["episodes"]
    ]
    assert [row["policy"] for row in summary] == ["cartpole", "random"]


def test_a_job_makes_a_strip_with_saliency_and_a_timeline_with_events(server):
    job = server.run(**SHORT, video={"format": "png", "stills": 2, "overlays": ["saliency"]})
    (video,) = job["result"]["videos"]
    strip = server.http.get(video["url"])
    assert (strip.headers["content-type"], job["spec"]["video"]["enlarge"]) == ("image/png", True)
    assert Image.open(io.BytesIO(strip.content)).size == (video["width"], video["height"])
    assert server.http.get(video["poster"]).content == strip.content
    (episode,) = server.http.get(f"/render-jobs/{job['id']}/timelines/0").json()["episodes"]
    assert episode["events"] == [{"kind": "end", "step": 20}]


def test_an_uploaded_reward_model_runs_beside_the_policy(server):
    server.upload("judge", policies.reward_model())
    job = server.run(**SHORT, reward_model="judge", video={"overlays": ["predicted_reward"]})
    assert job["result"]["episodes"][0]["predicted_return"] == sum(range(1, 21))
    assert job["versions"].keys() == {"cartpole", "judge"}


def test_the_same_job_twice_gives_the_same_trajectories(server):
    first, second = (
        server.run(policy="cartpole", mode="sample", episodes=2, video=None) for _ in "12"
    )
    assert first["result"] == second["result"]
    assert len({episode["trajectory_sha256"] for episode in first["result"]["episodes"]}) == 2


def test_a_video_is_served_in_ranges(server):
    url = server.run(**SHORT)["result"]["videos"][0]["url"]
    whole = server.http.get(url).content
    for wanted, part in [("10-19", whole[10:20]), ("-5", whole[-5:]), ("99-99999999", whole[99:])]:
        response = server.http.get(url, headers={"Range": f"bytes={wanted}"})
        assert (response.status_code, response.content) == (206, part)
    assert response.headers["content-range"] == f"bytes 99-{len(whole) - 1}/{len(whole)}"
    assert server.http.get(url, headers={"Range": "bytes=99999999-"}).status_code == 416


@pytest.mark.parametrize(
    ("spec", "status", "field"),
    [
        ({}, 422, "policy"),
        ({"policy": "nobody"}, 404, "policy"),
        (SHORT | {"sede": 1}, 422, "sede"),
        (SHORT | {"seed": -1}, 422, "seed"),
        (SHORT | {"episodes": True}, 422, "episodes"),
        (SHORT | {"episodes": 10_001}, 422, "episodes"),
        (SHORT | {"until": {"min_return": 1}, "keep": "best"}, 422, "keep"),
        (SHORT | {"compare": ["nobody"]}, 404, "compare"),
        (SHORT | {"compare": list("abcd")}, 422, "compare"),
        (SHORT | {"reward_model": "cartpole"}, 422, "reward_model"),
        ({"policy": "random"}, 422, "env"),
        (SHORT | {"video": {"overlays": ["scores"]}}, 422, "video.overlays"),
        (SHORT | {"video": {"overlays": ["predicted_reward"]}}, 422, "video.overlays"),
        (SHORT | {"video": {"speed": 2, "fps": 5}}, 422, "video.fps"),
        (SHORT | {"video": {"scale": 7}}, 422, "video.scale"),
        (SHORT | {"video": {"width": 5000}}, 422, "video.width"),
        (SHORT | {"video": {"height": 4000}}, 422, "video.height"),
        (SHORT | {"env": "Acrobot-v1"}, 422, "env"),
        (SHORT | {"video": {"scale": 0}}, 422, "video.scale"),
        (SHORT | {"video": {"action_names": "a,b,c"}}, 422, "video.action_names"),
        (SHORT | {"env": "Nowhere-v0"}, 422, "env"),
        (SHORT | {"env": "this:Zen-v0"}, 422, "env"),
    ],
)
def test_a_bad_job_is_refused_with_the_field_named(server, spec, status, field):
    response = server.http.post("/render-jobs", json=spec)
    assert (response.status_code, response.json()["field"]) == (status, field)


def test_a_body_is_read_as_people_write_it(server):
    body = b'\xef\xbb\xbf{"policy": "cartpole", "seed": "7", "video": {"format": "MP4"}}'
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    spec = server.http.post("/render-jobs", content=body, headers=form).json()["spec"]
    assert (spec["seed"], spec["video"]["format"]) == (7, "mp4")
    assert "Invalid JSON" in server.http.post("/render-jobs", content=b"{").json()["detail"]


def test_running_and_queued_jobs_can_be_cancelled_and_removed(server):
    running, queued = server.submit(**ENDLESS), server.submit(**ENDLESS)
    wait_for(lambda: server.job(running)["progress"]["steps"])
    assert server.http.get(f"/render-jobs/{running}/video").status_code == 409
    for job_id in (queued, running):
        assert server.http.post(f"/render-jobs/{job_id}/cancel").json()["status"] == "cancelled"
    server.run(**SHORT)
    assert (server.job(running)["runs"], server.job(queued)["runs"]) == (1, 0)
    assert server.http.delete(f"/render-jobs/{running}").status_code == 204
    assert server.http.get(f"/render-jobs/{running}").status_code == 404


def test_the_idempotency_key_is_a_header_of_any_bytes(server):
    def submit(**spec):
        headers = {"Idempotency-Key": "../é".encode()}
        return server.http.post("/render-jobs", json=SHORT | spec, headers=headers)

    assert submit().headers["location"] == submit().headers["location"]
    refused = submit(seed=1)
    assert (refused.status_code, refused.json()["field"]) == (422, "Idempotency-Key")


def test_a_job_that_crashes_is_run_three_times_and_the_next_one_succeeds(server):
    server.upload("segfault", policies.flicker("segfault"))
    job = server.ended(server.submit(policy="segfault"))
    assert (job["status"], job["runs"]) == ("failed", 3)
    assert job["error"] == "The job's process was killed by SIGSEGV."
    server.run(**SHORT)


def test_jobs_are_listed_newest_first_in_pages(server):
    ids = [server.submit(**SHORT, video=None) for _ in range(5)]
    first = server.http.get("/render-jobs?limit=3").json()
    second = server.http.get(first["next"]).json()
    assert [job["id"] for job in first["jobs"] + second["jobs"]][:5] == ids[::-1]


def test_a_large_job_is_whole_in_the_full_view_and_has_no_episodes_in_the_summary(server, tmp_path):
    server.upload("many", content := policies.CARTPOLE.read_bytes())
    spec = {"policy": "many", "episodes": 300, "max_steps": 2}
    job, expected = server.run(**spec, video=None), evaluate(tmp_path, {"many": content}, **spec)
    assert job["result"] == expected.model_dump()
    assert server.http.get("/render-jobs?policy=many").json() == {"jobs": [job], "next": None}
    assert server.http.get(f"/render-jobs/{job['id']}/episodes.csv").text == as_csv(
        expected.episodes
    )
    del job["result"]["episodes"]
    page = server.http.get("/render-jobs?policy=many&status=succeeded&view=summary&limit=1").json()
    assert page["jobs"] == [job]
    assert server.http.get(page["next"]).json() == {"jobs": [], "next": None}
    assert server.http.get("/render-jobs?status=done").json()["field"] == "status"


def test_every_reference_in_the_openapi_document_resolves(server):
    response = server.http.get("/openapi.json")
    named = {part.partition('"')[0] for part in response.text.split("#/components/schemas/")[1:]}
    assert named <= response.json()["components"]["schemas"].keys()
    assert "VideoSpec" in named
