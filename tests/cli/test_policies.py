"""`rollcast policies`, and the routes behind it."""

import pytest

from rollcast import HttpClient
from rollcast.errors import InvalidInputError, NotFoundError, PreconditionFailedError
from tests.support import policies
from tests.support.processes import Server, rollcast, rollcast_json


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data"), "--manage-token", "m", "--render-token", "m") as s:
        s.http.headers["Authorization"] = "Bearer m"
        yield s


@pytest.fixture
def remote(server):
    return "--url", server.url, "--token", "m"


@pytest.fixture
def client(server):
    return HttpClient(server.url, token="m")


def test_other_spaces_are_printed_at_an_upload_and_refused_until_forced(server, remote, tmp_path):
    live = server.upload("shapes", policies.echo())
    (file,) = policies.saved(tmp_path, shapes=policies.echo(5))
    pushed = rollcast("push", file, "--alias", "canary", *remote)
    assert (pushed.returncode, "warning: The spaces of" in pushed.stderr) == (0, True)
    for command in (
        ["split", "shapes", "latest=95%,", "canary=5"],
        ["promote", "shapes", "canary"],
    ):
        refused = rollcast("policies", *command, *remote)
        assert (refused.returncode, "--force" in refused.stderr) == (1, True)
    assert f"2         {live}  canary: " in rollcast("policies", "list", *remote).stdout
    rollcast_json("policies", "promote", "shapes@canary", "--force", *remote)
    assert "add --force" in rollcast("policies", "rollback", "shapes", *remote).stdout
    assert rollcast("policies", "remove", "shapes@canary", *remote).returncode == 0
    shown = rollcast_json("policies", "show", "shapes", *remote)
    assert shown["aliases"] == shown["etags"] == {"latest": live}
    assert [(each["action"], each["right"], each["forced"]) for each in shown["history"]] == [
        (action, "manage", False) for action in ("remove", "rollback", "move", "upload", "upload")
    ]


def test_a_plain_move_to_other_spaces_works_as_it_was_released(server):
    first = server.upload("released", policies.echo())
    server.upload("released", policies.echo(5))
    moved = server.http.put("/policies/released/aliases/latest", json={"version": first})
    assert (moved.json()["version"], len(moved.json()["warnings"])) == (first, 1)


def test_each_route_that_moves_an_alias_honours_its_etag(server):
    old, new = (server.upload("guarded", policies.adder(gain)) for gain in (1, 2))
    path, seen = "/policies/guarded/aliases/latest", server.http.get("/policies/guarded").headers
    stale = {"If-Match": seen["ETag"]}
    split = server.http.put(path, json={"weights": {old: 5, new: 95}}, headers=stale)
    assert split.headers["ETag"] == server.http.get(path).headers["ETag"] != seen["ETag"]
    server.http.put(f"{path[:-6]}stable", json={"version": old}).raise_for_status()
    refused = [
        server.http.put(path, json={"version": old}, headers=stale),
        server.http.post(f"{path}/rollback", json={}, headers=stale),
        server.http.put("/policies/guarded", content=policies.adder(3), headers=stale),
        server.http.delete(f"{path[:-6]}stable", headers=stale),
    ]
    assert [each.status_code for each in refused] == [412] * 4
    assert server.http.get(path).json()["splits"] == {"latest": {old: 5, new: 95}}


@pytest.mark.parametrize(
    "body",
    [
        {},
        {"version": "latest", "weights": {"latest": 1}},
        {"weights": {}},
        {"weights": {"latest": -1}},
        {"weights": {"latest": True}},
        {"weights": {"../x": 1}},
    ],
)
def test_a_bad_target_is_refused_by_its_field(server, body):
    response = server.http.put("/policies/any/aliases/latest", json=body)
    assert response.status_code == 422
    assert response.json()["field"].startswith(("weights", "version"))


def test_nothing_is_promoted_if_the_alias_moves_while_the_gate_runs(server, client, tmp_path):
    server.upload("raced", policies.CARTPOLE.read_bytes())
    data = policies.with_environment(policies.CARTPOLE.read_bytes(), id="CartPole-v1", max_steps=99)
    client.push(*policies.saved(tmp_path, raced=data), alias="canary")

    def interfere(_):
        client.split("raced", {"canary": 1, live: 9})

    live = client.policy("raced")["version"]
    with pytest.raises(PreconditionFailedError, match=r"Somebody moved.*Passed the gate of job"):
        client.promote("raced@canary", gate={"min_mean": 0}, episodes=2, on_progress=interfere)
    assert client.policy("raced")["version"] == live


def test_one_weight_or_an_empty_etag_moves_nothing(server, client, tmp_path):
    live = server.upload("typed", policies.adder())
    client.push(*policies.saved(tmp_path, typed=policies.adder(2)), alias="canary")
    with pytest.raises(InvalidInputError, match="canary alone would get every agent"):
        client.split("typed", {"canary": 5})
    with pytest.raises(PreconditionFailedError):
        client.promote("typed@canary", if_match="")
    assert client.policy("typed")["etag"] == live


def test_a_gate_that_cannot_judge_promotes_nothing(server, client, tmp_path):
    (file,) = policies.saved(tmp_path, unjudged=policies.adder())
    client.push(file, alias="canary")
    assert {"name": "unjudged", "version": ""}.items() <= client.policies()[-1].items()
    with pytest.raises(InvalidInputError, match="no other version"):
        client.promote("unjudged@canary", gate={"max_regression": 1})
    live = server.upload("unjudged", policies.adder(2))
    with pytest.raises(InvalidInputError, match="episodes: needs a gate"):
        client.promote("unjudged@canary", episodes=5)
    with pytest.raises(NotFoundError, match="no recordings"):
        client.promote("unjudged@canary", gate={"min_agreement": 1})
    with pytest.raises(InvalidInputError, match="environment"):
        client.promote("unjudged@canary", gate={"min_mean": 1})
    assert client.policy("unjudged")["version"] == live
