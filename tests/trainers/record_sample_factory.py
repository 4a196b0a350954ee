"""Records Sample Factory's experiment folders, with the inference of its `enjoy` script."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from gymnasium import spaces
from sample_factory.algo.learning.learner import Learner
from sample_factory.algo.utils.action_distributions import argmax_actions
from sample_factory.cfg.arguments import cfg_dict, parse_full_cfg, parse_sf_args
from sample_factory.model.actor_critic import create_actor_critic
from sample_factory.model.model_utils import get_rnn_size

from tests.trainers.recording import STEPS, episode, randomize, save_case

SMALL = "--encoder_mlp_layers 5 4 --encoder_conv_mlp_layers 4 --rnn_size 3"
BOUNDED = spaces.Box(-2, 2, (1,))


def record(folder, env, observations, action_space, flags, settings=None):
    argv = f"--env {env} --experiment run --train_dir . --device cpu {SMALL} {flags}".split()
    config = parse_full_cfg(parse_sf_args(argv)[0], argv)
    is_image = observations.ndim == 4
    inputs = torch.from_numpy(observations.transpose(0, 3, 1, 2) if is_image else observations)
    space = spaces.Dict(obs=spaces.Box(-np.inf, np.inf, inputs.shape[1:]))
    model = create_actor_critic(config, space, action_space)
    randomize(model, 0.05 if is_image else 0.5)
    model.normalize_obs({"obs": inputs[:6] // 2})
    if model.returns_normalizer is not None:
        model.returns_normalizer(torch.arange(9.0)[:, None])
    model.eval()

    optimizer = torch.optim.Adam(model.parameters())
    progress = {"train_step": 2, "env_steps": 64, "best_performance": 0.0, "curr_lr": 1e-4}
    learner = SimpleNamespace(actor_critic=model, optimizer=optimizer, **progress)
    (saved := folder / "run" / "checkpoint_p0").mkdir(parents=True)
    torch.save(Learner._get_checkpoint_dict(learner), saved / "checkpoint_000000002_64.pth")
    recorded = {key: value for key, value in cfg_dict(config).items() if "git_" not in key}
    (folder / "run" / "config.json").write_text(json.dumps(recorded) + "\n")

    state, actions, values = torch.zeros(1, get_rnn_size(config)), [], []
    with torch.no_grad():
        for row in inputs:
            outputs = model(model.normalize_obs({"obs": row[None]}), state)
            state, value = outputs["new_rnn_states"], outputs["values"].reshape(1)
            if model.returns_normalizer is not None:
                model.returns_normalizer(value, denormalize=True)
            action = argmax_actions(model.action_distribution()).numpy()
            if isinstance(action_space, spaces.Box):  # The environment clips.
                action = action.clip(action_space.low, action_space.high)
            actions.append(action.reshape(-1) if action_space.shape != () else action.item())
            values.append(value.item())
    results = {"observations": observations, "actions": actions, "values": values}
    save_case(folder, framework="sample-factory", settings=settings, **results)


def main(folder, large):
    fixed = (
        "--use_rnn False --adaptive_stddev False --continuous_tanh_scale 1.5 --nonlinearity tanh"
    )
    separate = "--actor_critic_share_weights False --rnn_type lstm --rnn_num_layers 2"
    scaled = "--obs_scale 3 --obs_subtract_mean 0.5 --decoder_mlp_layers 4 --nonlinearity relu"
    raw = "--normalize_input False --normalize_returns False"
    branches = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])
    record(folder / "gru", "Acrobot-v1", episode(6), spaces.Discrete(3), "")
    record(folder / "fixed", "mujoco_pendulum", episode(4), spaces.Box(-3, 3, (1,)), fixed)
    record(folder / "lstm", "Pendulum-v1", episode(3), BOUNDED, f"{separate} {scaled}")
    record(folder / "tuple", "own", episode(4), branches, f"{raw} {scaled}", {"actions": "3,2"})
    if not large:
        return
    images = np.random.default_rng(0).integers(0, 256, (STEPS, 36, 44, 3), np.uint8)
    for name in ("convnet_simple", "convnet_impala", "convnet_atari", "resnet_impala"):
        flags = f"--encoder_conv_architecture {name} --obs_scale 255"
        record(folder / name, "own", images, spaces.Discrete(4), flags, {"actions": "4"})


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    # The convolutional encoders have fixed sizes of up to 500 kB, so they are never committed.
    main(target, large=Path(__file__).parent not in target.parents)
