"""A researcher's own environment and wrapper, from training with Stable-Baselines3 to a server."""

import io

import pytest
import torch
from PIL import Image
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollcast
from rollcast.sb3 import RollcastCallback
from tests.support import goal
from tests.support.jobs import episode_returns
from tests.support.processes import Server, rollcast_json

SEEDS, WIND, MODULE = range(12), {"wind": 0.2}, "tests.support.goal"
WRAPPER = f"{MODULE}:WithSquare(scale=0.1)"


def make_envs(count=1):
    wrapper = {"wrapper_class": goal.WithSquare, "wrapper_kwargs": {"scale": 0.1}}
    return make_vec_env("Goal-v0", count, seed=0, env_kwargs=WIND, **wrapper)


def train(callback=None, **options):
    model = PPO("MlpPolicy", VecNormalize(make_envs(4)), n_steps=64, seed=0, **options)
    return model.learn(1024, callback)


def play_in_sb3(model, env):
    returns = []
    for seed in SEEDS:
        env.seed(seed)
        returns += evaluate_policy(model, env, 1, return_episode_rewards=True)[0]
    return returns


@pytest.fixture(scope="module")
def model():
    return train()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    model.save(folder / "model.zip")
    model.get_vec_normalize_env().save(folder / "vecnormalize.pkl")
    rollcast.export(model, folder / "agent.onnx")
    return folder


@pytest.fixture(scope="module")
def expected(model, folder):
    env = VecNormalize.load(folder / "vecnormalize.pkl", make_envs())
    env.training = False
    returns = play_in_sb3(model, env)
    assert returns != pytest.approx(play_in_sb3(model, make_envs()))  # The statistics matter.
    return pytest.approx(returns, abs=1e-5)


def test_python_scores_as_stable_baselines3_does(model, folder, expected):
    policy = rollcast.Policy.load(folder / "agent.onnx")
    assert episode_returns(rollcast.evaluate(model, episodes=len(SEEDS))) == expected
    assert episode_returns(rollcast.evaluate(policy, episodes=len(SEEDS))) == expected
    assert play_in_sb3(policy, make_envs()) == expected


def test_the_command_line_scores_the_same_from_the_policy_file_and_the_checkpoint(folder, expected):
    shared = ["--episodes", len(SEEDS), "--allow-module", MODULE]
    described = ["--env", "Goal-v0", "--env-kwargs", "wind=0.2", "--env-wrappers", WRAPPER]
    again = ["--env-wrappers", f"{MODULE}:WithSquare"]  # It keeps the scale of training.
    for given in ([folder / "agent.onnx", *again], [folder / "model.zip", *described]):
        result = rollcast_json("evaluate", *given, *shared)
        assert [each["return"] for each in result["episodes"]] == expected


def test_an_id_with_its_module_is_not_called_retired(model, tmp_path):
    policy = rollcast.export(model, tmp_path / "a.onnx", env=f"{MODULE}:Goal-v0", trial=False)
    assert policy.manifest.environment.id == "Goal-v0"
    assert "retired" not in " ".join(policy.manifest.provenance.notes)


def test_a_server_scores_the_same_and_runs_only_allowed_wrappers(folder, expected, tmp_path):
    job = {"policy": "agent", "episodes": len(SEEDS), "video": None}
    with Server(tmp_path, folder / "agent.onnx", "--allow-module", MODULE) as server:
        more = {"env_wrappers": [WRAPPER], "info_keys": ["distance"], "gate": {"min_mean": -200}}
        more["sweep"] = {"field": "env_kwargs.wind", "values": [0.2, 3]}
        plain, swept = (server.run(**job, **each)["result"] for each in ({}, more))
        assert [each["return"] for each in plain["episodes"]] == expected
        local = rollcast.evaluate(folder / "agent.onnx", episodes=len(SEEDS), **more)
        assert swept == local.to_dict()
        assert swept["sweep"][0]["mean"] == plain["summary"]["mean"]
        assert not swept["gate"]["passed"]
        for field, value, named in (
            ("env_wrappers", ["gymnasium.wrappers:ClipReward"], "--allow-module gymnasium."),
            ("env_wrappers", [f"{MODULE}:WithSquare(scael=1)"], "scael"),
            ("env_kwargs", {"wnid": 1}, "wnid"),
        ):
            refusal = server.http.post("/render-jobs", json=job | {field: value})
            assert (refusal.status_code, refusal.json()["field"]) == (422, field)
            assert named in refusal.json()["detail"]


def test_the_callback_reaches_tensorboard_and_leaves_training_as_it_was(model, expected, tmp_path):
    callback = RollcastCallback(
        tmp_path / "run", every=600, episodes=len(SEEDS), info_keys=["distance"]
    )
    watched = train(callback, tensorboard_log=str(tmp_path / "log"))
    torch.testing.assert_close(
        watched.policy.state_dict(), model.policy.state_dict(), rtol=0, atol=0
    )
    assert episode_returns(callback.results[1024]) == expected

    events = EventAccumulator(str(tmp_path / "log/PPO_1")).Reload()
    logged = {event.step: event.value for event in events.Scalars("rollcast/mean")}
    assert logged == pytest.approx(
        {step: each.summary.mean for step, each in callback.results.items()}
    )
    assert list(logged) == [0, 600, 1024]
    assert {"rollcast/success_rate", "rollcast/info/distance"} <= set(events.Tags()["scalars"])
    assert (
        Image.open(io.BytesIO(events.Images("rollcast/video")[-1].encoded_image_string)).n_frames
        > 1
    )
    assert [point.step for point in rollcast.evaluate(tmp_path / "run").curves["run"]] == list(
        logged
    )


def test_the_callback_can_make_a_row_of_stills(tmp_path):
    callback = RollcastCallback(tmp_path, episodes=1, max_steps=10, video={"format": "png"})
    PPO("MlpPolicy", "CartPole-v1", seed=0).learn(0, callback=callback)
    with Image.open(tmp_path / "step_0.png") as strip:
        assert strip.width > 2 * strip.height


def test_the_callback_refuses_the_folder_of_another_run(tmp_path):
    (tmp_path / "step_600.onnx").touch()
    with pytest.raises(rollcast.RollcastError, match=r"step_600\.onnx is from another training"):
        train(RollcastCallback(tmp_path))
