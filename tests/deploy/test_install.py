"""Installs and upgrades against kube-apiserver."""

import json
import shutil
from pathlib import Path

import pytest

from tests.deploy.chart import CHART, CUSTOMISED, EXAMPLES, setting, variables
from tests.deploy.cluster import Release, add_operators, api_server

VALUES = EXAMPLES | {"customised": CUSTOMISED}
RELEASED = Path(__file__).with_name("released-chart.tgz")
"""The chart as it was first released. Do not regenerate it."""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as cluster:
        add_operators(cluster)
        yield cluster


@pytest.mark.parametrize("name", VALUES)
def test_install_and_upgrade_raise_no_warning_and_keep_the_tokens(cluster, name):
    release = Release(cluster, f"with-{name}")
    release.apply(*VALUES[name])
    before = release.secrets()
    release.apply(*VALUES[name], "--set=image.tag=next")
    assert release.secrets() == before
    assert ({"token", "act-token"} <= set(before)) == (name != "production")
    assert "ROLLCAST_TOKEN" not in variables(release.act_pod())
    images = release.kubectl("get", "deployments", "-ojsonpath={..image}").stdout
    assert images.count(":next") == (1 if name == "act-only" else 3)

    # Pod Security only warns about a workload, so each pod is created too.
    if name == "customised":
        for account in ("default", "reader", "writer"):
            release.kubectl("create", "serviceaccount", account)
        for priority in ("ordinary", "urgent"):
            release.kubectl("create", "priorityclass", priority)
    for workload in release.get("deployments,statefulsets")["items"]:
        pod = {"apiVersion": "v1", "kind": "Pod", **workload["spec"]["template"]}
        pod["metadata"]["name"] = workload["metadata"]["name"]
        for claim in workload["spec"].get("volumeClaimTemplates", ()):
            pod["spec"]["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
        assert release.kubectl("create", "-f-", input=json.dumps(pod)).stderr == ""
    test_pod = release.helm("get", "hooks", "rollcast").stdout
    assert release.kubectl("create", "-f-", input=test_pod).stderr == ""
    # So that silence above means something.
    assert "PodSecurity" in release.kubectl("create", "deployment", "lax", "--image=x").stderr


@pytest.mark.parametrize("reuse", [False, True], ids=["same-file", "reuse-values"])
@pytest.mark.parametrize("example", ["default", "production", "gpu"])
def test_an_upgrade_from_the_released_chart_keeps_the_games_token_working(
    cluster, tmp_path, example, reuse
):
    release = Release(cluster, f"from-{example}-{reuse}".lower())
    shutil.unpack_archive(RELEASED, tmp_path, filter="data")
    values = [] if example == "default" else ["-f", tmp_path / f"rollcast/examples/{example}.yaml"]
    release.apply(*values, chart=RELEASED)
    secrets, before = release.secrets(), release.act_pod()

    for _ in range(2):  # The second starts from what this chart wrote.
        assert "auth.actTokenOnly" in release.apply(*(["--reuse-values"] if reuse else values))
        after = release.act_pod()
        assert secrets.items() <= release.secrets().items()
        assert variables(after) == variables(before)
        assert after["spec"]["serviceAccountName"] == before["spec"]["serviceAccountName"]

    release.apply("--reuse-values", *setting(auth__actTokenOnly="true"))
    assert "ROLLCAST_TOKEN" not in variables(release.act_pod())


def test_a_secret_without_an_act_token_is_refused_where_one_is_needed(cluster):
    release = Release(cluster, "one-token")
    release.kubectl("create", "secret", "generic", "rollcast-tokens", "--from-literal=token=a")
    done = release.helm("install", "rollcast", CHART, *EXAMPLES["production"], check=False)
    assert (done.returncode, "the key act-token" in done.stderr) == (1, True)
    release.apply(*EXAMPLES["production"], *setting(auth__actTokenOnly="false"))


def test_a_cluster_without_the_operators_is_told_which_to_install(tmp_path):
    with api_server(tmp_path) as bare:
        release = Release(bare, "bare")
        done = release.helm("install", "rollcast", CHART, *EXAMPLES["production"], check=False)
        assert done.returncode == 1
        assert "needs KEDA" in done.stderr
        assert "need the Prometheus Operator" in done.stderr
        off = ("worker__autoscaling__enabled", "monitoring__serviceMonitor", "monitoring__alerts")
        release.apply(*EXAMPLES["production"], *setting(**dict.fromkeys(off, "false")))
