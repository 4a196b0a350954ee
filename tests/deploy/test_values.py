"""Each value reaches the pods that it is meant for, and no others."""

import pytest

from tests.deploy.chart import CUSTOMISED, EXAMPLES, container, pods, rendered, setting, variables


@pytest.fixture(scope="module")
def manifests():
    return rendered(*CUSTOMISED)


def of_each(manifests, read):
    return {component: read(pod) for component, pod in pods(manifests).items()}


def test_labels_and_priority_reach_every_pod_and_a_roles_own_win(manifests):
    def read(pod):
        labels = pod["metadata"]["labels"]
        return labels["team"], labels["tier"], pod["spec"]["priorityClassName"]

    others = dict.fromkeys(["api", "worker", "redis", "smoke"], ("games", "batch", "ordinary"))
    assert of_each(manifests, read) == others | {"act": ("games", "live", "urgent")}


def test_a_roles_variables_and_annotations_add_to_the_shared_ones(manifests):
    act, worker = pods(manifests)["act"], pods(manifests)["worker"]
    assert act["metadata"]["annotations"] == {"owner": "games", "alert": "pager"}
    assert worker["metadata"]["annotations"] == {"owner": "games"}
    own = {
        "ROLLCAST_LOG_LEVEL": "debug",
        "CUDA_VISIBLE_DEVICES": "0",
        "ROLLCAST_PRELOAD": "pong npc",
    }
    assert own.items() <= variables(act).items()
    assert [variables(worker).get(name) for name in own] == ["warning", None, None]


@pytest.mark.parametrize(
    ("role", "expected"),
    [("act", {"envs": "/envs"}), ("worker", {"envs": "/envs", "roms": "/roms"})],
)
def test_extra_volumes_are_mounted(manifests, role, expected):
    pod = pods(manifests)[role]
    mounts = {each["name"]: each["mountPath"] for each in container(pod)["volumeMounts"]}
    assert mounts == expected | {"scratch": "/tmp"}
    assert {each["name"] for each in pod["spec"]["volumes"]} == set(mounts)


def test_a_digest_pins_each_image(manifests):
    images = of_each(manifests, lambda pod: container(pod)["image"])
    assert images["act"].endswith(f"-gpu@sha256:{'2' * 64}")
    assert {images[each].partition("@")[2] for each in ("api", "worker", "smoke")} == {
        f"sha256:{'1' * 64}"
    }


def test_each_role_has_its_own_rollout(manifests):
    def rollout(manifests, role):
        return manifests["Deployment", f"rollcast-{role}"]["spec"]["strategy"]["rollingUpdate"]

    assert rollout(manifests, "api") == {"maxUnavailable": 0, "maxSurge": "25%"}
    assert rollout(manifests, "worker") == {"maxUnavailable": "50%", "maxSurge": "25%"}
    assert rollout(rendered(*EXAMPLES["gpu"]), "act") == {"maxUnavailable": 1, "maxSurge": 0}


def test_valkey_and_the_test_pod_can_be_placed():
    placed = rendered(*CUSTOMISED, *setting(api__nodeSelector__pool="web"))
    selectors = of_each(placed, lambda pod: pod["spec"]["nodeSelector"].get("pool"))
    assert (selectors["redis"], selectors["smoke"]) == ("storage", "web")
    assert pods(placed)["redis"]["spec"]["tolerations"] == [
        {"key": "storage", "operator": "Exists"}
    ]


def test_the_act_service_takes_annotations(manifests):
    service = manifests["Service", "rollcast-act"]
    assert service["metadata"]["annotations"] == {"balancer": "internal"}


@pytest.mark.parametrize("redis_url", ["", "redis://redis.example"])
def test_an_act_only_install_has_nothing_that_needs_the_other_roles(redis_url):
    options = setting(actOnly="true", redis__url=redis_url, tls__existingSecret="tls")
    manifests = rendered(*EXAMPLES["production"], *options)
    assert set(pods(manifests)) == {"act", "smoke"}
    left = ("rollcast-api", "rollcast-worker", "rollcast-redis", "rollcast_queue", "rollcast_jobs")
    del manifests["ConfigMap", "rollcast-dashboard"]  # Its panels on jobs are only empty.
    assert [each for each in left if each in str(manifests)] == []
    assert "RollcastActDown" in str(manifests)
