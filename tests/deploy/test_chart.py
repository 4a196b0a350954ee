import json
import re
from importlib.metadata import version

import kubernetes_validate
import pytest
import yaml

from rollcast import Client
from rollcast.jobs.queue import JobQueue, Task
from tests.deploy.chart import CHART, CUSTOMISED, EXAMPLES, container, pods, rendered, run, setting
from tests.support import policies
from tests.support.processes import Server

PRODUCTION = EXAMPLES["production"]
EVERYTHING_ELSE = setting(
    store__volume__accessMode="ReadWriteMany",
    tls__existingSecret="tls",
    networkPolicy__enabled="true",
    worker__autoscaling__enabled="true",
    monitoring__serviceMonitor="true",
    monitoring__labels__release="prometheus",
    image__pullSecrets="{registry}",
)


@pytest.mark.parametrize(
    "options",
    [*EXAMPLES.values(), CUSTOMISED, EVERYTHING_ELSE],
    ids=[*EXAMPLES, "customised", "rest"],
)
def test_the_chart_passes_lint_and_strict_schemas(options):
    run("helm", "lint", "--strict", CHART, *options)
    built_in = [
        each
        for each in rendered(*options).values()
        if not re.search("keda|coreos", each["apiVersion"])
    ]
    assert len(built_in) >= (8 if options == EXAMPLES["act-only"] else 9)
    for document in built_in:
        kubernetes_validate.validate(
            document, kubernetes_validate.utils.latest_version(), strict=True
        )


def test_the_chart_is_of_this_version():
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("rollcast")


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"act__replicas": 2}, "act would have replicas on several nodes"),
        ({"worker__autoscaling__enabled": "true"}, "worker would have replicas"),
        ({"act__gpu": "true"}, "act would run on another node"),
        ({"worker__nodeSelector__pool": "spot"}, "worker would run on another node"),
        ({"redis__url": "redis://:sesame@redis"}, "redis.existingSecret"),
        ({"ingress__enabled": "true"}, "ingress.host"),
        ({"act__autoscaling__minReplicas": 11}, "maxReplicas"),
        ({"store__url": "bucket"}, "url"),
        ({"act__replica": 2}, "replica"),
        ({"actOnly": "true"}, "no API to upload to"),
        ({"image__digest": "latest"}, "digest"),
        (
            {"store__url": "s3://b", "act__gpu": "true", "image__digest": f"sha256:{'1' * 64}"},
            "image.gpuDigest",
        ),
        ({"act__preload": "{two names}"}, "preload"),
        ({"api__rollingUpdate__maxSurge": "0%"}, "api.rollingUpdate could replace no pod"),
        ({r"podLabels__app\.kubernetes\.io/name": "x"}, "selects its pods"),
        ({"serviceAccount__create": "false"}, "serviceAccount.name"),
        (
            {"serviceAccount__create": "false", "serviceAccount__annotations__role": "x"},
            "Annotate the existing account",
        ),
    ],
)
def test_values_that_cannot_work_fail_with_the_reason(values, reason):
    done = run("helm", "template", CHART, *setting(**values), check=False)
    assert (done.returncode, reason in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (
            "rediss://r:6380/3?a=b",
            {"address": "r.default.svc:6380", "databaseIndex": "3", "enableTLS": "true"},
        ),
        ("redis://me@r", {"address": "r.default.svc:6379", "databaseIndex": "0", "username": "me"}),
        ("redis://r.example", {"address": "r.example:6379"}),
        ("redis://10.0.0.1:1", {"address": "10.0.0.1:1"}),
        ("redis://[fd00::1]", {"address": "[fd00::1]:6379"}),
        ("", {"address": "rollcast-redis.default.svc:6379"}),
        (
            r"redis+sentinel://a:1\,b/jobs/2",
            {
                "addresses": "a.default.svc:1,b.default.svc:26379",
                "sentinelMaster": "jobs",
                "databaseIndex": "2",
            },
        ),
    ],
)
def test_keda_watches_the_redis_that_the_workers_use(url, expected):
    scaler = rendered(*PRODUCTION, *setting(redis__url=url))["ScaledObject", "rollcast-worker"]
    assert all(expected.items() <= each["metadata"].items() for each in scaler["spec"]["triggers"])


def test_keda_can_be_given_addresses_of_its_own():
    given = setting(worker__autoscaling__redisAddresses="{r-0.r.queues.svc:6380}")
    scaler = rendered(*PRODUCTION, *given)["ScaledObject", "rollcast-worker"]
    addresses = [each["metadata"]["address"] for each in scaler["spec"]["triggers"]]
    assert addresses == ["r-0.r.queues.svc:6380"] * 2


def test_keda_watches_the_keys_that_the_queue_uses(redis):
    triggers = rendered(*PRODUCTION)["ScaledObject", "rollcast-worker"]["spec"]["triggers"]
    keys, client = {each["name"]: each["metadata"]["listName"] for each in triggers}, redis.client()
    client.rpush(keys["waiting"], "a")
    client.zadd(keys["running"], {"b:1": 2**40})
    client.set("rq:execution:b:1", 1)
    assert JobQueue(client).snapshot() == ({Task("a")}, {Task("b")})


def test_alerts_and_dashboard_pass_promtool_and_name_only_metrics_that_exist(tmp_path):
    manifests = rendered(*PRODUCTION)
    rules = manifests["PrometheusRule", "rollcast-alerts"]["spec"]
    dashboard = json.loads(manifests["ConfigMap", "rollcast-dashboard"]["data"]["rollcast.json"])
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    panels = [{"record": f"panel:{n}", "expr": query} for n, query in enumerate(queries)]
    text = yaml.safe_dump({"groups": [*rules["groups"], {"name": "panels", "rules": panels}]})
    (tmp_path / "rules.yaml").write_text(text)
    run("promtool", "check", "rules", tmp_path / "rules.yaml")

    with (
        Server(tmp_path, policies.CARTPOLE, "--workers", 0) as server,
        Client(server.grpc) as client,
    ):
        client.agent("cartpole").act([0, 0, 0, 0])
        server.http.get("/readyz")
        exposed = server.http.get("/metrics").text
    run("promtool", "check", "metrics", input=exposed)
    named = set(re.findall(r"(?:rollcast|process)_\w+", text))
    assert len(named) > 10
    assert named <= set(re.findall(r"^\w+", exposed, re.MULTILINE))


def test_the_dashboard_finds_an_install_of_only_act_servers(tmp_path):
    variables = json.loads((CHART / "files/dashboard.json").read_text())["templating"]["list"]
    (query,) = (each["query"] for each in variables if each["name"] == "namespace")
    with Server.acting(tmp_path, policies.CARTPOLE) as server:
        exposed = re.findall(r"^\w+", server.http.get("/metrics").text, re.MULTILINE)
    assert set(re.findall(r"rollcast_\w+", query)) & set(exposed)


def test_a_roles_volume_or_mount_replaces_the_shared_one_of_its_name_or_path():
    volume, mount = {"name": "envs", "emptyDir": {}}, {"name": "envs", "mountPath": "/envs"}
    own = json.dumps({"extraVolumes": [volume], "extraVolumeMounts": [mount]})
    pod = pods(rendered(*CUSTOMISED, "--set-json", f"api={own}"))["api"]
    assert [each for each in pod["spec"]["volumes"] if each["name"] == "envs"] == [volume]
    assert [each for each in container(pod)["volumeMounts"] if each["name"] == "envs"] == [mount]
