import pytest

from tests.support import policies
from tests.support.serving import Serving


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serving(tmp_path):
    made = Serving(tmp_path)
    made.store_policy("adder", policies.adder())
    return made
