import asyncio
import json
import ssl

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from rollcast import Client, RollcastError
from tests.support import policies
from tests.support.processes import Server, rollcast, rollcast_json, wait_for
from tests.support.services import certificate

TOKENS = {
    "all": "t0ken-all",
    "act": "t0ken-act",
    "render": "t0ken-render",
    "manage": "t0ken-manage",
}
GAME = "https://game.test"
ACT = {"policy": "cartpole", "observation": [0, 0, 0.1, 1]}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("guarded")


@pytest.fixture(scope="module")
def guarded(home):
    cert, key = certificate(home)
    flags = ["--token", TOKENS["all"] + "\n", "--tls-cert", cert, "--tls-key", key]
    flags += [f"--{right}-token=old,{TOKENS[right]}" for right in ("act", "render", "manage")]
    flags += ["--allow-origin", GAME, "--log-format", "json", "--log-level", "debug"]
    with (
        (home / "log").open("w") as log,
        Server(home, policies.CARTPOLE, *flags, stderr=log) as server,
    ):
        server.tls = ssl.create_default_context(cafile=cert)
        server.http = httpx.Client(
            base_url=server.url, verify=server.tls, trust_env=False, timeout=60
        )
        yield server


def bearer(who):
    return {"Authorization": f"Bearer {TOKENS.get(who, who)}"} if who else {}


def over_websocket(server, **options):
    url = server.url.replace("http", "ws") + "/act"

    async def act():
        async with connect(url, ssl=getattr(server, "tls", None), proxy=None, **options) as socket:
            await socket.send(json.dumps(ACT))
            return json.loads(await socket.recv())["actions"]

    try:
        return asyncio.run(act())
    except InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.mark.parametrize("who", [None, "wrong", *TOKENS])
def test_each_token_has_its_own_right_and_no_other(guarded, home, who):
    def expected(right, allowed):
        return (
            401 if who not in TOKENS else allowed if right is None or who in ("all", right) else 403
        )

    for right, status, method, path, body in [
        ("act", 200, "POST", "/act", ACT),
        ("render", 200, "GET", "/render-jobs", None),
        ("render", 422, "POST", "/render-jobs", {}),
        ("manage", 404, "DELETE", "/policies/nobody", None),
        ("manage", 422, "PUT", "/policies/cartpole/aliases/x", {}),
        (None, 200, "GET", "/policies", None),
    ]:
        response = guarded.http.request(method, path, json=body, headers=bearer(who))
        assert response.status_code == expected(right, status), path
    assert over_websocket(guarded, additional_headers=bearer(who)) == expected("act", [1])
    assert over_websocket(guarded, subprotocols=["bearer", TOKENS.get(who, "x")]) == expected(
        "act", [1]
    )
    for address in (guarded.grpc, guarded.ws):
        with Client(address, token=TOKENS.get(who, who), tls=home / "cert.pem") as client:
            try:
                outcome = client.agent("cartpole").act(ACT["observation"])
            except RollcastError as error:
                outcome = error.http_status
        assert outcome == expected("act", 1)


def test_a_browser_offers_its_token_beside_the_binary_subprotocol(guarded):
    async def chosen(*offered):
        options = {"ssl": guarded.tls, "proxy": None, "subprotocols": offered}
        async with connect(f"{guarded.ws}/act", **options) as socket:
            return socket.subprotocol

    binary, token = "rollcast.v1.protobuf", ("bearer", TOKENS["act"])
    assert asyncio.run(chosen(binary, *token)) == asyncio.run(chosen(*token, binary)) == binary
    with pytest.raises(InvalidStatus, match="401"):
        asyncio.run(chosen(binary, "bearer"))


def test_no_route_is_open_but_the_probes_the_metrics_and_the_documentation(guarded):
    paths = guarded.http.get("/openapi.json").json()["paths"]
    answers = {
        path: guarded.http.request(method, path.replace("{", "").replace("}", "")).status_code
        for path, methods in paths.items()
        for method in methods
    }
    assert {path for path, status in answers.items() if status != 401} == {
        "/healthz",
        "/readyz",
        "/metrics",
    }


def test_neither_port_speaks_without_tls_and_push_can_trust_a_certificate(guarded, home):
    with pytest.raises(httpx.TransportError):
        httpx.get(guarded.url.replace("https", "http") + "/healthz", trust_env=False)
    with pytest.raises(RollcastError, match="No answer"):
        Client(guarded.grpc, token=TOKENS["all"]).policies()
    push = ["push", policies.CARTPOLE, "--url", guarded.url, "--token", TOKENS["manage"]]
    assert "certificate" in rollcast(*push).stderr
    assert rollcast_json(*push, "--tls-ca", home / "cert.pem")["name"] == "cartpole"
    mismatched = rollcast("serve", "--tls-cert", home / "key.pem", "--tls-key", home / "key.pem")
    assert "not a PEM certificate" in mismatched.stderr


def test_logs_are_json_that_leads_from_a_request_to_its_job_and_hold_no_token(guarded, home):
    guarded.http.headers.update(bearer("render") | {"X-Request-Id": "trace-me"})
    job_id = guarded.run(policy="cartpole", max_steps=2)["id"]
    echoed = guarded.http.get(f"/{TOKENS['all']}?token={TOKENS['act']}").headers["x-request-id"]
    guarded.http.headers = {}
    wait_for(lambda: "succeeded" in (home / "log").read_text())
    lines = [json.loads(line) for line in (home / "log").read_text().splitlines()]
    about_job = {
        line["message"]: line.get("request_id") for line in lines if line.get("job_id") == job_id
    }
    assert about_job == {"The job is accepted": echoed, "The job succeeded": None}
    assert (echoed, "t0ken" in str(lines)) == ("trace-me", False)


def test_only_an_allowed_origin_may_call(guarded):
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    for origin, status in [(GAME, 200), ("https://elsewhere.test", 403), ("null", 403)]:
        response = guarded.http.post("/act", json=ACT, headers=bearer("act") | {"Origin": origin})
        preflight = guarded.http.options("/act", headers=asking | {"Origin": origin})
        assert (response.status_code, preflight.is_success) == (status, origin == GAME)
        assert response.headers.get("access-control-allow-origin", GAME) == GAME


def test_a_page_elsewhere_cannot_drive_a_local_server_even_under_its_own_name(server):
    assert over_websocket(server, origin=server.url) == [1]
    assert over_websocket(server, origin=GAME) == 403
    rebound = {"Host": "game.test:8000", "Origin": "http://game.test:8000"}
    for headers, status in [({"Origin": server.url}, 200), ({"Origin": GAME}, 403), (rebound, 403)]:
        assert server.http.post("/act", json=ACT, headers=headers).status_code == status
