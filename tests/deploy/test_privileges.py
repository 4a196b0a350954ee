"""Each pod holds only the secrets that it needs, and the ingress publishes only what callers do."""

import re
import subprocess
from base64 import b64decode

import pytest

from rollcast import Client, Policy
from rollcast.store.store import Store
from tests.deploy.chart import CUSTOMISED, EXAMPLES, container, pods, rendered, setting, variables
from tests.support.needs import require
from tests.support.policies import CARTPOLE
from tests.support.processes import ROLLCAST, Server

EVERY_TOKEN = {"token", "act-token", "render-token", "manage-token"}


def tokens(pod):
    return {key for name, key in variables(pod).items() if name.endswith("TOKEN")}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        *((options, {"act-token"}) for options in EXAMPLES.values()),
        ([*EXAMPLES["act-only"], *setting(auth__existingSecret="mine")], {"act-token"}),
        (setting(auth__existingSecret="mine"), EVERY_TOKEN),
        (setting(auth__actTokenOnly="false"), EVERY_TOKEN),
    ],
)
def test_act_pods_hold_only_the_act_token_unless_games_may_use_another(options, expected):
    act = pods(rendered(*options))["act"]
    assert tokens(act) == expected
    assert "ROLLCAST_REDIS_PASSWORD" not in variables(act)


def test_an_act_token_given_as_a_variable_is_not_replaced_by_a_generated_one():
    secret = rendered(*setting(env__ROLLCAST_ACT_TOKEN="mine"))["Secret", "rollcast-generated"]
    assert b64decode(secret["data"]["act-token"]) == b"mine"


def test_the_api_holds_every_token_and_workers_none():
    found = pods(rendered())
    assert (tokens(found["api"]), tokens(found["worker"])) == (EVERY_TOKEN, set())


def test_each_role_can_have_its_own_bucket_credentials():
    manifests = rendered(*CUSTOMISED)
    held = {
        component: (
            pod["spec"]["serviceAccountName"],
            *(each["secretRef"]["name"] for each in container(pod).get("envFrom", ())),
        )
        for component, pod in pods(manifests).items()
    }
    assert held == {
        "act": ("reader", "bucket-read"),
        "api": ("writer", "bucket"),
        "worker": ("writer", "bucket"),
        "redis": ("default",),
        "smoke": ("default",),
    }
    assert "ServiceAccount" not in {kind for kind, _ in manifests}


@pytest.mark.parametrize("name", ["", "mine"])
def test_only_the_roles_get_the_account_that_opens_the_bucket(name):
    manifests = rendered(*setting(serviceAccount__annotations__role="a", serviceAccount__name=name))
    accounts = {
        component: manifests["ServiceAccount", pod["spec"]["serviceAccountName"]]["metadata"]
        for component, pod in pods(manifests).items()
    }
    annotated = {component for component, each in accounts.items() if each.get("annotations")}
    assert annotated == {"act", "api", "worker"}
    assert accounts["api"]["name"] == (name or "rollcast-account")


def test_act_pods_mount_the_store_read_only():
    read_only = {
        component: mount["readOnly"]
        for component, pod in pods(rendered()).items()
        for mount in container(pod)["volumeMounts"]
        if mount["name"] == "store"
    }
    assert read_only == {"act": True, "api": False, "worker": False}


@pytest.mark.parametrize("value", [{"act__record": 1}, {"act__reportStats": "true"}])
def test_act_pods_that_record_or_report_may_write_only_to_the_live_folder(value):
    mounts = container(pods(rendered(*setting(**value)))["act"])["volumeMounts"]
    writable = [each for each in mounts if each["name"] == "store" and not each["readOnly"]]
    assert [(each["mountPath"], each["subPath"]) for each in writable] == [("/data/live", "live")]


@pytest.mark.parametrize("may_record", [False, True])
def test_an_act_server_works_on_a_read_only_volume(tmp_path, may_record):
    (live := tmp_path / "live").mkdir()
    script = f"mount --bind -o ro {tmp_path} {tmp_path} && test ! -w {tmp_path} && "
    script += f"mount --bind {live} {live} && mount -o remount,bind,rw {live} && " * may_record
    script += 'exec "$@"'
    read_only = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "-"]
    require(subprocess.run([*read_only, "true"]).returncode == 0, "mount namespaces")
    Store(tmp_path).policies.add("cartpole", CARTPOLE, Policy.load(CARTPOLE).manifest)
    with (
        Server.acting(tmp_path, "--record", 1, command=[*read_only, *ROLLCAST]) as server,
        Client(server.grpc) as client,
    ):
        assert client.agent("cartpole").act([0, 0, 0.1, 1]) == 1
    store = Store(tmp_path)
    written = (
        len(store.recordings.page(9, None, None)[0]),
        store.stats.summary("cartpole", 5).processes,
    )
    assert written == (may_record, may_record)


def backend(ingress, path):
    """The service that an ingress sends a path to, or None."""
    for rule in ingress["spec"]["rules"][0]["http"]["paths"]:
        is_below = rule["pathType"] != "Exact" and path.startswith(f"{rule['path'].rstrip('/')}/")
        if path == rule["path"] or is_below:
            return rule["backend"]["service"]["name"]
    return None


def test_the_ingress_publishes_every_route_but_the_metrics(tmp_path):
    ingress = rendered(*EXAMPLES["production"])["Ingress", "rollcast-http"]
    with Server(tmp_path, "--workers", 0) as server:
        paths = [*server.http.get("/openapi.json").json()["paths"], "/", "/docs", "/openapi.json"]
        page_files = re.findall(r'(?:src|href)="/?(page/[^"]+)"', server.http.get("/").text)
    assert page_files
    paths += [f"/{each}" for each in page_files]
    assert {path: backend(ingress, path) for path in paths} == {
        **dict.fromkeys(paths, "rollcast-api"),
        **{path: "rollcast-act" for path in paths if path.startswith("/v2")},
        "/act": "rollcast-act",
        "/metrics": None,
    }
