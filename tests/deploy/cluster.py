"""A real kube-apiserver, which admits pods but runs none."""

import json
import os
import subprocess
from contextlib import contextmanager

from tests.deploy.chart import CHART, run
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


@contextmanager
def api_server(folder):
    """Yields a function that runs a command against it."""
    port = free_port()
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
        yield on_cluster


def add_operators(cluster):
    for api_version, kinds in CUSTOM_KINDS.items():
        for kind in kinds:
            cluster("kubectl", "create", "-f-", input=json.dumps(definition(api_version, kind)))
    cluster("kubectl", "wait", "--for=condition=Established", "crd", "--all")


class Release:
    """A release in a namespace of its own, which enforces restricted Pod Security."""

    def __init__(self, cluster, namespace):
        self._cluster, self._space = cluster, f"--namespace={namespace}"
        levels = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("warn", "enforce")]
        cluster("kubectl", "create", "namespace", namespace)
        cluster("kubectl", "label", "namespace", namespace, *levels)

    def kubectl(self, *arguments, **options):
        return self._cluster("kubectl", self._space, *arguments, **options)

    def helm(self, *arguments, **options):
        return self._cluster("helm", self._space, *arguments, **options)

    def apply(self, *options, chart=CHART):
        """Install or upgrade it, with no warning. Returns what the chart prints."""
        done = self.helm("upgrade", "--install", "rollcast", chart, *options)
        assert (done.stderr, "helm test" in done.stdout) == ("", True)
        return done.stdout

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "-ojson").stdout)

    def secrets(self):
        found = self.get("secrets", "--field-selector=type=Opaque")["items"]
        return {key: value for each in found for key, value in each["data"].items()}

    def act_pod(self):
        return self.get("deployment", "rollcast-act")["spec"]["template"]
