from tests.faults.soak import soak


def test_every_accepted_job_ends_once_and_right_while_processes_are_killed(tmp_path):
    figures = soak(tmp_path, 45, seed=0)
    assert (sum(figures["runs"].values()), figures["kills"]["wipe"]) == (45, 1)
    assert figures["kills"].total() > 1
