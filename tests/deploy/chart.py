import subprocess
from pathlib import Path
from shutil import which

import yaml

from tests.support.needs import require
from tests.support.processes import REPOSITORY

CHART = REPOSITORY / "helm/rollcast"
EXAMPLES = {"default": [], **{f.stem: ["-f", f] for f in sorted(CHART.glob("examples/*.yaml"))}}


def run(*command, check=True, **options):
    require(which(command[0]), Path(command[0]).name)
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def rendered(*options):
    """By kind and name."""
    documents = yaml.safe_load_all(run("helm", "template", "rollcast", CHART, *options).stdout)
    return {(each["kind"], each["metadata"]["name"]): each for each in documents if each}


def setting(**values):
    return [f"--set={name.replace('__', '.')}={value}" for name, value in values.items()]
