"""From a state dict of no known framework to a policy."""

from collections.abc import Sequence
from math import prod

from torch import nn

from rollcast.errors import InvalidInputError
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import Box, Discrete, leaves
from rollcast_client.types import OBSERVATION
from rollcast_exporters.actions import positive_number
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.generic.blocks import Blocks
from rollcast_exporters.frameworks.generic.heads import Heads, Parts
from rollcast_exporters.frameworks.generic.hints import NetworkHints
from rollcast_exporters.frameworks.generic.normalizer import find_normalizer
from rollcast_exporters.frameworks.generic.refusal import critic_error, unknown_network_error
from rollcast_exporters.frameworks.generic.saved_layers import (
    POLICY_ROLES,
    SavedLayer,
    UnknownNetworkError,
    common_scope,
    find_layers,
    first_layers,
    layer_names,
    role_of,
    tensors_of,
    without_noise,
)
from rollcast_exporters.frameworks.generic.wiring import Wiring, choose_wiring
from rollcast_exporters.importer import ImportedPolicy
from rollcast_exporters.nn.layers import Lambda
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.env import EnvInfo, guess_env_id, resolve_env
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup, VectorInput


def read_network(
    context: ExportContext, weights: Weights, hints: NetworkHints | None = None
) -> ImportedPolicy:
    """The policy in `weights`, which have torch's names and layouts and are in saved order.

    They may hold a critic and a normaliser, but no optimiser or target network. Tensors that have
    no place in the network are left unread.
    """
    plain = without_noise(weights)
    if len(plain) < len(weights):
        context.note("Its noisy layers use their mean weights, as in evaluation.")
    try:
        return _read(context, plain, hints or NetworkHints())
    except UnknownNetworkError as error:
        raise unknown_network_error(context, weights, str(error)) from None


def plain_env(context: ExportContext) -> EnvInfo:
    """The environment without any preprocessing, to compare a network's sizes with."""
    return resolve_env(context, Recipe(id=guess_env_id(context)))


def observation_width(env: EnvInfo) -> int | None:
    """How many numbers an observation is for a network that takes a vector."""
    space = env.observation_space
    if space is None or isinstance(space, Discrete):
        return space.n if space else None
    return sum(prod(leaf.spec.shape) for leaf in leaves(space).values())


def _read(context: ExportContext, weights: Weights, hints: NetworkHints) -> ImportedPolicy:
    saved = find_layers(weights)
    _check_not_critic(context, [layer for layer in saved if layer.is_matrix])
    wiring = choose_wiring(context, saved)
    first, normalization = wiring.path[0], hints.normalization
    if normalization is None:
        own = set(tensors_of(weights, saved))
        normalization, weights = find_normalizer(context, weights, own, first.inputs)
    frames = ImageInput(first.inputs, "first", "repeat", actions=wiring.path[-1].outputs)
    network_input = frames if first.kind == "conv" else VectorInput(first.inputs)
    setup = TrainingSetup(network_input, normalization=normalization)
    observations = infer_preprocessing(context, setup)
    spec = observations.input_specs()[OBSERVATION]
    blocks = Blocks(context, weights, hints, saved, wiring, spec.shape)
    path = blocks.path()
    spread = blocks.branch(wiring.spread) if wiring.spread else None
    if wiring.spread and spread is None:
        raise UnknownNetworkError(f"the norms of {layer_names(wiring.spread.layers)} have no place")
    critic, wiring = _critic(context, weights, saved, wiring, blocks)

    shared = min((each.fork for each in (wiring.value, wiring.spread) if each), default=0)
    if wiring.value and critic is not None:
        critic = nn.Sequential(*path[shared : wiring.value.fork], critic, *hints.value_units)
    if wiring.spread and spread is not None:
        spread = nn.Sequential(*path[shared : wiring.spread.fork], spread)
    body = nn.Sequential(*path[:shared])
    if first.kind == "conv" or spec.dtype == "uint8":
        body.insert(0, pixel_scaling(context))
    parts = Parts(body, nn.Sequential(*path[shared:]), critic, spread)
    return Heads(context, weights, hints, wiring, observations).policy(parts)


def _check_not_critic(context: ExportContext, matrices: Sequence[SavedLayer]) -> None:
    """Refuse a network whose one output is no action, by the file's name or by its sizes."""
    if not matrices:
        raise UnknownNetworkError("it has no linear layer")
    ends = [each for each in matrices if not any(each.feeds(other) for other in matrices)]
    # A critic often joins the action to a hidden layer's output, so that the sizes do not meet.
    first, *others = first_layers(matrices)
    joins = [each for each in others if each.inputs != first.inputs]
    wide = [each for each in ends if each.outputs > 1]
    is_joined = all(any(join.inputs > each.outputs for join in joins) for each in wide)
    # A critic's layer for the action is also named after it, but widens.
    heads = [each for each in ends if each.outputs < each.inputs or not joins]
    has_actor = any(each.role in POLICY_ROLES for each in heads)
    if has_actor or not is_joined or ends == wide or "layers" in context.overrides:
        return
    width, env = first.inputs, plain_env(context)
    says_critic = {"critic", "q"} & {
        role_of(context.checkpoint.path.stem.replace(".", "_")),
        role_of(common_scope([layer.name for layer in matrices])),
    }
    space, size = env.action_space, observation_width(env)
    is_one_action = space is None or (isinstance(space, Box) and prod(space.shape) == 1)
    is_one_action = is_one_action or space == Discrete(n=2)
    if says_critic or not is_one_action or width - 1 == size or (wide and size):
        raise critic_error(context, width)


def _critic(
    context: ExportContext,
    weights: Weights,
    saved: Sequence[SavedLayer],
    wiring: Wiring,
    blocks: Blocks,
) -> tuple[nn.Module | None, Wiring]:
    """The critic, if all of it can be read, and the wiring that is kept. The rest is ignored."""
    scope = common_scope([layer.name for layer in saved if layer.is_matrix])
    roles = {name: role_of(name.removeprefix(scope).rpartition(".")[0]) for name in weights}
    in_path = set(tensors_of(weights, wiring.path))
    of_critics = {
        name for name, role in roles.items() if role in ("critic", "q") and name not in in_path
    }
    critic = blocks.branch(wiring.value) if wiring.value else None
    if weights.renamed(lambda name: name if roles[name] == "critic" else None).unread:
        critic = None
    if wiring.value and critic is None:
        wiring = Wiring(wiring.path, None, wiring.spread, wiring.left_out + wiring.value.layers)
    weights.without([*of_critics, *tensors_of(weights, wiring.left_out)])
    context.note(f"Layers: {wiring}.")
    if wiring.left_out:
        context.note(
            f"Left out, because the greedy action does not seem to depend on them: "
            f"{layer_names(wiring.left_out)}."
        )
    return critic, wiring


def pixel_scaling(context: ExportContext) -> nn.Module:
    """The layer that divides pixels by the setting `pixel_scale`."""
    reason = "the file does not record what pixels are divided by"
    divisor = positive_number(context.choose("pixel_scale", ("255", "1"), reason))
    if divisor is None or divisor < 1:
        raise InvalidInputError("--set pixel_scale takes what pixels are divided by, such as 255.")
    return Lambda(lambda x: x / divisor)
