import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import policies
from tests.support.processes import Server

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed")


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder / "data", policies.CARTPOLE, "--workers", 0) as running:
        yield running


@pytest.mark.parametrize("name", ["../x", "..", "<script>alert(1)</script>", "a\x00b", "%s\n"])
def test_a_hostile_name_stays_text(server, folder, name):
    path = quote(name, safe="").replace(".", "%2E")
    for response in (
        server.http.put(f"/policies/{path}", content=policies.echo()),
        server.http.put(f"/policies/cartpole/aliases/{path}", json={"version": "latest"}),
        server.http.delete(f"/policies/{path}"),
        server.http.get(f"/render-jobs/{path}/video"),
        server.http.post("/render-jobs", json={"policy": name}),
        server.http.post("/render-jobs", json={"policy": "cartpole", "env": name}),
    ):
        assert response.is_client_error
        assert response.headers["content-type"] == "application/problem+json"
        assert response.headers["x-content-type-options"] == "nosniff"
    assert {each.name for each in (*folder.iterdir(), *folder.glob("data/policies/*"))} == {
        "data",
        "cartpole",
    }


def run_schemathesis(server, folder, *options):
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += ["--checks", CHECKS, "--seed", "0", "--max-examples", "20", "--no-shrink"]
    command += ["--suppress-health-check", "all", *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]


def test_schemathesis_finds_no_fault_with_names_that_exist(server, tmp_path):
    """These requests get past the look-up."""
    server.upload("cartpole", policies.CARTPOLE.read_bytes())  # Another test may have deleted it.
    job_id = server.submit(policy="cartpole")
    known = {"body.policy": "cartpole", "path.id": job_id, "path.name": "cartpole"}
    lines = ["[parameters]", *(f'"{name}" = "{value}"' for name, value in known.items())]
    (tmp_path / "schemathesis.toml").write_text("\n".join(lines))
    run_schemathesis(server, tmp_path, "--phases", "fuzzing", "--exclude-method", "DELETE")


@pytest.mark.parametrize("phase", ["coverage", "fuzzing"])
def test_schemathesis_finds_no_fault_with_any_names(server, tmp_path, phase):
    run_schemathesis(server, tmp_path, "--phases", phase)
