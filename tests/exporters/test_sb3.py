"""Models that today's library saves, against that library's own `predict`."""

import io
import json
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import onnx
import pytest
import torch
import yaml
from gymnasium import spaces
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import rollcast
from rollcast import RollcastError, make_env
from rollcast_exporters import export as exporting
from tests.support.exporting import assumed, exported
from tests.support.own_environments import Anything
from tests.support.processes import REPOSITORY

VECTOR = spaces.Box(-5, 5, (3,))
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
BOTH = spaces.Dict({"image": IMAGE, "value": VECTOR})
TORQUE = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))
THREE = spaces.Discrete(3)
BRANCHES = spaces.MultiDiscrete([2, 5, 3])
SWITCHES = spaces.MultiBinary(4)


class Doubler(BaseFeaturesExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space, 6)

    def forward(self, x):
        return torch.cat([x, x * x], 1)


def make(algorithm, env, policy="MlpPolicy", **options):
    if algorithm in (DQN, QRDQN, SAC, TQC, TD3, DDPG, CrossQ):
        options["buffer_size"] = 10
    model = algorithm(policy, env, seed=0, **options)
    with torch.no_grad():  # Fresh heads are nearly zero, which would hide a wrong layer.
        for parameter in model.policy.parameters():
            parameter += torch.randn_like(parameter) * 0.5 / parameter[0].numel() ** 0.5
    return model


def export_model(model, folder, **options):
    model.save(folder / "model.zip")
    return exported(folder / "model.zip", folder, **options)


def assert_acts_like(model, policy, space):
    space.seed(0)
    agent = policy.agent(mode="greedy")
    for observation in (space.sample() for _ in range(20)):
        expected, _ = model.predict(observation, deterministic=True)
        np.testing.assert_allclose(agent.act(observation), expected, rtol=0, atol=1e-4)


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


@pytest.mark.parametrize(
    ("algorithm", "policy_name", "observation_space", "action_space", "options"),
    [
        (PPO, "MlpPolicy", VECTOR, BRANCHES, {}),
        (PPO, "MlpPolicy", spaces.Discrete(6), SWITCHES, {}),
        (PPO, "MlpPolicy", VECTOR, spaces.Box(-1, 1, (2, 2)), {}),
        (
            PPO,
            "MlpPolicy",
            VECTOR,
            TORQUE,
            {"use_sde": True, "policy_kwargs": {"squash_output": True}},
        ),
        (PPO, "CnnPolicy", IMAGE, THREE, {"policy_kwargs": {"share_features_extractor": False}}),
        (A2C, "MlpPolicy", spaces.MultiDiscrete([3, 4]), TORQUE, {}),
        (TRPO, "MlpPolicy", SWITCHES, THREE, {"policy_kwargs": {"activation_fn": torch.nn.GELU}}),
        (ARS, "MlpPolicy", VECTOR, THREE, {"zero_policy": False}),
        (ARS, "LinearPolicy", VECTOR, TORQUE, {"zero_policy": False}),
        (DQN, "CnnPolicy", IMAGE, THREE, {}),
        (QRDQN, "MultiInputPolicy", BOTH, THREE, {}),
        (SAC, "CnnPolicy", IMAGE, TORQUE, {}),
        (TQC, "MlpPolicy", VECTOR, TORQUE, {"use_sde": True}),
        (TD3, "MultiInputPolicy", BOTH, TORQUE, {}),
        (DDPG, "MlpPolicy", VECTOR, TORQUE, {}),
    ],
    ids=lambda value: getattr(value, "__name__", type(value).__name__),
)
def test_every_algorithm_acts_as_the_library_does(
    tmp_path, algorithm, policy_name, observation_space, action_space, options
):
    model = make(algorithm, Anything(observation_space, action_space), policy_name, **options)
    policy = export_model(model, tmp_path)
    assert_acts_like(model, policy, observation_space)
    assert policy.manifest.provenance.algorithm.replace("-", "") == algorithm.__name__
    assert action_space.contains(policy.agent(mode="sample").act(observation_space.sample()))


def test_sampled_gsde_episodes_are_the_same_in_a_batch_and_alone(tmp_path):
    policy = export_model(PPO("MlpPolicy", "Pendulum-v1", use_sde=True, seed=0), tmp_path)
    play = partial(rollcast.evaluate, policy, env="Pendulum-v1", mode="sample")
    assert play(episodes=9).episodes == [play(seed=seed).episodes[0] for seed in range(9)]


def test_a_dict_observation_is_one_named_input_a_key(tmp_path):
    space = spaces.Dict({"image": IMAGE, "speed": VECTOR})
    model = make(PPO, Anything(space, THREE), "MultiInputPolicy")
    policy = export_model(model, tmp_path)
    inputs = onnx.load(tmp_path / "policy.onnx").graph.input
    kinds = {each.name: each.type.tensor_type.elem_type for each in inputs}
    assert kinds == {"image": onnx.TensorProto.UINT8, "speed": onnx.TensorProto.FLOAT}
    assert_acts_like(model, policy, model.observation_space)  # Channels first, as `predict` allows.


@pytest.mark.parametrize(
    "layout",
    [
        {"n_lstm_layers": 2},
        {"enable_critic_lstm": False},
        {"enable_critic_lstm": False, "shared_lstm": True},
    ],
)
def test_recurrent_agents_that_reset_at_different_steps_each_equal_the_source(tmp_path, layout):
    options = {"lstm_hidden_size": 8} | layout
    model = make(RecurrentPPO, Anything(VECTOR, TORQUE), "MlpLstmPolicy", policy_kwargs=options)
    agents, state = export_model(model, tmp_path).agents(3), None
    for step, observations in enumerate(np.random.default_rng(0).normal(size=(30, 3, 3))):
        starts = step % np.array([5, 7, 11]) == 0
        expected, state = model.predict(observations, state, starts, deterministic=True)
        np.testing.assert_allclose(
            agents.act(observations, reset=starts), expected, rtol=0, atol=1e-4
        )


def test_masks_are_obeyed_and_three_bad_ones_are_told_apart(tmp_path):
    model = make(MaskablePPO, Anything(VECTOR, BRANCHES))
    policy, observation = export_model(model, tmp_path), np.ones(3, np.float32)
    mask = np.array([0, 1, 1, 0, 0, 1, 0, 1, 0, 0], bool)
    expected, _ = model.predict(observation, deterministic=True, action_masks=mask)
    assert policy.agent().act(observation, mask=mask).tolist() == expected.tolist()
    sampled = policy.agents(200, mode="sample").act(
        np.zeros((200, 3)), mask=np.tile(mask, (200, 1))
    )
    assert {tuple(action) for action in sampled} == {(1, 0, 0), (1, 3, 0)}
    for bad, message in [
        (None, "needs an action mask"),
        (mask[:4], r"mask must have shape \[10\]"),
        (mask & (np.arange(10) < 7), "allows no action"),
    ]:
        with pytest.raises(RollcastError, match=message):
            policy.agent().act(observation, mask=bad)


def test_logits_that_are_all_negative_give_finished_actions_in_order(tmp_path):
    model = make(PPO, Anything(VECTOR, BRANCHES))
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data = -torch.tensor([2.0, 1, 5, 4, 3, 1, 2, 1, 2, 3])
    assert export_model(model, tmp_path).agent().act(np.zeros(3)).tolist() == [1, 3, 0]


@pytest.mark.parametrize("order", ["normalize first", "stack first"])
def test_statistics_and_stacks_follow_the_library_far_outside_the_usual_range(tmp_path, order):
    env = make_vec_env("Pendulum-v1", seed=0)
    stack_first = order == "stack first"
    env = (
        VecNormalize(VecFrameStack(env, 3)) if stack_first else VecFrameStack(VecNormalize(env), 3)
    )
    model = make(A2C, env).learn(50)
    normalizer = model.get_vec_normalize_env()
    normalizer.save(tmp_path / "vecnormalize.pkl")
    policy = export_model(model, tmp_path, env="Pendulum-v1")
    assert assumed(policy) == {"frame_stack": "3"}

    agent, stack = policy.agent(), np.zeros(9)
    for observation in np.random.default_rng(0).normal(size=(8, 3)) * np.logspace(0, 7, 8)[:, None]:
        stack = np.append(
            stack[3:], observation if stack_first else normalizer.normalize_obs(observation)
        )
        given = normalizer.normalize_obs(stack) if stack_first else stack
        np.testing.assert_allclose(
            agent.act(observation), model.predict(given, deterministic=True)[0], atol=1e-4
        )


def test_statistics_that_were_needed_but_not_saved_are_missed_by_name(tmp_path):
    model = make(A2C, VecNormalize(make_vec_env("CartPole-v1"))).learn(10)
    with pytest.raises(RollcastError, match=r"VecNormalize.*vecnormalize\.pkl is missing"):
        export_model(model, tmp_path)


def test_an_atari_model_with_no_side_files_plays_as_under_the_librarys_wrappers(tmp_path):
    theirs = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=1), 4)
    model = make(PPO, theirs, "CnnPolicy", n_steps=64)
    policy = export_model(model, tmp_path, env="PongNoFrameskip-v4", settings={"max_steps": 60})
    assert assumed(policy) == {
        "atari_wrapper": "true",
        "frame_stack": "4",
        "normalize": "false",
        "stack_padding": "zeros",
    }

    theirs.seed(1)
    ours, agent = make_env(policy), policy.agent(mode="greedy", outputs=["value"])
    stack, (screen, _) = theirs.reset(), ours.reset(seed=1)
    for _ in range(30):
        action = agent.act(screen)
        value = model.policy.predict_values(model.policy.obs_to_tensor(stack)[0]).item()
        assert agent.outputs["value"] == pytest.approx(value, abs=1e-4)
        stack, screen = theirs.step([action])[0], ours.step(action)[0]


def test_a_zoo_runs_image_wrappers_become_the_pipeline(tmp_path):
    wrappers = [
        {"rl_zoo3.wrappers.FrameSkip": {"skip": 2}},
        {"gymnasium.wrappers.ResizeObservation": {"shape": [64, 64]}},
        {"gymnasium.wrappers.GrayscaleObservation": {"keep_dim": True}},
        {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 6}},
    ]
    (tmp_path / "config.yml").write_text(yaml.dump({"env_wrapper": wrappers, "frame_stack": 2}))
    (tmp_path / "args.yml").write_text("env: CarRacing-v2\nenv_kwargs: {continuous: false}")
    frames = spaces.Box(0, 255, (64, 64, 2), np.uint8)
    policy = export_model(make(DQN, Anything(frames, spaces.Discrete(5)), "CnnPolicy"), tmp_path)

    resized = gym.wrappers.ResizeObservation(gym.make("CarRacing-v3"), (64, 64))
    expected, _ = gym.wrappers.GrayscaleObservation(resized).reset(seed=0)
    screen, _ = make_env(policy).reset(seed=0)
    result = policy.infer(policy.prepare({"observation": screen[None]}), policy.example(1)[1])
    np.testing.assert_array_equal(result.graph_inputs["observation"][0, 1], expected)


def test_a_zoo_environment_without_velocities_hides_them_from_the_network(tmp_path):
    (tmp_path / "args.yml").write_text("env: CartPoleNoVel-v1")
    (tmp_path / "config.yml").write_text("policy: MlpPolicy")
    model = make(PPO, "CartPole-v1")
    agent = export_model(model, tmp_path).agent(outputs=["value"])
    agent.act([0.1, 9, 0.2, 9])
    expected = model.policy.predict_values(torch.tensor([[0.1, 0, 0.2, 0]])).item()
    assert agent.outputs["value"] == pytest.approx(expected, abs=1e-5)


def test_an_unknown_wrapper_is_refused_by_name(tmp_path):
    (tmp_path / "config.yml").write_text("env_wrapper: rl_zoo3.wrappers.HistoryWrapper")
    with pytest.raises(RollcastError, match=r"HistoryWrapper, which is not supported"):
        export_model(make(PPO, "CartPole-v1"), tmp_path)


def test_layers_that_old_versions_shared_are_read(tmp_path):
    model = make(PPO, Anything(VECTOR, THREE), policy_kwargs={"net_arch": [8, 6]})
    model.save(tmp_path / "model.zip")

    def share_the_first_layer(data):
        weights = torch.load(io.BytesIO(data))
        for leaf in ("weight", "bias"):
            weights[f"mlp_extractor.shared_net.0.{leaf}"] = weights[
                f"mlp_extractor.policy_net.0.{leaf}"
            ]
            for tower in ("mlp_extractor.policy_net", "mlp_extractor.value_net"):
                weights[f"{tower}.0.{leaf}"] = weights.pop(f"{tower}.2.{leaf}")
        torch.save(weights, buffer := io.BytesIO(), _use_new_zipfile_serialization=False)
        return buffer.getvalue()

    rewrite(tmp_path / "model.zip", "policy.pth", share_the_first_layer)
    assert_acts_like(model, exported(tmp_path / "model.zip", tmp_path), VECTOR)


def test_schedules_from_another_python_are_never_decoded(tmp_path):
    model = make(PPO, Anything(VECTOR, THREE))
    model.save(tmp_path / "model.zip")
    garbage = {name: {":serialized:": "AAAA"} for name in ("lr_schedule", "clip_range")}
    rewrite(tmp_path / "model.zip", "data", lambda data: json.dumps(json.loads(data) | garbage))
    assert_acts_like(model, exported(tmp_path / "model", tmp_path), VECTOR)


def test_a_custom_class_comes_only_from_a_module_that_the_user_names(tmp_path):
    model = make(PPO, Anything(VECTOR, THREE), policy_kwargs={"features_extractor_class": Doubler})
    with pytest.raises(RollcastError, match=r"custom class .*Doubler.*--allow-module"):
        export_model(model, tmp_path)
    policy = export_model(model, tmp_path, allow_modules=[__name__])
    assert_acts_like(model, policy, VECTOR)


def test_an_unsupported_algorithm_is_named_beside_those_that_are(tmp_path):
    with pytest.raises(RollcastError, match=r"CrossQPolicy is not supported.*PPO, A2C"):
        export_model(make(CrossQ, Anything(VECTOR, TORQUE)), tmp_path)


def test_exporting_twice_gives_the_same_bytes_and_no_local_path(tmp_path):
    first = export_model(make(PPO, "CartPole-v1"), tmp_path, env="CartPole-v1")
    again = exported(tmp_path / "model.zip", tmp_path / "elsewhere", env="CartPole-v1")
    assert first.version == again.version
    data = (tmp_path / "policy.onnx").read_bytes()
    assert not any(bytes(path) in data for path in (tmp_path, REPOSITORY))


def test_a_graph_that_differs_from_its_source_is_not_written(tmp_path, monkeypatch):
    to_onnx = exporting.to_onnx

    def with_one_weight_off(graph):
        model = to_onnx(graph)
        bias = next(
            each for each in model.graph.initializer if each.name.endswith("action_net.bias")
        )
        bias.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + 0.001, bias.name)
        )
        return model

    monkeypatch.setattr(exporting, "to_onnx", with_one_weight_off)
    (tmp_path / "policy.onnx").write_text("the last good export")
    with pytest.raises(RollcastError, match="does not match the source network"):
        export_model(make(PPO, Anything(VECTOR, THREE)), tmp_path)
    assert (tmp_path / "policy.onnx").read_text() == "the last good export"
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env": "Nowhere-v0"}, "no environment 'Nowhere-v0'"),
        ({"env": "Acrobot-v1"}, r"takes Box\(\[4\].*Acrobot-v1 gives it the shape \[6\]"),
        ({"settings": {"frame_stak": "2"}}, "Did you mean 'frame_stack'"),
        ({"settings": {"frame_stack": "two"}}, "--set frame_stack=two"),
        ({"framework": "pytorch-a2c-ppo-acktr"}, "not a checkpoint of pytorch-a2c-ppo-acktr"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, options, message):
    with pytest.raises(RollcastError, match=message):
        export_model(make(PPO, "CartPole-v1"), tmp_path, **options)
