import subprocess
from pathlib import Path
from shutil import which

import yaml

from tests.support.needs import require
from tests.support.processes import REPOSITORY

CHART = REPOSITORY / "helm/rollcast"
EXAMPLES = {"default": [], **{f.stem: ["-f", f] for f in sorted(CHART.glob("examples/*.yaml"))}}
CUSTOMISED = ["-f", Path(__file__).with_name("customised.yaml")]


def run(*command, check=True, **options):
    require(which(command[0]), Path(command[0]).name)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def rendered(*options):
    """By kind and name."""
    documents = yaml.safe_load_all(run("helm", "template", "rollcast", CHART, *options).stdout)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


def pods(manifests):
    """Each pod's template, by its component."""
    templates = [each.get("spec", {}).get("template", each) for each in manifests.values()]
    return {
        each["metadata"]["labels"]["app.kubernetes.io/component"]: each
        for each in templates
        if "containers" in each.get("spec", {})
    }


def container(pod):
    (only,) = pod["spec"]["containers"]
    return only


def variables(pod):
    """By name, each value or the key of the secret that it comes from."""
    return {
        each["name"]: each["value"] if "value" in each else each["valueFrom"]["secretKeyRef"]["key"]
        for each in container(pod)["env"]
    }


def setting(**values):
    return [f"--set={name.replace('__', '.')}={value}" for name, value in values.items()]
