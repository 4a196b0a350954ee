"""Published RL Zoo agents, against what Stable-Baselines3 itself recorded for them."""

import shutil

import numpy as np
import pytest

from rollcast import RollcastError
from tests.support.exporting import assumed, exported, returns
from tests.support.needs import listed_in

REFERENCE = listed_in("sb3/reference.json") or {"absent": None}


@pytest.mark.parametrize("name", REFERENCE)
def test_an_agent_gives_the_reference_actions_and_returns(checkpoints, tmp_path, name):
    reference, policy = REFERENCE[name], exported(checkpoints / "sb3" / name, tmp_path)

    agent = policy.agent(mode="greedy")
    actions = [np.ravel(agent.act(observation)) for observation in reference["observations"]]
    np.testing.assert_allclose(
        actions, np.reshape(reference["actions"], (32, -1)), rtol=0, atol=1e-4
    )

    assert policy.manifest.environment.id == reference["played_on"]
    if reference["played_on"] != reference["trained_on"]:
        assert any(reference["played_on"] in note for note in policy.manifest.provenance.notes)
    assert returns(policy, range(5)).mean() == pytest.approx(np.mean(reference["returns"]), rel=0.1)


def test_dict_observations_export_without_their_environment(checkpoints, tmp_path):
    policy = exported(checkpoints / "sb3/tqc/PandaReach-v1_1", tmp_path)
    sizes = {"achieved_goal": 3, "desired_goal": 3, "observation": 6}
    assert policy.agent().act({key: np.zeros(size) for key, size in sizes.items()}).shape == (3,)
    assert assumed(policy) == {"time_horizon": "50"}
    assert (policy.manifest.checked.sequence, policy.manifest.played) == ("synthetic", None)


def test_a_best_model_finds_its_runs_files_even_with_windows_line_ends(checkpoints, tmp_path):
    run = tmp_path / "résumé of a run"
    shutil.copytree(checkpoints / "sb3/ppo/MountainCar-v0_1", run, copy_function=shutil.copyfile)
    run.chmod(0o755)
    (run / "MountainCar-v0.zip").rename(run / "best_model.zip")
    for file in run.glob("*/*.yml"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    provenance = exported(run / "best_model.zip", tmp_path).manifest.provenance
    assert set(provenance.read) == {"config.yml", "args.yml", "vecnormalize.pkl"}


@pytest.mark.parametrize("name", ["a2c/MountainCarContinuous-v0_1/MountainCarContinuous-v0.zip"])
def test_an_agent_parted_from_its_statistics_is_refused(checkpoints, tmp_path, name):
    alone = shutil.copy(checkpoints / "sb3" / name, tmp_path)
    with pytest.raises(RollcastError, match=r"vecnormalize\.pkl is missing"):
        exported(tmp_path / alone, tmp_path)
    assert [file.suffix for file in tmp_path.iterdir()] == [".zip"]
