"""The chart and the program agree: the manifests' own commands do the main job."""

import json
from concurrent.futures import ThreadPoolExecutor
from operator import gt
from threading import Event

import pytest
from obstore.exceptions import PermissionDeniedError
from obstore.store import S3Store

from rollcast import Client, HttpClient, RollcastError
from tests.deploy.chart import rendered, setting
from tests.deploy.pods import Node
from tests.support import policies
from tests.support.processes import wait_for
from tests.support.services import S3Server
from tests.support.videos import decode

READER = {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "reader-secret"}


class BucketWithReader(S3Server):
    def start(self):
        config = self._options["cwd"] / "s3.json"
        key = dict(zip(("accessKey", "secretKey"), READER.values(), strict=True))
        reader = {"name": "reader", "credentials": [key], "actions": ["Read", "List"]}
        writer = json.loads(config.read_text())["identities"][0]
        config.write_text(json.dumps({"identities": [writer, reader]}))
        super().start()


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with BucketWithReader(tmp_path_factory.mktemp("s3")) as server:
        yield server


def on_bucket(s3):
    return setting(
        store__url="s3://rollcast/chart",
        store__endpoint=s3.variables["AWS_ENDPOINT_URL"],
        store__region=s3.variables["AWS_REGION"],
        act__storeSecret="bucket-read",
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, s3):
    values = on_bucket(s3) + setting(
        store__existingSecret="bucket",
        store__keepJobsDays=30,
        act__replicas=2,
        worker__replicas=2,
        env__ROLLCAST_MAX_EPISODE_STEPS=2_000_000,
    )
    secrets = {"bucket": {name: value for name, value in s3.variables.items() if "KEY" in name}}
    secrets["bucket-read"] = READER
    with Node(tmp_path_factory.mktemp("node"), rendered(*values), secrets) as node:
        node.start("StatefulSet", "rollcast-redis")
        yield (
            node,
            {
                role: node.start("Deployment", f"rollcast-{role}")
                for role in (
                    "api",
                    "act",
                    "worker",
                )  # Act may not write, so the API sets the store up.
            },
        )


def test_the_charts_own_test_acts_and_renders(cluster):
    (smoke,) = cluster[0].start("Pod", "rollcast-smoke")
    assert smoke.process.wait(200) == 0


def test_an_act_pod_can_change_nothing_with_what_it_holds(cluster):
    node, pods = cluster
    held = pods["act"][0].variables
    (token,) = (value for name, value in held.items() if "TOKEN" in name)
    http = HttpClient(node.endpoints("rollcast-api", 8000), token=token)
    with pytest.raises(RollcastError, match="no right to manage"):
        http.push(policies.CARTPOLE)
    with pytest.raises(RollcastError, match="no right to render"):
        http.submit("random", env="CartPole-v1")
    config = {name.lower(): value for name, value in held.items() if name.startswith("AWS_")}
    bucket = S3Store("rollcast", config=config, client_options={"allow_http": True})
    with pytest.raises(PermissionDeniedError):
        bucket.put("chart/stray", b"no")


def test_an_act_only_install_serves_what_another_has_stored(cluster, s3, tmp_path):
    node, pods = cluster
    token = pods["api"][0].variables["ROLLCAST_TOKEN"]
    HttpClient(node.endpoints("rollcast-api", 8000), token=token).push(policies.CARTPOLE)
    manifests = rendered(*on_bucket(s3), *setting(actOnly="true", act__preload="{cartpole}"))
    with Node(tmp_path, manifests, {"bucket-read": READER}) as edge:
        (act,) = edge.start("Deployment", "rollcast-act")
        address = edge.endpoints("rollcast-act", 50051)
        with Client(address, token=act.variables["ROLLCAST_ACT_TOKEN"]) as client:
            assert client.agent("cartpole").act([0, 0, 0.1, 1]) == 1
        (smoke,) = edge.start("Pod", "rollcast-smoke")
        assert smoke.process.wait(200) == 0


def test_restarting_each_replica_under_load_fails_no_call_and_loses_no_job(cluster, tmp_path):
    node, pods = cluster
    token, done, jobs = pods["api"][0].variables["ROLLCAST_TOKEN"], Event(), []
    http = HttpClient(node.endpoints("rollcast-api", 8000), token=token)
    with pytest.raises(RollcastError, match="token"):
        Client(node.endpoints("rollcast-act", 50051)).policies()
    for file in (policies.CARTPOLE, *policies.saved(tmp_path, adder=policies.adder())):
        http.push(file)

    steps, act_token = [0] * 4, pods["act"][0].variables["ROLLCAST_ACT_TOKEN"]

    def play(game):
        with Client(node.endpoints("rollcast-act-headless", 50051), token=act_token) as client:
            agent = client.agent("adder", keep_state=False)
            while not done.wait(0.01):
                assert agent.act([1.0]) == steps[game] + 1
                steps[game] += 1

    def render():
        while not done.is_set():
            jobs.append(http.wait(http.submit("cartpole", max_steps=60)["id"]))

    def wait_for_load():
        """Until every game has acted again and another job has ended, or one of them has failed."""
        steps_before, jobs_before = list(steps), len(jobs)
        wait_for(
            lambda: (
                any(each.done() for each in load)
                or (len(jobs) > jobs_before and all(map(gt, steps, steps_before)))
            )
        )

    with ThreadPoolExecutor(8) as threads:
        load = [threads.submit(play, game) for game in range(4)]
        load += [threads.submit(render) for _ in range(2)]
        try:
            for pod in (*pods["act"], *pods["worker"]):
                wait_for_load()
                pod.roll()
            wait_for_load()
        finally:
            done.set()
    assert [each.exception() for each in load] == [None] * 6
    assert {(job["status"], job["runs"]) for job in jobs} == {("succeeded", 1)}
    http.download(jobs[-1]["id"], tmp_path / "last.mp4")
    assert decode(tmp_path / "last.mp4").frames == 61
