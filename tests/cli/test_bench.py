import pytest

from tests.support import policies
from tests.support.processes import Server, rollcast, rollcast_json


def test_a_file_is_measured_on_a_server_of_its_own():
    result = rollcast_json("bench", policies.CARTPOLE, "--agents", 5000, "--seconds", 0.3)
    assert (result["agents"], result["hz"]) == (5000, 60)
    assert 0 < result["ticks"] <= 20
    assert 0 < result["p50_ms"] <= result["p99_ms"]


def test_a_servers_policies_are_measured_with_their_own_inputs(tmp_path):
    files = policies.saved(tmp_path, atari=policies.atari(), masked=policies.echo(masked=True))
    with Server.acting(tmp_path / "data", *files) as server:
        for name, address in (("atari", server.grpc), ("masked", server.ws)):
            done = rollcast("bench", name, "--address", address, "--hz", 0, "--seconds", 0.1)
            assert (done.returncode, "1 back to back" in done.stdout) == (0, True), done.stderr
        files[0].write_bytes(policies.echo())
        done = rollcast("bench", files[0], "--address", server.grpc)
        assert (done.returncode, "but the server's atari is" in done.stderr) == (1, True)
        done = rollcast("bench", "atari", "--address", server.grpc, "--agents", 9000)
        assert (done.returncode, "--max-message-bytes" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("policy", "message"), [("npc", "give --address"), (__file__, "not an ONNX")]
)
def test_what_is_no_policy_file_is_refused(policy, message):
    done = rollcast("bench", policy)
    assert (done.returncode, message in done.stderr) == (1, True)
