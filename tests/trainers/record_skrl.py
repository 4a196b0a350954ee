"""Saves tiny skrl agents, made by its runner from configs or from classes like its examples'."""

import copy
import sys
from pathlib import Path

import gymnasium as gym
import skrl
import torch
import yaml
from skrl.envs.wrappers.torch import wrap_env
from skrl.models.torch import GaussianMixin, Model
from skrl.utils.runner.torch import Runner
from torch import nn

from tests.trainers.recording import episode, randomize, save_case

IS_OLD = skrl.__version__.startswith("1.")
INPUT = "STATES" if IS_OLD else "OBSERVATIONS"
SCALER = "state_preprocessor" if IS_OLD else "observation_preprocessor"


class OwnPolicy(GaussianMixin, Model):
    """A user's own class, whose activations no file records."""

    def __init__(self, env):
        Model.__init__(
            self,
            observation_space=env.observation_space,
            action_space=env.action_space,
            device="cpu",
        )
        GaussianMixin.__init__(self)
        self.net = nn.Sequential(
            nn.Linear(3, 5), nn.ELU(), nn.Linear(5, 4), nn.ELU(), nn.Linear(4, 1)
        )
        self.log_std_parameter = nn.Parameter(torch.zeros(1))

    def compute(self, inputs, role):
        mean = 2 * torch.tanh(self.net(inputs[INPUT.lower()]))
        if IS_OLD:
            return mean, self.log_std_parameter, {}
        return mean, {"log_std": self.log_std_parameter}


class OwnRecurrentPolicy(OwnPolicy):
    """An LSTM before the same layers. It takes the whole episode as one sequence."""

    def __init__(self, env):
        super().__init__(env)
        self.lstm = nn.LSTM(3, 3, num_layers=2)

    def compute(self, inputs, role):
        return super().compute({key: self.lstm(rows)[0] for key, rows in inputs.items()}, role)


class NamedLayersPolicy(OwnPolicy):
    """The same layers as attributes, as in skrl's off-policy examples."""

    def __init__(self, env):
        super().__init__(env)
        layers = self._modules.pop("net")
        self.linear_layer_1, _, self.linear_layer_2, _, self.action_layer = layers
        self.net = layers.forward


def model(kind, output, activations="elu", source=INPUT):
    network = [{"name": "net", "input": source, "layers": [5, 4], "activations": activations}]
    return {"class": f"{kind}Mixin", "network": network, "output": output}


def record(folder, env_id, agent_class, models, *, separately=False, own=None, settings=None):
    env, run = wrap_env(gym.make(env_id), verbose=False), folder / "run"
    experiment = {"directory": str(folder), "experiment_name": "run", "write_interval": 0}
    scalers = [SCALER, "value_preprocessor"] if agent_class == "PPO" else [SCALER]
    config = {
        "seed": 1,
        "models": models,
        "memory": {"class": "RandomMemory", "memory_size": 4},
        "agent": {"class": agent_class, "experiment": experiment | {"store_separately": separately}}
        | dict.fromkeys(scalers, "RunningStandardScaler")
        | {f"{scaler}_kwargs": None for scaler in scalers},
        "trainer": {
            "class": "SequentialTrainer",
            "timesteps": 10,
            "close_environment_at_exit": False,
        },
    }
    agent = Runner(env, copy.deepcopy(config)).agent
    modules = agent.checkpoint_modules
    role = "q_network" if agent_class == "DQN" else "policy"
    if own:
        modules[role] = own(env)
    for module in modules.values():
        if isinstance(module, Model):
            randomize(module)
    inputs = env.observation_space.shape[0]
    modules[SCALER](1 + 0.6 * torch.randn(16, inputs), train=True)
    if "value_preprocessor" in modules:
        modules["value_preprocessor"](3 + 2 * torch.randn(16, 1), train=True)
    (run / "checkpoints").mkdir(parents=True, exist_ok=True)
    agent.write_checkpoint(timestep=100, timesteps=100)
    if not own:
        config["agent"]["experiment"]["directory"] = "logs"
        (run / "params").mkdir()
        (run / "params/agent.yaml").write_text(yaml.dump(config, sort_keys=False))

    observations, values = episode(inputs), None
    with torch.no_grad():
        batch = {INPUT.lower(): modules[SCALER](torch.from_numpy(observations))}
        output, *_, extras = modules[role].act(batch, role=role)
        if isinstance(env.action_space, gym.spaces.Discrete):
            actions = extras.get("net_output", output).argmax(1).numpy()
        else:  # The environment clips.
            actions = extras.get("mean_actions", output).numpy()
            actions = actions.clip(env.action_space.low, env.action_space.high)
        if agent_class == "DQN":
            values = output.amax(1)
        elif agent_class == "PPO":
            value = modules["value"].act(batch, role="value")[0]
            values = modules["value_preprocessor"](value, inverse=True)
    save_case(
        folder,
        framework="skrl",
        observations=observations,
        actions=actions,
        values=values,
        env=env_id if own or agent_class == "TD3" else None,
        settings=settings,
    )


VALUE = model("Deterministic", "ONE")
SHARED = {"separate": False, "policy": model("Gaussian", "1.5 * tanh(ACTIONS)"), "value": VALUE}
DISCRETE = {
    "separate": True,
    "policy": model("Categorical", "ACTIONS", ["tanh", "relu"]),
    "value": VALUE,
}
Q_NETWORKS = {"separate": True} | {
    role: model("Deterministic", "ACTIONS", "leaky_relu")
    for role in ("q_network", "target_q_network")
}
TD3 = (
    {"separate": True}
    | {role: model("Deterministic", "tanh(ACTIONS)") for role in ("policy", "target_policy")}
    | {
        role: model("Deterministic", "ONE", source=f"concatenate([{INPUT}, ACTIONS])")
        for role in ("critic_1", "critic_2", "target_critic_1", "target_critic_2")
    }
)
SEPARATE = ("Pendulum-v1", "PPO", SHARED | {"separate": True})
OWN = {"settings": {"activation": "elu", "squash": "tanh", "action_scale": "bounds"}}
CASES = {
    "shared": (("Pendulum-v1", "PPO", SHARED), {}),
    "per-model": (("Acrobot-v1", "PPO", DISCRETE), {"separately": True}),
}
if IS_OLD:
    CASES["own-class"] = (SEPARATE, OWN | {"own": OwnPolicy})
    CASES["own-lstm"] = (SEPARATE, OWN | {"own": OwnRecurrentPolicy})
else:
    CASES["named-layers"] = (SEPARATE, OWN | {"own": NamedLayersPolicy})
    CASES["dqn"] = (("Acrobot-v1", "DQN", Q_NETWORKS), {})
    CASES["td3"] = (("Pendulum-v1", "TD3", TD3), {})

if __name__ == "__main__":
    for name, (arguments, options) in CASES.items():
        record(Path(sys.argv[1], name), *arguments, **options)
