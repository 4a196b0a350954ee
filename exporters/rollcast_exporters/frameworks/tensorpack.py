"""tensorpack's Atari examples: DQN, Double and Dueling, and A3C."""

from torch import nn

from rollcast.policy.distributions import EpsilonGreedy
from rollcast.policy.transforms import Reshape
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.layers import Lambda
from rollcast_exporters.nn.networks import ActorCritic, QNetwork
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, TrainingSetup

_COLOUR_CHANNELS = 12
# The target network, the moving averages that it logs, and its training's settings.
_TRAINING_ONLY = r"target/|(.+/)?EMA(/|$)|(learning_rate|entropy_beta|explore_factor)$"


def _detect(checkpoint: Checkpoint) -> bool:
    weights = checkpoint.state_dict
    return "conv0/W" in weights and any(f"{head}/W" in weights for head in ("fct", "fctA", "fc-pi"))


def _read(context: ExportContext) -> ImportedPolicy:
    weights = context.state_dict
    weights.ignore(_TRAINING_ONLY)
    channels, is_a3c = weights["conv0/W"].shape[2], "fc-pi/W" in weights
    colour = channels == _COLOUR_CHANNELS
    body = nn.Sequential(
        _merge_colours(context, "frame" if is_a3c else "colour") if colour else nn.Identity(),
        _convolutions(weights),
        tf.read_dense(weights, "fc0"),
        _prelu(weights, "") or nn.LeakyReLU(0.01),
    )
    names = ("fc-pi", "fc-v") if is_a3c else ("fctA", "fctV") if "fctA/W" in weights else ("fct",)
    heads = [tf.read_dense(weights, name) for name in names if f"{name}/W" in weights]
    network = ActorCritic(body, *heads) if is_a3c else QNetwork(body, *heads)
    image = ImageInput(
        channels, "last", atari_preset="tensorpack-colour" if colour else "tensorpack"
    )
    steps = [Reshape(shape=(84, 84, 3, 1))] if colour else []  # They stack on an axis of their own.
    observations = infer_preprocessing(context, TrainingSetup(image, steps=steps))
    epsilon = context.assume("epsilon", 0.01, FRAMEWORK_DEFAULT)
    choice = EpsilonGreedy(epsilon=epsilon, over="logits" if is_a3c else "q_values")
    algorithm = "A3C" if is_a3c else "Dueling DQN" if "fctV/W" in weights else "DQN or Double DQN"
    return build_policy(algorithm, network, observations, mode="sample", choice=choice)


def _merge_colours(context: ExportContext, major: str) -> nn.Module:
    """The layer that merges the colour and frame axes into channels. A3C puts frames first."""
    chosen = context.assume("channels_by", major, FRAMEWORK_DEFAULT, choices=("frame", "colour"))
    order = Lambda(lambda x: x.permute(0, 1, 2, 4, 3)) if chosen == "frame" else nn.Identity()
    return nn.Sequential(order, nn.Flatten(3))


def _convolutions(weights: Weights) -> nn.Sequential:
    kernels = tf.indexed_layers(weights, "conv")
    pooled = len(kernels) == 4  # A3C, and DQN before June 2017.
    stages: list[nn.Module] = []
    for index, kernel in enumerate(kernels):
        stages.append(tf.conv(*kernel, stride=1 if pooled else (4, 2, 1)[index], same=True))
        stages.append(_prelu(weights, f"conv{index}/") or nn.ReLU())
        if pooled and index < 3:
            stages.append(nn.MaxPool2d(2))
    return tf.convolutional(stages)


def _prelu(weights: Weights, scope: str) -> nn.Module | None:
    slope = weights.get(f"{scope}alpha" if f"{scope}alpha" in weights else f"{scope}prelu/alpha")
    return None if slope is None else nn.LeakyReLU(slope.item())


IMPORTER = Importer("tensorpack", _detect, _read)
