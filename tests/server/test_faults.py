"""An Act server beside a store, a replica or a game that has stopped answering."""

import asyncio
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rollcast import AsyncClient, Client
from rollcast.errors import UnavailableError
from rollcast.store.store import Store
from tests.support import policies
from tests.support.processes import Server, rollcast, wait_for

GAME = """import sys, rollcast
agents = [rollcast.Client(each).agent("adder", keep_state=False) for each in sys.argv[1:]]
while True:
    print([int(agent.act([1.0])[0]) for agent in agents], flush=True)
    input()
"""


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (file,) = policies.saved(folder, adder=policies.adder())
    with (
        Server.acting(folder, file) as patient,
        Server.acting(folder, file, "--max-silent-seconds", 2) as impatient,
    ):
        yield patient, impatient


@pytest.mark.parametrize("transport", ["grpc", "ws"])
def test_clients_pass_over_a_frozen_replica(replicas, transport):
    addresses = [getattr(replica, transport) for replica in replicas]

    async def play():
        async with AsyncClient(addresses, timeout=3) as client:
            return [await (await client.agent("adder")).act([1.0]) for _ in replicas]

    with Client(addresses, timeout=3) as client:
        agents = [client.agent("adder") for _ in replicas]  # One is on each.
        assert [agent.act([1.0]) for agent in agents] == [1, 1]
        with frozen(replicas[0].process):
            assert [agent.act([1.0]) for agent in agents] == [2, 2]
            assert [client.agent("adder").act([1.0]) for _ in replicas] == [1, 1]
            assert asyncio.run(play()) == [1, 1]


@pytest.mark.parametrize("calls_between", [0, 1])
def test_a_client_passes_over_a_frozen_replica_behind_one_name(replicas, calls_between):
    """The calls between decide whose turn is next: the frozen replica's, or the other's."""
    wait_for(lambda: not any(each.metric("rollcast_act_streams") for each in replicas))
    with Client(["ipv4:" + ",".join(replica.grpc for replica in replicas)], timeout=6) as client:
        agents = []
        while unused := [each for each in replicas if not each.metric("rollcast_act_streams")]:
            agents.append(client.agent("adder"))
            client.policies()  # Or every stream would take the same turn.
            agents[-1].act([1.0])
            holder = unused[0]
        for _ in range(calls_between):
            client.policies()
        with frozen(holder.process):
            assert agents[-1].act([1.0]) == 2


def test_agents_whose_memory_is_on_a_frozen_replica_never_start_again_unasked(replicas):
    with Client([replica.grpc for replica in replicas], timeout=2) as client:
        wait_for(lambda: not any(each.metric("rollcast_act_streams") for each in replicas))
        agent = client.agent("adder", keep_state=False)
        agent.act([1.0])
        (holder,) = (each for each in replicas if each.metric("rollcast_act_streams"))
        with frozen(holder.process):
            for complaint in ("No answer", r"Call reset\(\)"):
                with pytest.raises(UnavailableError, match=complaint):
                    agent.act([1.0])
            agent.reset()
            assert agent.act([1.0]) == 1


def test_a_paused_game_keeps_its_streams_for_the_stated_time(replicas):
    patient, impatient = replicas
    wait_for(lambda: not any(each.metric("rollcast_act_streams") for each in replicas))
    command = [sys.executable, "-c", GAME, *(a for r in replicas for a in (r.grpc, r.ws))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as game:
        try:
            assert game.stdout.readline() == b"[1, 1, 1, 1]\n"
            game.send_signal(signal.SIGSTOP)
            assert impatient.metric("rollcast_act_streams") == 2
            wait_for(lambda: impatient.metric("rollcast_act_streams") == 0, 30)
            assert patient.metric("rollcast_act_streams") == 2
        finally:
            game.kill()


def readiness(server):
    with grpc.insecure_channel(server.grpc) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        statuses = [
            check(health_pb2.HealthCheckRequest(service=name)).status
            for name in ("", "rollcast.v1.PolicyService")
        ]
    serving = health_pb2.HealthCheckResponse.SERVING
    return {server.http.get("/readyz").status_code == 200, *(s == serving for s in statuses)}


def test_a_frozen_bucket_stops_neither_a_warm_replica_nor_metrics_nor_an_exit(s3):
    data, options = "s3://rollcast/frozen-act", {"env": s3.environment}
    with ExitStack() as stack:
        front = stack.enter_context(
            Server(data, policies.CARTPOLE, "--workers", 0, "--drain-seconds", 1, **options)
        )
        cold = stack.enter_context(Server.acting(data, **options))
        preload = s3.environment | {"ROLLCAST_PRELOAD": "cartpole@latest"}
        warm = stack.enter_context(Server.acting(data, env=preload))
        assert readiness(cold) == readiness(warm) == {True}
        with s3.frozen():
            port = int(front.url.rpartition(":")[2])
            for path in [*["/policies", "/readyz"] * 50, *(f"/act?policy=p{n}" for n in range(50))]:
                stuck = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                stuck.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            wait_for(lambda: readiness(cold) == {False})
            assert "No policy is loaded" in cold.http.get("/readyz").json()["detail"]
            assert readiness(warm) == {True}
            for server in (front, warm):
                # Well under the 30 seconds after which a call to the bucket gives up.
                assert server.http.get("/metrics", timeout=10).status_code == 200
                with Client(server.grpc, timeout=10) as client:
                    policy = "cartpole" if server is front else "cartpole@latest"
                    assert client.agent(policy).act([0, 0, 0.1, 1]) == 1
                server.process.terminate()
            assert [server.process.wait(15) for server in (front, warm)] == [0, 0]
        wait_for(lambda: readiness(cold) == {True})


@pytest.mark.parametrize(
    ("role", "complaint"), [("act", "no policy 'npc'"), ("api", "no use for --preload")]
)
def test_a_policy_that_cannot_be_preloaded_stops_the_start(tmp_path, role, complaint):
    flags = ["--role", role, "--data", tmp_path, "--grpc-port", 0, "--http-port", 0]
    done = rollcast("serve", *flags, "--preload", "npc")
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr


def test_every_process_drops_a_removed_names_series_and_a_frozen_one_hides_no_other(tmp_path):
    files = policies.saved(tmp_path, gone=policies.adder(), kept=policies.adder())
    with Server.acting(tmp_path, *files, "--processes", 2) as server:

        def processes_with(policy):
            name = "rollcast_act_batch_rows_count"
            return [n for n in "01" if server.metric(name, policy=policy, process=n)]

        assert processes_with("gone") == ["0", "1"]
        Store(tmp_path).policies.remove("gone")
        wait_for(lambda: "gone" not in server.http.get("/metrics").text)
        assert processes_with("kept") == ["0", "1"]
        with frozen(child := server.descendant("spawn_main")):
            assert processes_with("kept") == ["0"]
        child.kill()
        wait_for(lambda: server.metric("process_start_time_seconds", process="1"))
        restarted = server.descendant("spawn_main")
        port = int(server.grpc.rpartition(":")[2])
        wait_for(lambda: port in [each.laddr.port for each in restarted.net_connections()])
