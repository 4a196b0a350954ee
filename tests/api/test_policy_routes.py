import pytest

from rollcast import RollcastError
from tests.support import policies
from tests.support.processes import Server, rollcast, rollcast_json, wait_for


def test_upload_alias_roll_back_and_remove(server, client):
    def gain(reference):
        return client.agent(reference).act([1.0])[0]

    first = server.upload("npc", policies.adder(gain=1))
    server.http.put("/policies/npc/aliases/stable", json={"version": first}).raise_for_status()
    second = server.upload("npc", policies.adder(gain=2))
    assert (gain("npc"), gain("npc@stable"), gain(f"npc@{first}")) == (2, 1, 1)

    history = server.http.get("/policies/npc/versions").json()
    assert [entry["version"] for entry in history["versions"]] == [second, first]
    assert history["aliases"] == {"latest": second, "stable": first}

    server.http.put("/policies/npc/aliases/latest", json={"version": first}).raise_for_status()
    assert gain("npc") == 1
    assert {"name": "npc", "version": first} in server.http.get("/policies").json()["policies"]
    assert server.http.get("/policies/npc").json()["manifest"]["state_size"] == 1

    assert server.http.delete("/policies/npc").status_code == 204
    with pytest.raises(RollcastError, match="no policy 'npc'"):
        gain("npc")


def test_a_damaged_alias_is_marked_in_the_lists_and_can_be_removed(server, client, data):
    version = server.upload("damaged", policies.echo())
    (data / "policies/damaged/aliases/latest.json").write_text("{")
    listed = {each.pop("name"): each for each in server.http.get("/policies").json()["policies"]}
    assert "latest.json in the store is damaged" in listed["damaged"]["error"]
    assert listed["echo"] == {"version": version}
    assert client.policies().items() >= {"echo": version, "damaged": ""}.items()
    history = server.http.get("/policies/damaged/versions").json()
    assert (len(history["versions"]), list(history["unreadable"])) == (1, ["latest"])
    assert server.http.delete("/policies/damaged").status_code == 204
    assert not (data / "policies/damaged").exists()


def test_an_alias_is_removed_even_if_it_is_damaged_but_latest_is_not(server, client, data):
    server.upload("aliased", policies.echo())
    server.http.put("/policies/aliased/aliases/old", json={"version": "latest"}).raise_for_status()
    client.describe("aliased@old")
    (data / "policies/aliased/aliases/old.json").write_text("{")
    removals = [
        server.http.delete(f"/policies/aliased/aliases/{a}") for a in ("old", "old", "latest")
    ]
    assert [each.status_code for each in removals] == [204, 404, 422]
    with pytest.raises(RollcastError, match="no alias 'old'"):
        client.describe("aliased@old")


def test_an_upload_reaches_another_replica(server, client, data):
    server.upload("shared", policies.adder(gain=1))
    assert client.agent("shared").act([1.0]) == 1
    with Server(data, "--workers", 0) as other:
        other.upload("shared", policies.adder(gain=2))
    assert wait_for(lambda: client.agent("shared").act([1.0]) == 2)


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "complaint"),
    [
        ("PUT", "/policies/echo", policies.echo()[:100], 422, "truncated"),
        ("PUT", "/policies/echo", b"", 422, "not an ONNX file"),
        ("PUT", "/policies/.hidden", policies.echo(), 422, "not a valid policy name"),
        ("PUT", "/policies/echo/aliases/cafe", b'{"version": "latest"}', 422, "all hex"),
        (
            "PUT",
            "/policies/echo/aliases/old",
            b'{"version": "0000000000000000"}',
            404,
            "no version",
        ),
        ("GET", "/policies/nobody", None, 404, "no policy 'nobody'"),
        ("DELETE", "/policies/nobody", None, 404, "no policy 'nobody'"),
        ("GET", "/nowhere", None, 404, "/nowhere"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_problem_document(
    server, client, method, path, body, status, complaint
):
    response = server.http.request(method, path, content=body)
    assert response.status_code == response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    assert complaint in response.json()["detail"]
    assert client.agent("echo").act([0, 1, 0, 0]) == 1


def test_push_uploads_under_the_files_stem_or_says_why_not(server, tmp_path):
    (tmp_path / "pushed.onnx").write_bytes(policies.echo())
    assert rollcast_json("push", tmp_path / "pushed.onnx", "--url", server.url)["name"] == "pushed"
    refused = rollcast("push", __file__, "--url", server.url)
    assert refused.returncode == 1
    assert "not an ONNX file" in refused.stderr
