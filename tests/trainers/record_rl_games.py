"""Saves tiny agents with rl_games' own agents, and plays them with its own players."""

import copy
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
import yaml
from gymnasium import spaces
from rl_games.torch_runner import Runner

from tests.trainers.recording import episode, randomize, save_case

UNIT = spaces.Box(-1, 1, (2,))


class NoEnvironment:
    """Stands in for the vector environment, which saving asks only for its state."""

    def get_env_state(self):
        return None


def make_config(space, inputs, network, options, env):
    kind = {spaces.Box: "continuous", spaces.Discrete: "discrete"}.get(
        type(space), "multi_discrete"
    )
    default = {"name": "default"}
    head = {"mu_activation": "None", "sigma_activation": "None", "fixed_sigma": True}
    head |= {"mu_init": default, "sigma_init": default} | network.pop("head", {})
    mlp = {"units": [6, 4], "activation": "elu", "initializer": default} | network.pop("mlp", {})
    algorithm = "a2c_continuous" if kind == "continuous" else "a2c_discrete"
    model = "continuous_a2c_logstd" if kind == "continuous" else f"{kind}_a2c"
    if network.get("name") == "soft_actor_critic":
        algorithm, model = "sac", "soft_actor_critic"
    config = yaml.safe_load(
        """
        {name: Task, env_name: rlgpu, device: cpu, device_name: cpu, reward_shaper: {},
         normalize_input: true, normalize_value: true, normalize_advantage: true, gamma: 0.99,
         tau: 0.95, learning_rate: 0.001, lr_schedule: null, grad_norm: 1, entropy_coef: 0,
         e_clip: 0.2, clip_value: true, num_actors: 1, horizon_length: 4, minibatch_size: 4,
         mini_epochs: 1, critic_coef: 1, torch_compile: false, full_experiment_name: run}
        """
    )
    return {
        "params": {
            "seed": 1,
            "algo": {"name": algorithm},
            "model": {"name": model},
            "network": {"name": "actor_critic", "space": {kind: head}, "mlp": mlp} | network,
            "config": config | options,
        }
        | ({"env": env} if env else {})
    }


def record(
    folder,
    space,
    *,
    inputs=5,
    network=None,
    options=None,
    env=None,
    place="params/agent.yaml",
    settings=None,
):
    config = make_config(space, inputs, dict(network or {}), options or {}, env)
    info = {
        "observation_space": spaces.Box(-np.inf, np.inf, (inputs,)),
        "action_space": space,
        "agents": 1,
    }
    runner, run = Runner(), folder / "run"
    runner.load(copy.deepcopy(config))
    runner.params["config"] |= {
        "env_info": info,
        "train_dir": str(folder),
        "vec_env": NoEnvironment(),
    }
    runner.params["config"]["features"] = {"observer": runner.algo_observer}
    agent = runner.algo_factory.create(runner.algo_name, base_name="run", params=runner.params)
    randomize(agent.model)
    agent.model.train()
    agent.model.running_mean_std(1 + 0.6 * torch.randn(16, inputs))
    if hasattr(agent.model, "value_mean_std"):
        agent.model.value_mean_std(3 + 2 * torch.randn(16, 1))
    (run / "nn").mkdir(parents=True, exist_ok=True)
    agent.save(str(run / "nn/Task"))
    agent.writer.close()
    shutil.rmtree(run / "summaries", ignore_errors=True)
    (run / "nn/last_Task_ep_50_rew_1.5.pth").write_bytes(b"Not the best, so not to be picked.")
    if place:
        (run / place).parent.mkdir(exist_ok=True)
        (run / place).write_text(yaml.dump({"train": config} if place == "config.yaml" else config))

    player = runner.create_player()
    player.restore(str(run / "nn/Task.pth"))
    player.has_batch_dimension, player.batch_size = True, 1
    player.reset()
    observations, actions, values = episode(inputs), [], []
    player.model.register_forward_hook(lambda _, __, output: values.append(output["values"].item()))
    clip = (env or {}).get("clip_observations", np.inf)  # Isaac Lab's wrapper does this.
    for row in torch.from_numpy(observations):
        action = player.get_action(row[None].clamp(-clip, clip), is_deterministic=True)
        actions.append(action.detach().numpy().squeeze())
    actions = np.reshape(actions, (-1, *space.shape)) if space.shape else actions
    save_case(
        folder,
        framework="rl_games",
        observations=observations,
        actions=actions,
        values=values or None,
        settings=settings,
    )


def rnn(name, **options):
    return {"name": name, "units": 3, "layers": 2} | options


CASES = {
    "isaac-lab": {
        "space": spaces.Box(-3, 3, (2,)),
        "env": {"clip_observations": 2.0, "clip_actions": 3.0},
        "network": {"rnn": rnn("lstm", before_mlp=True, concat_output=True, layer_norm=True)},
    },
    "separate-gru": {
        "space": spaces.Discrete(4),
        "place": "config.yaml",
        "network": {
            "separate": True,
            "rnn": rnn("gru", concat_input=True, concat_output=True),
            "mlp": {"activation": "swish"},
        },
    },
    "d2rl-pendulum": {
        "space": spaces.Box(-2, 2, (1,)),
        "inputs": 3,
        "place": "ppo.yaml",
        "options": {"env_name": "Pendulum-v1"},
        "network": {
            "normalization": "layer_norm",
            "mlp": {"d2rl": True, "units": [6, 5, 4]},
            "head": {"fixed_sigma": False, "mu_activation": "tanh"},
        },
    },
    "no-config": {
        "space": spaces.Tuple([spaces.Discrete(3), spaces.Discrete(4)]),
        "place": None,
        "network": {"rnn": rnn("lstm", before_mlp=True)},
        "settings": {"activation": "elu"},
    },
    "sac": {
        "space": UNIT,
        "network": {"name": "soft_actor_critic", "separate": True, "log_std_bounds": [-5, 2]},
        "options": yaml.safe_load(
            """
            {num_warmup_steps: 1, critic_tau: 0.005, batch_size: 4, init_alpha: 1, alpha_lr: 0.01,
             learnable_temperature: true, replay_buffer_size: 8, actor_lr: 0.01, critic_lr: 0.01}
            """
        ),
    },
}

if __name__ == "__main__":
    for name, options in CASES.items():
        record(Path(sys.argv[1], name).absolute(), **options)
