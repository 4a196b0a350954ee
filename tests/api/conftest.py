import grpc
import pytest

from rollcast import Client
from rollcast_client.grpc_replica import CHANNEL_OPTIONS
from rollcast_client.v1.policy_pb2_grpc import PolicyServiceStub
from tests.support import policies
from tests.support.processes import Server


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data):
    with Server(data, policies.CARTPOLE, "--workers", 0) as running:
        running.upload("echo", policies.echo())
        running.upload("adder", policies.adder())
        running.upload("atari", policies.atari())
        running.upload("masked", policies.echo(masked=True))
        yield running


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.grpc, CHANNEL_OPTIONS) as opened:
        yield opened


@pytest.fixture
def stub(channel):
    return PolicyServiceStub(channel)


@pytest.fixture
def client(server):
    with Client(server.grpc) as connected:
        yield connected
