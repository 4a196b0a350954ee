from tests.api.conftest import client, data, server  # noqa: F401
