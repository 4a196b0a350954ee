"""Saves tiny Tianshou agents as its examples do, and records what their policies compute."""

import inspect
import pickle
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import tianshou
import torch
from tianshou.data import Batch
from tianshou.utils import RunningMeanStd
from tianshou.utils.net import continuous, discrete
from tianshou.utils.net.common import Net, Recurrent
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from tests.trainers.recording import episode, randomize, save_case

MAJOR = int(tianshou.__version__.split(".")[0])
if MAJOR == 2:
    from tianshou import algorithm
    from tianshou.algorithm.modelfree import c51, ddpg, dqn, qrdqn, reinforce, sac
    from tianshou.algorithm.optim import AdamOptimizerFactory

    Actor, ActorProb = (
        continuous.ContinuousActorDeterministic,
        continuous.ContinuousActorProbabilistic,
    )
    Critic, DiscreteActor = continuous.ContinuousCritic, discrete.DiscreteActor
    CLASSES = {
        "DQN": (dqn.DiscreteQLearningPolicy, algorithm.DQN),
        "Rainbow": (c51.C51Policy, algorithm.RainbowDQN),
        "QRDQN": (qrdqn.QRDQNPolicy, algorithm.QRDQN),
        "PPO": (reinforce.ProbabilisticActorPolicy, algorithm.PPO),
        "SAC": (sac.SACPolicy, algorithm.SAC),
        "TD3": (ddpg.ContinuousDeterministicPolicy, algorithm.TD3),
    }
else:
    Actor, ActorProb = continuous.Actor, continuous.ActorProb
    Critic, DiscreteActor = continuous.Critic, discrete.Actor

CARTPOLE, PENDULUM = "CartPole-v1", "Pendulum-v1"


def build(name, **given):
    """The object that is saved, and the policy that acts. Versions differ in what they take."""
    optimizer = AdamOptimizerFactory() if MAJOR == 2 else torch.optim.Adam([torch.zeros(1)])
    given |= {"critic1": given.get("critic"), "deterministic_eval": True, "target_update_freq": 5}

    def make(cls):
        parameters = inspect.signature(cls.__init__).parameters
        is_open = any(each.kind == each.VAR_KEYWORD for each in parameters.values()) and MAJOR < 2
        extra = {"action_space", "deterministic_eval"} if name == "PPO" else {"action_space"}
        chosen = {k: v for k, v in given.items() if k in parameters or (is_open and k in extra)}
        return cls(**chosen, **{key: optimizer for key in parameters if key.endswith("optim")})

    if MAJOR < 2:
        policy = make(getattr(tianshou.policy, f"{name}Policy"))
        return policy, policy
    given["policy"] = make(CLASSES[name][0])
    return make(CLASSES[name][1]), given["policy"]


def net(inputs, **options):
    return Net(state_shape=(inputs,), hidden_sizes=[5, 4], **options)


def gaussian(*parameters):
    return Independent(Normal(*(parameters if MAJOR == 0 else parameters[0])), 1)


def q_critics():
    return {
        key: Critic(preprocess_net=net(3, action_shape=(1,), concat=True))
        for key in ("critic", "critic2")
    }


def dueling_dqn():
    streams = ({"hidden_sizes": [3]}, {"hidden_sizes": [3]})
    model = net(4, action_shape=2, dueling_param=streams, norm_layer=nn.LayerNorm)
    return "DQN", {"model": model}, {}


def rainbow():
    streams = ({"linear_layer": discrete.NoisyLinear}, {"linear_layer": discrete.NoisyLinear})
    model = net(4, action_shape=2, num_atoms=5, softmax=True, dueling_param=streams)
    return "Rainbow", {"model": model, "num_atoms": 5, "v_min": -3.0, "v_max": 7.0}, {}


def qr_dqn():
    return "QRDQN", {"model": net(4, action_shape=2, num_atoms=5), "num_quantiles": 5}, {}


def drqn():
    model = Recurrent(layer_num=2, state_shape=(4,), action_shape=2, hidden_layer_size=3)
    return "DQN", {"model": model}, {}


def discrete_ppo():
    shared = net(4)
    actor = DiscreteActor(preprocess_net=shared, action_shape=2, hidden_sizes=[3])
    parts = {"actor": actor, "critic": Critic(preprocess_net=shared), "dist_fn": Categorical}
    return "PPO", parts | {"action_scaling": False}, {}


def net_with_output():
    shared = net(4, action_shape=2)
    actor = DiscreteActor(preprocess_net=shared, action_shape=2)
    parts = {"actor": actor, "critic": Critic(preprocess_net=shared), "dist_fn": Categorical}
    return "PPO", parts | {"action_scaling": False}, {}


def ppo():
    actor = ActorProb(preprocess_net=net(3, activation=nn.Tanh), action_shape=(1,), unbounded=True)
    critic = Critic(preprocess_net=net(3, activation=nn.Tanh))
    settings = {"activation": "tanh", "unbounded": "true", "action_scale": "bounds"}
    return "PPO", {"actor": actor, "critic": critic, "dist_fn": gaussian}, settings


def soft_actor_critic():
    actor = ActorProb(
        preprocess_net=net(3, activation=nn.ELU), action_shape=(1,), conditioned_sigma=True
    )
    settings = {
        "activation": "elu",
        "unbounded": "false",
        "max_action": 1,
        "action_scale": "bounds",
    }
    return "SAC", {"actor": actor, **q_critics()}, settings


def td3():
    actor = Actor(preprocess_net=net(3), action_shape=(1,), max_action=2.0)
    settings = {"activation": "relu", "max_action": 2, "action_scale": "bounds"}
    return "TD3", {"actor": actor, **q_critics()}, settings


def record(folder, agent, env_id, saved_as="state_dict"):
    torch.manual_seed(0)
    name, parts, settings = agent()
    env, run = gym.make(env_id), folder / "run"
    whole, policy = build(name, action_space=env.action_space, **parts)
    randomize(whole)
    whole.eval()
    inputs = env.observation_space.shape[0]
    observations = seen = episode(inputs)
    run.mkdir(parents=True)
    content = policy if saved_as == "pickled" else whole.state_dict()
    if "obs_rms" in saved_as:
        statistics = RunningMeanStd()
        statistics.update(1 + episode(inputs, scale=0.3))
        seen = statistics.norm(observations).astype(np.float32)
        if saved_as == "obs_rms inside":
            content = {"model": content, "obs_rms": statistics}
        else:
            (run / "obs_rms.pkl").write_bytes(pickle.dumps(statistics))
    torch.save(content, run / "policy.pth")

    actions, values, state = [], [], None
    with torch.no_grad():
        for row in seen:
            result = policy(Batch(obs=row[None], info={}), state)
            state = result.get("state")
            actions.append(policy.map_action(np.asarray(result.act))[0])
            if "model" in parts:
                values.append(policy.compute_q_value(result.logits, None).max().item())
            elif name == "PPO":
                values.append(parts["critic"](row[None]).item())
    save_case(
        folder,
        framework="tianshou",
        observations=observations,
        actions=actions,
        values=values or None,
        env=env_id if env_id == PENDULUM else None,
        settings=None if saved_as == "pickled" else settings,
    )


CASES = {
    0: {
        "dueling-dqn": (dueling_dqn, CARTPOLE),
        "ppo": (ppo, PENDULUM, "obs_rms inside"),
        "net-with-output": (net_with_output, CARTPOLE),
        "td3": (td3, PENDULUM),
    },
    1: {
        "discrete-ppo": (discrete_ppo, CARTPOLE, "obs_rms beside"),
        "qr-dqn": (qr_dqn, CARTPOLE),
        "pickled-sac": (soft_actor_critic, PENDULUM, "pickled"),
    },
    2: {
        "rainbow": (rainbow, CARTPOLE),
        "drqn": (drqn, CARTPOLE),
        "ppo": (ppo, PENDULUM, "obs_rms inside"),
        "sac": (soft_actor_critic, PENDULUM),
    },
}

if __name__ == "__main__":
    for case, arguments in CASES[MAJOR].items():
        record(Path(sys.argv[1], case), *arguments)
