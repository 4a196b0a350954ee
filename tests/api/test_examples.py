import json
import shutil
import subprocess

from tests.support.needs import require
from tests.support.processes import REPOSITORY


def test_the_grpcurl_call_gets_an_action(server):
    require(shutil.which("grpcurl"), "grpcurl")
    printed = subprocess.check_output([REPOSITORY / "examples/grpcurl.sh", server.grpc])
    assert json.loads(printed)["actions"]["values"] == [1]


def test_the_generated_node_client_pushes_each_pole_the_way_that_it_leans(server, tmp_path):
    require(shutil.which("npm"), "Node.js")
    for part in ("proto", "examples/node"):
        shutil.copytree(REPOSITORY / part, tmp_path / part, ignore=lambda *_: ["node_modules"])
    script = f"npm ci --no-audit >&2 && npm run generate >&2 && node client.js {server.grpc}"
    printed = subprocess.check_output(script, shell=True, cwd=tmp_path / "examples/node")
    assert list(map(json.loads, printed.split())) == [[0, 1, 0], [0, 1, 1], [0, 1, 0]]
