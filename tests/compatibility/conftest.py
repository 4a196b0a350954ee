import shutil

import pytest

from tests.compatibility.released import FORMAT_1
from tests.support import policies
from tests.support.processes import Server


@pytest.fixture(scope="session")
def released_server(tmp_path_factory):
    """One server for all of these tests, on a copy of a store that the first release wrote."""
    folder = tmp_path_factory.mktemp("released")
    files = policies.saved(folder, masked=policies.echo(masked=True))
    files += sorted(FORMAT_1.glob("*.onnx"))
    with Server(shutil.copytree(FORMAT_1 / "data", folder / "data"), *files) as server:
        yield server
