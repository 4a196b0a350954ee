"""Saves tiny rsl_rl agents with the real runner, laid out as Isaac Lab and Genesis do."""

import copy
import pickle
import sys
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import torch
import yaml
from rsl_rl.runners import OnPolicyRunner

from tests.trainers.recording import episode, randomize, save_case

MAJOR = int(version("rsl-rl-lib").split(".")[0])
INPUTS, PRIVILEGED, ACTIONS = 5, 7, 2


class Noise:
    """A vector environment whose observations are noise, far from a standard normal's."""

    num_envs, num_actions, max_episode_length, device = 4, ACTIONS, 50, "cpu"

    def __init__(self, privileged):
        self.cfg, self.privileged = {}, privileged
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self.unwrapped = SimpleNamespace(step_dt=0.02)

    def pack(self, observations):
        groups = {"policy": observations}
        if self.privileged:
            groups["critic"] = torch.randn(len(observations), PRIVILEGED)
        if MAJOR < 3:
            return observations, {"observations": groups}
        from tensordict import TensorDict

        return TensorDict(groups, [len(observations)])

    def get_observations(self):
        return self.pack(1 + 3 * torch.randn(self.num_envs, INPUTS))


def make_config(activation, normalize, rnn, privileged, distribution, clip):
    config = {
        "num_steps_per_env": 4,
        "save_interval": 100,
        "clip_actions": clip,
        "algorithm": {"class_name": "PPO", "num_learning_epochs": 1, "num_mini_batches": 1},
    }
    memory = {"rnn_type": rnn, "rnn_hidden_dim": 3, "rnn_num_layers": 2} if rnn else {}
    groups = {"actor" if MAJOR > 3 else "policy": ("policy",)}
    groups["critic"] = ("critic" if privileged else "policy",)
    config |= {"obs_groups": groups} if MAJOR > 2 else {"empirical_normalization": normalize}
    noise = {"state_dependent_std": True, "noise_std_type": "log"} if distribution else {}
    if MAJOR < 4:
        policy = {"class_name": "ActorCriticRecurrent" if rnn else "ActorCritic"}
        policy |= {"actor_hidden_dims": [6, 4], "critic_hidden_dims": [4], "activation": activation}
        if MAJOR == 3:
            policy |= {"actor_obs_normalization": normalize, "critic_obs_normalization": normalize}
        return config | {"policy": policy | memory | noise}
    model = {"class_name": "RNNModel" if rnn else "MLPModel", "obs_normalization": normalize}
    head = {"stochastic": True} | noise
    if MAJOR > 4:
        head = {"distribution_cfg": {"class_name": distribution or "GaussianDistribution"}}
        if distribution in ("BetaDistribution", "SquashedGaussianDistribution"):
            head["distribution_cfg"]["action_range"] = (-0.5, 2.0)
    config["algorithm"]["rnd_cfg"] = None
    return config | {
        "actor": model | memory | head | {"hidden_dims": (6, 4), "activation": activation},
        "critic": model | memory | {"hidden_dims": (4,), "activation": "tanh"},
    }


def record(
    folder,
    *,
    activation="elu",
    normalize=False,
    rnn=None,
    privileged=False,
    distribution=None,
    clip=None,
    layout="isaac_lab",
):
    torch.manual_seed(0)
    run, env = folder / "run", Noise(privileged)
    (run / "params").mkdir(parents=True)
    config = make_config(activation, normalize, rnn, privileged, distribution, clip)
    if layout == "isaac_lab":
        (run / "params/agent.yaml").write_text(yaml.dump(config, sort_keys=False))
    elif layout == "genesis":
        (run / "cfgs.pkl").write_bytes(pickle.dumps([{}, {}, {}, {}, config]))
    runner = OnPolicyRunner(env, copy.deepcopy(config), log_dir=None)
    logger = getattr(runner, "logger", runner)  # Training would have set these.
    logger.logger_type, logger.writer = "tensorboard", None
    fill_normalizers(runner, env)
    models = [runner.alg.actor, runner.alg.critic] if MAJOR > 3 else [runner.alg.policy]
    for model in models:
        randomize(model)
        model.reset() if MAJOR > 2 else model.reset(None)
    runner.alg.optimizer.state.clear()  # It would triple the file's size.
    runner.save(str(run / "model_10.pt"))
    (run / "model_9.pt").write_bytes(b"An earlier checkpoint, which must not be picked.")

    act, observations, actions, values = runner.get_inference_policy(), episode(INPUTS), [], []
    with torch.inference_mode():
        for row in torch.from_numpy(observations):
            packed = env.pack(row[None])
            action = act(packed[0] if MAJOR < 3 else packed)[0]
            actions.append((action.clamp(-clip, clip) if clip else action).numpy())
            if not privileged:
                seen = runner.obs_normalizer(packed[0]) if MAJOR < 3 else packed
                values.append((models[1] if MAJOR > 3 else models[0].evaluate)(seen).item())
    save_case(
        folder,
        framework="rsl_rl",
        observations=observations,
        actions=actions,
        values=values or None,
        checkpoint="run/model_10.pt" if layout == "legged_gym" else "run",
    )


def fill_normalizers(runner, env):
    if MAJOR < 3:
        runner.obs_normalizer(env.get_observations()[0])
        if env.privileged:
            runner.privileged_obs_normalizer(torch.randn(4, PRIVILEGED))
        return
    observations = env.get_observations()
    for model in [runner.alg.actor, runner.alg.critic] if MAJOR > 3 else [runner.alg.policy]:
        model.update_normalization(observations)


HETEROSCEDASTIC = "HeteroscedasticGaussianDistribution"
CASES = {
    2: {
        "no-config": {"layout": "legged_gym", "privileged": True},
        "lstm-normalized": {
            "rnn": "lstm",
            "normalize": True,
            "activation": "lrelu",
            "layout": "genesis",
        },
    },
    3: {
        "gru-state-std": {
            "rnn": "gru",
            "normalize": True,
            "distribution": HETEROSCEDASTIC,
            "clip": 0.7,
        }
    },
    4: {"privileged": {"normalize": True, "privileged": True, "activation": "crelu"}},
    6: {
        "lstm-normalized": {"rnn": "lstm", "normalize": True, "activation": "swish"},
        "beta": {"distribution": "BetaDistribution"},
        "squashed": {"distribution": "SquashedGaussianDistribution"},
    },
}

if __name__ == "__main__":
    for name, options in CASES[MAJOR].items():
        record(Path(sys.argv[1], name), **options)
