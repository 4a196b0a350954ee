"""The library's policies as networks that return their distribution's parameters."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib.ars.policies import ARSPolicy
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common import distributions
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import (
    ActionDistribution,
    Categorical,
    Deterministic,
    EpsilonGreedy,
    Gaussian,
)
from rollcast.policy.session import NEXT_STATE
from rollcast_client.types import OBSERVATION, Array
from rollcast_exporters.frameworks.stable_baselines.saved import ModelData
from rollcast_exporters.nn.layers import LstmCell, Tensors, bernoulli_as_pairs, tensor

SUPPORTED = "PPO, A2C, TRPO, ARS, DQN, QR-DQN, SAC, TQC, TD3, DDPG, RecurrentPPO and MaskablePPO"


class Network(nn.Module):
    """One of the library's policies, adapted to the interface of `ImportedPolicy.network`."""

    choice: ActionDistribution
    state_size = 0
    takes_mask = False

    def __init__(self, policy: Any, data: ModelData) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, inputs: Tensors, state: Tensor | None) -> Tensors:
        return self.outputs(self._observation(inputs), state)

    def outputs(self, observation: Any, state: Tensor | None) -> Tensors:
        raise NotImplementedError

    def predict(
        self, inputs: dict[str, Array], state: Array | None, mask: Array | None, model: Any = None
    ) -> Array:
        """The library's own greedy actions, which the export is checked against."""
        masks = {} if mask is None else {"action_masks": mask}
        actions, _ = (model or self.policy).predict(
            self._observation(inputs), self._library_state(state), deterministic=True, **masks
        )
        return np.asarray(actions)

    def _library_state(self, state: Array | None) -> tuple[Array, ...] | None:
        return None

    def _observation(self, inputs: dict[str, Any]) -> Any:
        is_dict = isinstance(self.policy.observation_space, gym.spaces.Dict)
        return inputs if is_dict else inputs[OBSERVATION]

    def _unscaled(self, action: Tensor) -> Tensor:
        space = self.policy.action_space
        low, high = tensor(space.low.ravel()), tensor(space.high.ravel())
        return low + (action + 1) * ((high - low) / 2)


class ActorCritic(Network):
    """The policy of A2C, PPO, TRPO and MaskablePPO."""

    def __init__(self, policy: Any, data: ModelData) -> None:
        super().__init__(policy, data)
        self.takes_mask = isinstance(policy, MaskableActorCriticPolicy)

        continuous = isinstance(policy.action_space, gym.spaces.Box)
        self.choice = Gaussian(squashed=policy.squash_output) if continuous else Categorical()

    def outputs(self, observation: Any, state: Tensor | None) -> Tensors:
        return self._heads(*self._features(observation))

    def _features(self, observation: Any) -> tuple[Tensor, Tensor]:
        features = self.policy.extract_features(observation)
        return (features, features) if self.policy.share_features_extractor else features

    def _heads(self, actor_features: Tensor, critic_features: Tensor) -> Tensors:
        policy, distribution = self.policy, self.policy.action_dist
        latent = policy.mlp_extractor.forward_actor(actor_features)
        head = policy.action_net(latent)
        value = policy.value_net(policy.mlp_extractor.forward_critic(critic_features))
        if isinstance(distribution, distributions.StateDependentNoiseDistribution):
            log_std = _state_dependent_log_std(distribution, policy.log_std, latent)
            return {"mean": head, "log_std": log_std, "value": value}
        if isinstance(distribution, distributions.DiagGaussianDistribution):
            return {"mean": head, "log_std": policy.log_std.expand_as(head), "value": value}
        if isinstance(distribution, distributions.BernoulliDistribution):
            head = bernoulli_as_pairs(head)
        return {"logits": head, "value": value}


class Recurrent(ActorCritic):
    """The policy of RecurrentPPO.

    The state is the actor's hidden vectors, then its cells, then the critic's likewise.
    """

    def __init__(self, policy: Any, data: ModelData) -> None:
        super().__init__(policy, data)

        weights = {name: each.numpy() for name, each in policy.state_dict().items()}
        self._depth, _, self._width = policy.lstm_hidden_state_shape
        self.actor_cells, self.critic_cells = (
            nn.ModuleList(LstmCell(weights, name, layer) for layer in range(self._depth))
            if getattr(policy, name) is not None
            else nn.ModuleList()
            for name in ("lstm_actor", "lstm_critic")
        )
        self.state_size = 2 * self._width * (len(self.actor_cells) + len(self.critic_cells))

    def outputs(self, observation: Any, state: Tensor | None) -> Tensors:
        assert state is not None
        for_actor, for_critic = self._features(observation)
        memory = state.split(self._width, 1)
        for_actor, next_memory = self._advance(self.actor_cells, for_actor, memory)
        if self.critic_cells:
            for_critic, more = self._advance(
                self.critic_cells, for_critic, memory[len(next_memory) :]
            )
            next_memory += more
        else:
            for_critic = for_actor if self.policy.shared_lstm else self.policy.critic(for_critic)
        return self._heads(for_actor, for_critic) | {NEXT_STATE: torch.cat(next_memory, 1)}

    def _advance(
        self, layers: nn.ModuleList, x: Tensor, memory: tuple[Tensor, ...]
    ) -> tuple[Tensor, list[Tensor]]:
        hiddens, cells = [], []
        for index, layer in enumerate(layers):
            x, cell = layer(x, memory[index], memory[self._depth + index])
            hiddens.append(x)
            cells.append(cell)
        return x, hiddens + cells

    def _library_state(self, state: Array | None) -> tuple[Array, ...]:
        assert state is not None
        halves = state.reshape(len(state), -1, self._depth, self._width).transpose(1, 2, 0, 3)
        return halves[0].copy(), halves[1].copy()


class QNetwork(Network):
    """The policy of DQN and QR-DQN."""

    def __init__(self, policy: Any, data: ModelData) -> None:
        super().__init__(policy, data)

        self.choice = EpsilonGreedy(epsilon=float(data.get("exploration_rate", 0)))

    def outputs(self, observation: Any, state: Tensor | None) -> Tensors:
        if isinstance(self.policy, DQNPolicy):
            q_values = self.policy.q_net(observation)
        else:
            q_values = self.policy.quantile_net(observation).mean(1)
        return {"q_values": q_values, "value": q_values.amax(1)}


class SoftActorCritic(Network):
    """The policy of SAC and TQC."""

    choice = Gaussian(squashed=True)

    def outputs(self, observation: Any, state: Tensor | None) -> Tensors:
        actor = self.policy.actor
        mean, log_std, extra = actor.get_action_dist_params(observation)
        if actor.use_sde:
            log_std = _state_dependent_log_std(actor.action_dist, log_std, extra["latent_sde"])
        value = _first_critic(self.policy.critic, observation, torch.tanh(mean))
        return {"mean": mean, "log_std": log_std, "value": value}


class DeterministicActor(Network):
    """The policy of TD3 and DDPG."""

    choice = Deterministic()

    def outputs(self, observation: Any, state: Tensor | None) -> Tensors:
        action = self.policy.actor(observation)
        value = _first_critic(self.policy.critic, observation, action)
        return {"action": self._unscaled(action), "value": value}


class RandomSearch(Network):
    """The policy of ARS."""

    choice = Deterministic()

    def outputs(self, observation: Any, state: Tensor | None) -> Tensors:
        policy = self.policy
        head = policy.action_net(policy.extract_features(observation, policy.features_extractor))
        if isinstance(policy.action_space, gym.spaces.Discrete):
            return {"scores": head}
        return {"action": self._unscaled(head) if policy.squash_output else head}


_ALGORITHMS: dict[type[BasePolicy], tuple[str, type[Network]]] = {
    RecurrentActorCriticPolicy: ("RecurrentPPO", Recurrent),
    MaskableActorCriticPolicy: ("MaskablePPO", ActorCritic),
    ActorCriticPolicy: ("A2C", ActorCritic),
    DQNPolicy: ("DQN", QNetwork),
    QRDQNPolicy: ("QR-DQN", QNetwork),
    SACPolicy: ("SAC", SoftActorCritic),
    TQCPolicy: ("TQC", SoftActorCritic),
    TD3Policy: ("TD3", DeterministicActor),
    ARSPolicy: ("ARS", RandomSearch),
}


def network_for(policy: BasePolicy, data: ModelData) -> tuple[str, Network]:
    """The algorithm that trained one of the library's policies, and the policy's network."""
    kind = next((kind for kind in _ALGORITHMS if isinstance(policy, kind)), None)
    if kind is None:
        raise InvalidInputError(
            f"{type(policy).__name__} is not supported. These are: {SUPPORTED}."
        )
    algorithm, network = _ALGORITHMS[kind]
    # Algorithms that share a policy class differ in the settings that they save.
    if algorithm == "A2C":
        algorithm = "PPO" if "clip_range" in data else "TRPO" if "cg_damping" in data else "A2C"
    elif algorithm == "TD3" and data.get("policy_delay") == 1:
        algorithm = "DDPG"
    return algorithm, network(policy, data)


def _state_dependent_log_std(distribution: Any, log_std: Tensor, latent: Tensor) -> Tensor:
    """gSDE's log standard deviation at this state. Rollcast draws new noise at every decision."""
    variance = latent.square() @ distribution.get_std(log_std).square()
    # In float32, ONNX Runtime rounds a logarithm differently at the end of a batch.
    return torch.log((variance + distribution.epsilon).double()).float() / 2


def _first_critic(critic: Any, observation: Any, action: Tensor) -> Tensor:
    """The greedy action's Q value. One critic is enough to show, and costs half of two."""
    features = critic.extract_features(observation, critic.features_extractor)
    quantiles: Tensor = critic.q_networks[0](torch.cat([features, action], 1))
    return quantiles.mean(1)
