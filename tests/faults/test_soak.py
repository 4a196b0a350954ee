from tests.faults.soak import soak


def test_every_accepted_job_ends_once_and_right_under_every_fault(tmp_path):
    figures = soak(tmp_path, 45, seed=0, max_freeze=5)
    assert (sum(figures["runs"].values()), figures["faults"]["Redis wiped"]) == (45, 1)
    assert len(figures["faults"]) == 6
    assert figures["split jobs"] > 0
