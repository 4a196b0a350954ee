"""Finding, exporting and loading policies."""

import zipfile
from pathlib import Path

import pytest
from stable_baselines3 import PPO

from rollcast import Policy, RollcastError
from rollcast.local.inputs import Inputs, policy_names, training_step
from rollcast.local.options import Callbacks
from rollcast.local.policies import export
from rollcast.local.run import evaluate


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "ppo-CartPole-v1.zip"
    PPO("MlpPolicy", "CartPole-v1", seed=0).save(path)
    return path


def test_export_returns_the_policy_that_it_wrote(checkpoint, tmp_path, capsys):
    stages, output = [], tmp_path / "policy.onnx"
    callbacks = Callbacks(on_stage=stages.append)
    policy = export(str(checkpoint), output, settings={"mode": "sample"}, callbacks=callbacks)
    assert policy.version == Policy.load(output).version
    assert policy.manifest.default_mode == "sample"
    assert "Converting to ONNX" in stages
    assert capsys.readouterr().out == ""


def test_a_checkpoint_is_exported_on_the_way_and_its_assumptions_are_reported(checkpoint):
    stages, notices = [], []
    callbacks = Callbacks(on_stage=stages.append, on_notice=notices.append)
    assert evaluate([checkpoint], callbacks=callbacks).summary.policy == "ppo-CartPole-v1"
    assert "ppo-CartPole-v1.zip: Converting to ONNX" in stages
    assert any(each.startswith("ppo-CartPole-v1.zip: assumed env=CartPole-v1") for each in notices)
    assert list(checkpoint.parent.iterdir()) == [checkpoint]


def test_a_damaged_policy_file_is_not_taken_for_a_checkpoint(tmp_path):
    (tmp_path / "damaged.onnx").write_text("Dear diary,")
    with pytest.raises(RollcastError, match="not an ONNX file"):
        evaluate([tmp_path / "damaged.onnx"])


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["runs/a.onnx", "b.zip"], ["a", "b"]),
        (["runs/1/best.onnx", "runs/2/best.onnx"], ["1/best", "2/best"]),
        (["runs/best.onnx", "runs/best.zip"], ["best", "best.zip"]),
    ],
)
def test_names_are_as_short_as_tells_the_files_apart(files, names):
    assert policy_names([Path(file) for file in files]) == names


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("seed3_500.pt", 500),
        ("1000_CartPole-v1.onnx", 1000),
        ("CartPole-v10.zip", None),
        ("a_seed_2.pt", None),
    ],
)
def test_the_training_step_is_the_last_number_that_is_not_a_version(name, step):
    assert training_step(Path(name)) == step


def test_a_recorded_training_step_beats_the_name(tmp_path):
    with zipfile.ZipFile(tmp_path / "model_7.zip", "w") as archive:
        archive.writestr("data", '{"num_timesteps": 2048}')
    assert training_step(tmp_path / "model_7.zip") == 2048


@pytest.mark.parametrize("suffix", [".onnx", ".pt"])
def test_a_folder_stands_for_its_files_in_the_order_of_training(tmp_path, suffix):
    files = [tmp_path / f"model_{step}{suffix}" for step in (90, 100, 2000)]
    for file in (*files, tmp_path / "config.json"):
        file.touch()
    assert Inputs.of(["random", tmp_path]).paths == [Path("random"), *files]
