"""Against a real kube-apiserver, which admits pods but runs none."""

import json
import os
import subprocess

import pytest

from tests.deploy.chart import CHART, EXAMPLES, run
from tests.support.processes import free_port, wait_for
from tests.support.services import Service, certificate

CUSTOM_KINDS = {
    "keda.sh/v1alpha1": ["ScaledObject", "TriggerAuthentication"],
    "monitoring.coreos.com/v1": ["ServiceMonitor", "PrometheusRule"],
}


def definition(api_version, kind):
    """It takes any content: the operators' own schemas are not at hand."""
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": anything}],
        },
    }


def kubeconfig(port, cert):
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(cert)}
    return {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "sesame"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Runs a command against it."""
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    (cert, key), (clients, peers) = (
        certificate(folder),
        (f"http://127.0.0.1:{free_port()}" for _ in "12"),
    )
    (folder / "tokens").write_text("sesame,admin,1,system:masters")
    (folder / "config").touch(0o600)
    (folder / "config").write_text(json.dumps(kubeconfig(port, cert)))
    variables = os.environ | {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}
    etcd = f"""etcd --listen-client-urls={clients} --advertise-client-urls={clients}
        --listen-peer-urls={peers} --unsafe-no-fsync"""
    apiserver = f"""kube-apiserver --etcd-servers={clients} --secure-port={port}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --tls-cert-file={cert} --tls-private-key-file={key} --token-auth-file=tokens
        --authorization-mode=RBAC --service-account-issuer=test --service-account-key-file={cert}
        --service-account-signing-key-file={key} --service-cluster-ip-range=10.0.0.0/24"""

    def on_cluster(*command, **options):
        return run(*command, env=variables, **options)

    quietly = {"cwd": folder, "stderr": subprocess.DEVNULL}
    with Service(*etcd.split(), **quietly), Service(*apiserver.split(), **quietly):
        wait_for(lambda: on_cluster("kubectl", "get", "--raw=/readyz", check=False).stdout == "ok")
        for api_version, kinds in CUSTOM_KINDS.items():
            for kind in kinds:
                on_cluster(
                    "kubectl", "create", "-f-", input=json.dumps(definition(api_version, kind))
                )
        on_cluster("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        yield on_cluster


@pytest.mark.parametrize("name", EXAMPLES)
def test_install_and_upgrade_raise_no_warning_and_keep_the_token(cluster, name):
    space = f"--namespace=with-{name}"
    cluster("kubectl", "create", "namespace", f"with-{name}")
    levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("warn", "enforce")]
    cluster("kubectl", "label", "namespace", f"with-{name}", *levels)

    def helm(verb, *options):
        done = cluster("helm", verb, "rollcast", CHART, space, *EXAMPLES[name], *options)
        assert (done.stderr, "helm test" in done.stdout) == ("", True)
        secrets = ["secrets", "--field-selector=type=Opaque", "-ojsonpath={.items[*].data}"]
        return cluster("kubectl", "get", *secrets, space).stdout

    before = helm("install")
    assert helm("upgrade", "--set=image.tag=next") == before
    assert ("token" in before) == (name != "production")
    images = cluster("kubectl", "get", "deployments", space, "-ojsonpath={..image}").stdout
    assert images.count(":next") == 3
    test_pod = cluster("helm", "get", "hooks", "rollcast", space).stdout
    assert cluster("kubectl", "create", "-f-", input=test_pod).stderr == ""
    # So that silence above means something.
    assert (
        "PodSecurity"
        in cluster("kubectl", "create", "deployment", "lax", "--image=x", space).stderr
    )
