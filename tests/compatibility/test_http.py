"""The HTTP routes, the WebSocket and the metrics."""

import json
import signal
from base64 import b64encode

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

from tests.compatibility.released import FORMAT_1, lost, sections
from tests.support import policies
from tests.support.processes import Server, wait_for

ROUTES, BODIES, METRICS = (sections(f"{name}.txt") for name in ("routes", "bodies", "metrics"))
ONE = {"policy": "recurrent", "observation": [1]}


def fields(schema, document, path="$", within=()):
    """A schema as (path, fact) pairs. The models' names are no part of it."""
    if reference := schema.get("$ref"):
        if reference not in within:
            target = document["components"]["schemas"][reference.rpartition("/")[2]]
            yield from fields(target, document, path, (*within, reference))
        return
    for branch in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from fields(branch, document, path, within)
    properties = schema.get("properties", {})
    path += "".join(f"({each['const']})" for each in properties.values() if "const" in each)
    if not {"anyOf", "oneOf"} & schema.keys():
        yield path, schema.get("type", "any")
    yield from ((path, f"choice={each}") for each in schema.get("enum", ()))
    for name, field in properties.items():
        yield from fields(field, document, f"{path}.{name}", within)
        if field.get("default") is not None:
            yield f"{path}.{name}", "default=" + json.dumps(field["default"]).replace(" ", "")
        if name in schema.get("required", ()):
            yield f"{path}.{name}", "required"
    for key, suffix in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from fields(schema[key], document, path + suffix, within)


def recorded_fields(body):
    return [(path, fact) for path, *facts in map(str.split, BODIES[body]) for fact in facts]


def parameter_facts(parameter):
    default = parameter["schema"].get("default")
    name = parameter["name"].lower() if parameter["in"] == "header" else parameter["name"]
    shown = "" if default is None else f" default={default}"
    return f"{parameter['in']} {name}{' required' * parameter['required']}{shown}"


@pytest.fixture(scope="module")
def openapi(released_server):
    return released_server.http.get("/openapi.json").json()


@pytest.mark.parametrize("route", ROUTES)
def test_a_route_is_described_as_it_was(openapi, route):
    method, path = route.split()
    operation = openapi["paths"][path][method.lower()]
    parameters = [parameter_facts(each) for each in operation.get("parameters", ())]
    assert [each for each in parameters if " required" in each and each not in ROUTES[route]] == []
    for line in ROUTES[route]:
        kind, *words = line.split()
        if kind == "takes":
            media_type, body = words
            schema = operation["requestBody"]["content"][media_type]["schema"]
            then, now = recorded_fields(body), set(fields(schema, openapi))
            # An optional field may be added, and may have required fields of its own.
            paths = {path for path, _ in then}
            needed = {p for p, fact in now if fact == "required" and p.rpartition(".")[0] in paths}
            assert needed <= {path for path, fact in then if fact == "required"}
            assert lost([each for each in then if each[1] != "required"], now) == []
        elif kind == "gives":
            status, *content = words
            assert status in operation["responses"]
            if content:
                media_type, body = content
                schema = operation["responses"][status]["content"][media_type]["schema"]
                assert lost(recorded_fields(body), set(fields(schema, openapi))) == []
        else:
            assert line in parameters


def paths_in(value, path="$"):
    yield path
    if isinstance(value, dict):
        for name, item in value.items():
            yield from paths_in(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from paths_in(item, f"{path}[]")


def test_every_route_answers_as_it_did(released_server):
    called = set()

    def call(route, status=200, media_type="application/json", **options):
        method, path = route.split()
        response = released_server.http.request(method, path.format(**names), **options)
        assert response.status_code == status, route
        assert response.headers.get("content-type", "").partition(";")[0] == media_type, route
        for line in ROUTES.get(route, ()):
            if line.startswith(f"gives {status} application/json "):
                recorded = {path for path, _ in recorded_fields(line.split()[-1])}
                top = [each for each in recorded if each.count(".") == 1 and each[-1].isalpha()]
                assert lost(["$", *top], set(paths_in(response.json()))) == [], route
        called.add(route)
        return response

    names = {"name": "walked", "alias": "stable", "n": 0}
    call("PUT /policies/{name}", 201, content=policies.CARTPOLE.read_bytes())
    version = call("PUT /policies/{name}", content=policies.CARTPOLE.read_bytes()).json()["version"]
    call("PUT /policies/{name}/aliases/{alias}", json={"version": version})
    assert call("GET /policies/{name}/versions").json()["aliases"]["stable"] == version
    assert call("GET /policies/{name}").json()["version"] == version
    assert "walked" in [each["name"] for each in call("GET /policies").json()["policies"]]
    call("POST /act", json={"policy": "walked@stable", "observation": [0, 0, 0, 0]})

    spec = {"policy": "walked", "max_steps": 3, "video": {"width": 60}}
    first, again = (
        call("POST /render-jobs", 202, json=spec, headers={"Idempotency-Key": "walk"}) for _ in "12"
    )
    names["id"] = first.json()["id"]
    assert again.headers["Location"] == f"/render-jobs/{names['id']}"
    assert released_server.ended(names["id"])["status"] == "succeeded"
    newest, second, *_ = call("GET /render-jobs").json()["jobs"]
    page = call("GET /render-jobs", params={"limit": 1}).json()
    assert page["jobs"] == [newest]
    assert released_server.http.get(page["next"]).json()["jobs"] == [second]
    assert call("GET /render-jobs", params={"before": newest["id"]}).json()["jobs"][0] == second
    call("GET /render-jobs/{id}")
    assert call("POST /render-jobs/{id}/cancel").json()["status"] == "succeeded"
    ranged = {"video": "video/mp4", "videos/{n}": "video/mp4", "trace": "application/json"}
    for part, media_type in ranged.items():
        whole = call("GET /render-jobs/{id}/" + part, 200, media_type)
        start = call(
            "GET /render-jobs/{id}/" + part, 206, media_type, headers={"Range": "bytes=0-9"}
        )
        assert start.content == whole.content[:10]
    call("GET /render-jobs/{id}/poster", 200, "image/png")
    call("GET /render-jobs/{id}/posters/{n}", 200, "image/png")
    call("GET /render-jobs/{id}/timelines/{n}")
    for table, columns in sections("tables.txt").items():
        header = call("GET /render-jobs/{id}/" + table, 200, "text/csv").text.splitlines()[0]
        assert header.split(",")[: len(columns)] == columns
    for route in ("DELETE /render-jobs/{id}", "DELETE /policies/{name}"):
        assert released_server.http.delete(route.split()[1].format(**names)).status_code == 204
        call(route.replace("DELETE", "GET"), 404, "application/problem+json")
        called.add(route)

    for probe in ("GET /healthz", "GET /readyz"):
        assert call(probe).json()["status"] == "ok"
    call("GET /metrics", 200, "text/plain")
    call("GET /", 200, "text/html")
    call("GET /docs", 200, "text/html")
    assert lost(list(ROUTES), called) == []


def test_a_problem_names_its_field_and_its_request(released_server):
    response = released_server.http.post(
        "/render-jobs", json={"policy": "pole", "episodes": 0}, headers={"X-Request-Id": "mine"}
    )
    assert response.headers["content-type"] == "application/problem+json"
    assert response.headers["X-Request-Id"] == "mine"
    problem = response.json()
    assert (problem["type"], problem["status"], problem["field"]) == (
        "about:blank",
        422,
        "episodes",
    )
    assert problem["title"]
    assert "episodes" in problem["detail"]


def test_act_takes_and_gives_its_fields(released_server):
    rows = np.float32([[3, 2, 1, 0], [0, 1, 2, 3]])
    packed = {"data": b64encode(rows.tobytes()).decode(), "dtype": "float32", "shape": [2, 4]}
    request = {"policy": "masked", "mask": [[0, 1, 1, 1], [1, 1, 1, 0]], "mode": "greedy"}
    request |= {"agent_ids": [4, str(2**63)], "seed": [1, 2], "reset": [True, True], "tick": 9}
    request |= {"outputs": ["value"], "preprocessed": True, "upgrade": True}
    version = released_server.http.get("/policies/masked").json()["version"]
    for given in (packed, {"values": rows.ravel().tolist()}, rows.tolist()):
        body = request | {"observations": {"observation": given}}
        answer = released_server.http.post("/act", json=body).json()
        assert (answer["tick"], answer["actions"], answer["version"]) == (9, [1, 2], version)
        assert answer["outputs"] == {"value": [6, 6]}
        assert [type(each) for each in answer["state"]] == [str, str]


def socket_to(server, **options):
    return connect(server.url.replace("http", "ws", 1) + "/act", proxy=None, **options)


def exchange(socket, **request):
    socket.send(json.dumps(request))
    answer = socket.recv(60)
    assert isinstance(answer, str)
    return json.loads(answer)


def test_the_websocket_keeps_state(released_server):
    with socket_to(released_server, subprotocols=["bearer", "any"]) as socket:
        assert socket.subprotocol == "bearer"
        first = exchange(socket, **ONE, tick=1)
        assert (first["tick"], first["actions"], "state" in first) == (1, [[1]], False)
        refusal = exchange(socket, policy="recurrent", observation=[1, 2], tick=2)
        assert (refusal["tick"], refusal["error"]["code"]) == (2, "INVALID_ARGUMENT")
        assert refusal["error"]["field"] == "observation"
        assert refusal["error"]["message"]
        second = exchange(socket, **ONE, return_state=True)
        assert (second["actions"], second["version"]) == ([[2]], first["version"])
        assert "error" not in exchange(socket, policy="recurrent", leave=[0])
        assert exchange(socket, **ONE)["actions"] == [[1]]
        assert exchange(socket, **ONE, state=second["state"])["actions"] == [[3]]


def test_the_websocket_lists_versions_while_they_differ(released_server):
    two = {"policy": "moving", "observations": [[1], [1]]}
    old = released_server.upload("moving", policies.adder())
    with socket_to(released_server) as socket:
        exchange(socket, **two)
        new = released_server.upload("moving", policies.adder(gain=10))
        answer = exchange(socket, **two, reset=[False, True])
        assert (answer["actions"], answer["versions"]) == ([[2], [10]], [old, new])


def series(server):
    """Each sample's name, with its family's type, its labels and any bucket bounds."""
    found = {}
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            facts = found.setdefault(sample.name, {family.type})
            facts |= {f"label={name}" for name in sample.labels}
            if "le" in sample.labels:
                facts.add(f"le={float(sample.labels['le']):g}")
    return found


def check_metrics(server, *more):
    server.http.post("/act", json=ONE).raise_for_status()
    now = series(server)
    for name, *facts in map(str.split, METRICS["GET /metrics"]):
        assert lost([*facts, *more], now.get(name, ())) == [], name
    assert server.metric("rollcast_act_seconds_count", policy="recurrent") >= 1
    assert server.metric("rollcast_http_seconds_count", route="act", status="200") >= 1


def test_the_metrics(released_server):
    check_metrics(released_server)
    before = released_server.metric("rollcast_act_errors_total", code="NOT_FOUND")
    released_server.http.post("/act", json=ONE | {"policy": "absent"})
    assert released_server.metric("rollcast_act_errors_total", code="NOT_FOUND") == before + 1


def test_two_processes_label_their_metrics_and_a_stopping_server_hands_agents_back(tmp_path):
    with Server(tmp_path, FORMAT_1 / "recurrent.onnx", "--processes", 2, "--workers", 0) as server:
        check_metrics(server, "label=process")
        for process in "01":
            assert wait_for(
                lambda p=process: server.metric("rollcast_act_loaded_policies", process=p)
            )
        with socket_to(server) as socket:
            state = exchange(socket, **ONE, agent_ids=[7], return_state=True)["state"]
            server.process.send_signal(signal.SIGTERM)
            (agents,) = json.loads(socket.recv(60))["draining"]["agents"]
        assert (agents["policy"], agents["agent_ids"], agents["state"]) == ("recurrent", [7], state)
        server.process.communicate(timeout=60)
