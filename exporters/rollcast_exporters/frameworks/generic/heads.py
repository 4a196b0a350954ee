"""What a network's last layers mean: logits, Q values, or continuous actions."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import softplus

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import EpsilonGreedy, Gaussian, parameter_width
from rollcast.policy.spaces import ActionSpace, Box, Discrete
from rollcast.policy.transforms import FrameStack
from rollcast_client.types import Array
from rollcast_exporters.actions import (
    action_grid,
    action_range,
    is_bounded,
    is_unit,
    space_without_env,
)
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.blocks import choose_from
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.saved_layers import UnknownNetworkError, role_of, words
from rollcast_exporters.frameworks.generic.wiring import Wiring
from rollcast_exporters.importer import ImportedPolicy, build_policy, epsilon_greedy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn.networks import ActionGrid, ActorCritic, DistributionalHead, QNetwork
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.spec import ObservationSetup

_MIN_STD = 1e-6
STD_FORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "log": lambda x: x.clamp(-20, 2),
    "unclipped_log": lambda x: x,
    "softplus": lambda x: (softplus(x) + _MIN_STD).log(),
    "plain": lambda x: x.clamp(min=_MIN_STD).log(),
    "log_variance": lambda x: x / 2,
    "softplus_variance": lambda x: (softplus(x) + _MIN_STD).log() / 2,
    "variance": lambda x: x.clamp(min=_MIN_STD).log() / 2,
}
"""Functions from each form of a network's output to the log standard deviation."""

_MIN_ATOMS = 8  # A smaller multiple of the actions is likelier to be the wrong environment.
_SUPPORT = r"supports?|atoms|z|z_atoms"
_SCALE = r"action_scale|max_action|act_limit|action_(bound|limit|high|max)"


@dataclass(frozen=True)
class Parts:
    """A network's modules. The actor, the critic and the spread all follow the body."""

    body: nn.Module
    actor: nn.Module
    critic: nn.Module | None
    spread: nn.Module | None


def fits(width: int, space: ActionSpace) -> bool:
    """Whether a last layer of this width can choose an action in the space."""
    count, remainder = divmod(width, parameter_width(space))
    is_distribution = isinstance(space, Discrete) and count >= _MIN_ATOMS
    return not remainder and (count == 1 or is_distribution or (count, type(space)) == (2, Box))


class Heads:
    """A builder that completes a network by working out what its outputs mean."""

    def __init__(
        self,
        context: ExportContext,
        weights: Weights,
        hints: NetworkHints,
        wiring: Wiring,
        observations: ObservationSetup,
    ) -> None:
        self._context, self._weights, self._hints = context, weights, hints
        self._wiring, self._observations = wiring, observations
        self._width = wiring.path[-1].outputs
        self._final = hints.activations.get(wiring.path[-1].name)
        self._words = {word for layer in wiring.path for word in words(layer.name)}

    def policy(self, parts: Parts) -> ImportedPolicy:
        """The policy that the parts make."""
        space = self._observations.env.action_space or self._space_without_env()
        if self._wiring.spread and not isinstance(space, Box):
            raise UnknownNetworkError(f"its actions are continuous, and the game takes {space}")
        count = parameter_width(space)
        if self._width == 1 and space == Discrete(n=2):
            return self._one_logit(parts, space)
        if isinstance(space, Box) and count == 1 and self._width > 2 and self._is_like_dqn():
            grid = action_grid(self._context, space, self._width)
            network = ActionGrid(QNetwork(parts.body, parts.actor, parts.critic), grid)
            return self._finish("DQN", network, space)
        if isinstance(space, Discrete) and (subset := self._action_subset(space)):
            network = ActionGrid(QNetwork(parts.body, parts.actor, parts.critic), np.array(subset))
            return self._finish("DQN", network, space)
        if not fits(self._width, space) and self._width != count * self._saved_atoms():
            raise UnknownNetworkError(
                f"it has {self._width} outputs, and the game takes {space}; check --env"
            )
        if isinstance(space, Box):
            return self._continuous(parts, space)
        return self._discrete(parts, space, self._width // count)

    def _one_logit(self, parts: Parts, space: Discrete) -> ImportedPolicy:
        reason = "weights do not record which action a positive output stands for"
        sign = (
            1
            if choose_from(self._context, "positive_action", None, ("1", "0"), reason) == "1"
            else -1
        )
        actor = nn.Sequential(
            parts.actor, layers.Lambda(lambda x: layers.bernoulli_as_pairs(sign * x))
        )
        return self._finish("policy gradient", ActorCritic(parts.body, actor, parts.critic), space)

    def _action_subset(self, space: Discrete) -> list[int]:
        """The game's action for each output. Atari scripts often leave out those that repeat."""
        width, names = self._width, self._observations.env.action_names or ()
        if (
            not (1 < width < space.n and "NOOP" in names)
            and "subset" not in self._context.overrides
        ):
            return []
        moves = [at for at, name in enumerate(names) if "FIRE" not in name]
        usual = [each for each in (moves, moves[1:], range(width)) if len(each) == width]
        reason = f"the network has {width} outputs, and the game has {space.n} actions"
        text = self._context.choose("subset", [",".join(map(str, each)) for each in usual], reason)
        subset = [int(part) for part in text.split(",") if part.strip().isdecimal()]
        if len(subset) != width or max(subset) >= space.n:
            raise InvalidInputError(
                f"--set subset takes {width} of the game's actions, each below {space.n}."
            )
        return subset

    def _is_like_dqn(self) -> bool:
        """Whether it has no deviation, and takes the observation as it is, not a stack of them."""
        is_stacked = any(isinstance(s, FrameStack) for s in self._observations.pipeline[0].steps)
        return not (self._wiring.spread or self._saved_std() or is_stacked)

    def _find_tensor(self, pattern: str) -> str | None:
        """The name of a tensor outside the critic whose last part matches the pattern."""
        found = (name for name in self._weights if re.fullmatch(pattern, name.rpartition(".")[2]))
        return next((name for name in found if role_of(name) not in ("critic", "q")), None)

    def _saved_atoms(self) -> int:
        if support := self._find_tensor(_SUPPORT):
            return prod(self._weights.shape(support))
        return self._wiring.value.layers[-1].outputs if self._wiring.value else 1

    def _saved_std(self) -> str | None:
        """The name of a standard deviation that no observation changes."""
        for name in self._weights:
            is_loose = not name.endswith((".weight", ".bias")) and "scale" not in name
            fitting = prod(self._weights.shape(name)) in (1, self._width)
            if is_loose and fitting and role_of(name) == "std":
                return name
        return None

    def _space_without_env(self) -> ActionSpace:
        context, head = self._context, self._wiring.path[-1]
        default: ActionSpace | None = None
        is_continuous = self._wiring.spread or self._saved_std() or head.role == "mean"
        is_discrete = "output" in context.overrides or head.role == "advantage"
        if is_continuous or "squash" in context.overrides or self._final == "tanh":
            default = Box(shape=(self._width,))
        elif is_discrete or self._final == "softmax":
            default = Discrete(n=self._width // self._saved_atoms())
        return space_without_env(context, self._width, default)

    def _discrete(self, parts: Parts, space: ActionSpace, atoms: int) -> ImportedPolicy:
        context, value = self._context, self._wiring.value
        actor, critic = parts.actor, parts.critic
        if self._final not in (None, "identity", "softmax"):
            actor = nn.Sequential(actor, layers.activation_named(str(self._final))())
        if atoms == 1 and self._output(space) == "logits":
            if value and value.layers[-1].outputs > 1:
                raise UnknownNetworkError("its critic gives a distribution, but its actor does not")
            network = ActorCritic(parts.body, actor, critic)
            return self._finish("policy gradient", network, space)
        is_dueling = any(layer.role == "advantage" for layer in self._wiring.path)
        if (critic is None and is_dueling and atoms > 1) or (
            value and value.layers[-1].outputs not in (1, atoms)
        ):
            raise UnknownNetworkError("its value stream does not fit its advantages")
        if critic is not None and value and value.layers[-1].outputs < atoms:
            critic = nn.Sequential(critic, layers.Lambda(lambda x: x.expand(-1, atoms)))
        head = self._atoms(atoms) if atoms > 1 else None
        name = "dueling " * (critic is not None) + "distributional " * (atoms > 1) + "DQN"
        choice = epsilon_greedy(context)
        return self._finish(name, QNetwork(parts.body, actor, critic, atoms=head), space, choice)

    def _output(self, space: ActionSpace) -> str:
        context, choices = self._context, ("logits", "q_values")
        if not isinstance(space, Discrete):
            return context.setting("output", "logits", choices=choices[:1])
        if self._final == "softmax":
            return context.setting("output", "logits", choices=choices)
        path = context.checkpoint.path
        found = self._words | set(words(f"{path.parent.name} {path.stem}"))
        head, has_value = self._wiring.path[-1], self._wiring.value is not None
        says_q = any(re.fullmatch(r"\w*(dqn|duel|rainbow)\w*|q|qnet\w*", word) for word in found)
        says_logits = found & {"actor", "ppo", "reinforce", "pg", "pi", "affine", "logits"}
        if head.role == "advantage" or (has_value and "a" in self._words):
            guess = "q_values"
        elif head.role == "actor" and has_value:
            guess = "logits"
        else:
            guess = "logits" if not says_q and (says_logits or has_value) else "q_values"
        reason = "guessed from names; the greedy action is the same either way"
        return context.assume("output", guess, reason, choices=choices)

    def _atoms(self, count: int) -> DistributionalHead:
        context = self._context
        if name := self._find_tensor(_SUPPORT):
            support = self._weights[name].ravel().astype(float)
            low, high = float(support[0]), float(support[-1])
            if not np.allclose(support, np.linspace(low, high, count), atol=(high - low) / 1e3):
                raise UnknownNetworkError(f"its support, {name}, is not evenly spaced")
            return DistributionalHead(count, (low, high))
        # Categorical heads usually have 51 or 101 atoms, and quantile heads a round number.
        kinds = ("categorical", "quantiles") if count % 10 == 1 else ("quantiles", "categorical")
        reason = f"each action has {count} outputs"
        if choose_from(context, "distribution", None, kinds, reason) == "quantiles":
            return DistributionalHead(count)
        reason = "the support was not saved; it changes Q values, but not actions"
        low, high = context.assume("v_min", -10.0, reason), context.assume("v_max", 10.0, reason)
        return DistributionalHead(count, (low, high))

    def _continuous(self, parts: Parts, space: Box) -> ImportedPolicy:
        context, wiring = self._context, self._wiring
        count, mean, critic = prod(space.shape), parts.actor, parts.critic
        if wiring.value and wiring.value.layers[-1].outputs > 1:
            raise UnknownNetworkError("its critic gives a distribution, but its actor does not")
        if wiring.spread and parts.spread and wiring.spread.layers[-1].role == "beta":
            beta = _BetaMean(mean, parts.spread, *self._action_range(space, "bounds"))
            context.note("Its Beta distribution is taken to be softplus + 1, and plays its mean.")
            network = ActorCritic(parts.body, beta, critic, actor_gives="action")
            return self._finish("Beta policy", network, space)
        log_std, is_fixed = self._log_std(parts, count)
        if self._width > count:
            mean = nn.Sequential(mean, layers.Lambda(lambda x: x[:, :count]))
        squash = "tanh" if self._final == "tanh" else None
        if self._final not in (None, "identity", "tanh"):
            mean = nn.Sequential(mean, layers.activation_named(str(self._final))())
        candidates = ("none", "tanh", "sigmoid") if is_fixed else ("tanh", "none", "sigmoid")
        reason = "weights do not record whether tanh follows the last layer"
        squash = choose_from(context, "squash", squash, candidates, reason)
        if squash == "sigmoid":  # Stretched to the same range, it is tanh of half.
            mean = nn.Sequential(mean, layers.Affine(0.5))
        has_tanh = squash != "none"
        low, high = self._action_range(space, "bounds" if has_tanh else "1")
        if squash == "tanh" and log_std and self._squashes_samples(is_fixed):
            space = Box.between(low.reshape(space.shape), high.reshape(space.shape), space.dtype)
            network = ActorCritic(parts.body, mean, critic, log_std=log_std)
            return self._finish("squashed Gaussian policy", network, space, Gaussian(squashed=True))
        stretch = layers.Squash(low, high) if has_tanh else layers.stretch(low, high)
        actor = nn.Sequential(mean, stretch)
        network = ActorCritic(parts.body, actor, critic, log_std=log_std, actor_gives="action")
        return self._finish(f"{'Gaussian' if log_std else 'deterministic'} policy", network, space)

    def _log_std(self, parts: Parts, count: int) -> tuple[nn.Module | None, bool]:
        """The module that gives the log standard deviation, if any, and whether it is constant."""
        spread, saved, recorded = self._wiring.spread, None, None
        if spread and parts.spread:
            name, module = spread.layers[-1].name.lower(), parts.spread
            form = "log" if "log" in name else "softplus"
            if self._hints.activations.get(spread.layers[-1].name) == "softplus":
                recorded = "softplus" + "_variance" * ("var" in name)
        elif self._width > count:
            name, form = "", "log"
            module = nn.Sequential(parts.actor, layers.Lambda(lambda x: x[:, count:]))
        elif saved := self._saved_std():
            name, row = saved.lower(), self._weights[saved].ravel()
            module = layers.Constant(np.broadcast_to(row, count))
            form = "unclipped_log" if "log" in name or row.min() <= 0 else "plain"
            if re.search("log_?(std|sigma)", name):
                recorded = form
        else:
            return None, False
        if "var" in name:
            form = {"plain": "variance", "softplus": "softplus_variance"}.get(form, "log_variance")
        if recorded:
            form = self._context.setting("std", recorded, choices=list(STD_FORMS))
        else:
            reason = "guessed from names; it changes only sampled actions"
            form = self._context.assume("std", form, reason, choices=list(STD_FORMS))
        return nn.Sequential(module, layers.Lambda(STD_FORMS[form])), saved is not None

    def _squashes_samples(self, is_fixed: bool) -> bool:
        if self._final == "tanh":
            return self._context.setting("squashed", False)
        is_like_sac = not is_fixed and not (self._wiring.value and self._wiring.value.fork)
        reason = "whether tanh follows the sampling, as in SAC; it changes only sampled actions"
        return self._context.assume("squashed", is_like_sac, reason)

    def _action_range(self, space: Box, usual: str) -> tuple[Array, Array]:
        """The actions that outputs of -1 and 1 stand for."""
        context, weights = self._context, self._weights
        if saved := self._find_tensor(_SCALE):
            middle = weights[name].ravel() if (name := self._find_tensor("action_bias")) else 0
            half = weights[saved].ravel() * np.ones(prod(space.shape))
            if "action_scale" not in context.overrides:
                return middle - half, middle + half
        if self._hints.action_scale:
            text = context.setting("action_scale", self._hints.action_scale)
        elif is_unit(space) or (usual == "1" and not is_bounded(space)):
            text = context.setting("action_scale", "1")
        else:
            candidates = [usual, "bounds", "1"] if is_bounded(space) else ["1"]
            text = context.choose("action_scale", candidates, "weights do not record it")
        return action_range(text, space)

    def _finish(
        self,
        algorithm: str,
        network: nn.Module,
        space: ActionSpace,
        choice: EpsilonGreedy | Gaussian | None = None,
    ) -> ImportedPolicy:
        return build_policy(
            algorithm,
            network,
            self._observations,
            mode="greedy",
            choice=choice,
            action_space=space,
        )


class _BetaMean(nn.Module):
    """The mean of a Beta distribution, stretched from `low` to `high`."""

    def __init__(self, alpha: nn.Module, beta: nn.Module, low: Array, high: Array) -> None:
        super().__init__()
        self.alpha, self.beta, self.stretch = alpha, beta, layers.stretch(low, high)

    def forward(self, x: Tensor) -> Tensor:
        alpha, beta = softplus(self.alpha(x)) + 1, softplus(self.beta(x)) + 1
        action: Tensor = self.stretch((alpha - beta) / (alpha + beta))
        return action
