"""A worker's liveness probe, and what it says of a task's process that has died."""

import signal
import subprocess
from http.client import HTTPConnection

import pytest

from rollcast.errors import UnavailableError
from rollcast.jobs.liveness import LivenessProbe
from rollcast.jobs.worker import describe_exit
from rollcast.utils.net import listen


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_probe_answers_on_any_host_that_a_server_takes(host):
    try:
        taken = listen(host, 0, "--probe-port")
    except UnavailableError:
        pytest.skip(f"This machine has no {host}.")
    with taken, pytest.raises(UnavailableError, match="--probe-port"):
        LivenessProbe().serve(host, port := taken.getsockname()[1])

    LivenessProbe().serve(host, port)
    connection = HTTPConnection(host, port, timeout=30)
    connection.request("GET", "/")
    with connection.getresponse() as response:
        assert response.status == 200


@pytest.mark.skipif(not hasattr(signal, "SIGRTMIN"), reason="Only Linux has real-time signals.")
def test_a_death_by_a_signal_without_a_name_is_described():
    number = signal.SIGRTMIN + 1
    code = subprocess.run(["sh", "-c", f"kill -{number} $$"], check=False).returncode
    assert describe_exit(code) == f"was killed by signal {number}"
    assert describe_exit(-signal.SIGSEGV) == "was killed by SIGSEGV"
    assert describe_exit(3) == "exited with 3"
