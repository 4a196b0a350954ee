import pytest

from rollcast import Client
from tests.api.conftest import data, server  # noqa: F401


@pytest.fixture(params=["grpc", "ws"])
def address(request, server):  # noqa: F811
    return getattr(server, request.param)


@pytest.fixture
def client(address):
    with Client(address) as connected:
        yield connected
