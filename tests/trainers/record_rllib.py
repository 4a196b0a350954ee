"""Records RLlib's checkpoints. Everything runs in this process, with no Ray cluster."""

import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import tree
from gymnasium.envs.classic_control import AcrobotEnv, PendulumEnv

from tests.trainers.recording import STEPS, episode, save_case

DISCRETE, CONTINUOUS = "Acrobot-v1", "Pendulum-v1"
ENVS = {DISCRETE: (AcrobotEnv, 6), CONTINUOUS: (PendulumEnv, 3)}
SMALL = {"fcnet_hiddens": [5, 4]}
LSTM = {"use_lstm": True, "lstm_cell_size": 3, "max_seq_len": 4}


def randomized(weights, env, normalized):
    rng = np.random.default_rng(0)
    # Large enough for discrete actions to vary, and small enough for few others to be clipped.
    scale = 1.0 if env == DISCRETE else 0.25 if normalized else 0.5
    fixed = ("const", "timestep", "target_entropy")

    def draw(name, array):
        is_fixed = any(word in name for word in fixed)
        spread = scale if np.ndim(array) > 1 or env != DISCRETE else 0.1
        return array if is_fixed else rng.normal(0, spread, np.shape(array)).astype(np.float32)

    if isinstance(weights, dict):
        return {name: draw(name, array) for name, array in weights.items()}
    return [draw("", array) for array in weights]


def trim(run):
    """Remove copies of the config, connectors without a state, and this machine's paths."""
    for name in ("env_runner", "learner_group", "learner_group/learner"):
        (run / name / "class_and_ctor_args.pkl").unlink(missing_ok=True)
    for connector in run.glob("env_runner/*_connector/*/"):
        if connector.name != "MeanStdFilter":
            shutil.rmtree(connector)
    for file in run.rglob("*.*"):
        data = file.read_bytes()
        for path in (str(run), sys.prefix):  # Of the same length, so that pickles stay whole.
            data = data.replace(path.encode(), b"x" * len(path.encode()))
        file.write_bytes(data)


def record(folder, algorithm, sample):
    """Save, then note which actions reach an environment that emits known observations."""
    env, width = ENVS[algorithm.config.env]
    observations, actions = episode(width, scale=0.6).clip(-1, 1), []
    (folder / "run").mkdir(parents=True)
    algorithm.save_checkpoint(str(folder / "run"))
    trim(folder / "run")

    def step(self, action):
        actions.append(action)
        return observations[len(actions) % STEPS], 0.0, len(actions) % STEPS == 0, False, {}

    with mock.patch.multiple(env, step=step, reset=lambda *_, **__: (observations[0], {})):
        values = sample()
    end = len(actions) // STEPS * STEPS  # The old API is a step into the next episode.
    last_episode = actions[end - STEPS : end]
    results = {"observations": observations, "actions": last_episode, "values": values}
    save_case(folder, framework="rllib", **results)


def new_filter(*_):
    from ray.rllib.connectors.env_to_module import MeanStdFilter

    return MeanStdFilter()


def current(folder, config, env, model, *, normalized=False):
    config.environment(env).rl_module(model_config=SMALL | model).env_runners(num_env_runners=0)
    config.debugging(seed=0, log_sys_usage=False).learners(num_learners=0)
    if normalized:
        config.env_runners(env_to_module_connector=new_filter)
    algorithm = config.build_algo()
    runner = algorithm.env_runner
    learned = algorithm.learner_group._learner.module["default_policy"]
    learned.set_state(randomized(learned.get_state(), env, normalized))
    runner.module.set_state(learned.get_state(inference_only=True))
    runner.sample(num_timesteps=20)
    for connector in runner._env_to_module.connectors:
        connector._update_stats = False

    def sample():
        (played,) = runner.sample(num_episodes=1, explore=False)
        if not hasattr(learned, "compute_values"):
            return None
        batch = {"obs": torch.tensor(np.array(played.get_observations()[:STEPS]))}
        if learned.is_stateful():
            state = tree.map_structure(lambda x: x[None], learned.get_initial_state())
            batch = {"obs": batch["obs"][None], "state_in": state}
        return learned.compute_values(batch).detach().numpy()

    record(folder, algorithm, sample)


def old(folder, config, env, model, *, normalized=False, framework="torch"):
    config.environment(env).framework(framework).debugging(seed=0, log_sys_usage=False)
    options = {"observation_filter": "MeanStdFilter" if normalized else "NoFilter"}
    options["batch_mode"] = "complete_episodes"
    options["rollout_fragment_length"] = config.train_batch_size = 128
    if hasattr(config, "api_stack"):
        config.api_stack(
            enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
        )
        config.env_runners(num_env_runners=0, **options)
    else:
        config.rollouts(num_rollout_workers=0, **options)
    config.training(model=SMALL | model).explore = False
    algorithm = config.build()
    worker = getattr(algorithm, "env_runner", None) or algorithm.workers.local_worker()
    policy = algorithm.get_policy()
    policy.set_weights(randomized(policy.get_weights(), env, normalized))
    worker.sample()
    for connector in policy.agent_connectors.connectors:
        if hasattr(connector, "filter"):
            connector.filter = Frozen(connector.filter)

    def sample():
        batch = worker.sample().as_multi_agent()["default_policy"]
        return batch["vf_preds"][-STEPS:] if "vf_preds" in batch else None

    record(folder, algorithm, sample)


class Frozen:
    """A filter whose statistics stay as they were saved."""

    def __init__(self, inner):
        self.inner = inner

    def __call__(self, observation, update=True):
        return self.inner(observation, update=False)

    def __getattr__(self, name):
        return getattr(self.inner, name)


def main(folder):
    os.environ.update(
        RAY_ENABLE_AUTO_CONNECT="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Keeps Ray from looking for an outside address.
        RAY_USAGE_STATS_ENABLED="0",
    )
    import ray

    ray.put = ray.get = lambda value, **_: value  # There is no object store to go through.
    from ray.rllib.algorithms.appo import APPOConfig
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.algorithms.sac import SACConfig

    free, shared = {"free_log_std": True}, {"vf_share_layers": True, "fcnet_activation": "relu"}
    heads = {"head_fcnet_hiddens": [3], "fcnet_use_layernorm": True, "vf_share_layers": False}
    atoms = {"num_atoms": 3, "v_min": -2.0, "v_max": 5.0}
    sac = SACConfig().training(policy_model_config=SMALL, q_model_config=SMALL)
    if hasattr(PPOConfig, "api_stack"):
        from ray.rllib.algorithms.impala import IMPALAConfig

        cases = [
            ("ppo-discrete", current, PPOConfig(), DISCRETE, heads, {}),
            (
                "ppo-normalized",
                current,
                PPOConfig(),
                CONTINUOUS,
                free | shared,
                {"normalized": True},
            ),
            ("ppo-lstm", current, PPOConfig(), CONTINUOUS, LSTM | {"vf_share_layers": False}, {}),
            ("appo", current, APPOConfig(), DISCRETE, LSTM, {}),
            ("impala", current, IMPALAConfig(), DISCRETE, {}, {}),
            ("dqn-dueling", current, DQNConfig(), DISCRETE, {}, {}),
            ("dqn", current, DQNConfig().training(**atoms), DISCRETE, {}, {}),
            ("sac", current, SACConfig(), CONTINUOUS, {"fusionnet_hiddens": [2]}, {}),
            ("old-ppo-normalized", old, PPOConfig(), CONTINUOUS, {}, {"normalized": True}),
        ]
    else:
        cases = [
            ("ppo-normalized", old, PPOConfig(), CONTINUOUS, free | shared, {"normalized": True}),
            ("ppo-lstm", old, PPOConfig(), DISCRETE, LSTM, {}),
            ("dqn", old, DQNConfig().training(hiddens=[3]), DISCRETE, {}, {}),
            ("sac", old, sac, CONTINUOUS, {}, {}),
            ("tf2-ppo", old, PPOConfig(), DISCRETE, {}, {"framework": "tf2"}),
            ("tf-ppo", old, PPOConfig(), CONTINUOUS, free, {"framework": "tf"}),
        ]
    for name, write, *arguments, options in cases:
        write(folder / name, *arguments, **options)


if __name__ == "__main__":
    # By its own name, so that pickles refer to its functions and do not hold their code and path.
    from tests.trainers import record_rllib

    record_rllib.main(Path(sys.argv[1]).absolute())
