"""learning-from-human-preferences: its policy, and its reward predictor as a reward model."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import Deterministic
from rollcast.policy.pipeline import InputPipeline
from rollcast.policy.session import NEXT_STATE
from rollcast.policy.spaces import Box
from rollcast.policy.transforms import ZeroIndices
from rollcast_client.types import OBSERVATION
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.importer import ImportedPolicy, Importer, build_policy
from rollcast_exporters.nn import layers
from rollcast_exporters.nn import tf_layers as tf
from rollcast_exporters.nn.layers import Tensors
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.preprocessing.infer import infer_preprocessing
from rollcast_exporters.preprocessing.spec import ImageInput, ObservationSetup, TrainingSetup

_SUBFOLDER = "policy_checkpoints"
_REWARD_STD = 0.05
_ENDURO_DASHBOARD = tuple(range(160, 210))
_ENDURO_FRAMES = 3000


class RewardEnsemble(nn.Module):
    """The mean of several reward predictors, each standardised by its own running statistics.

    The state is the count, the members' means, and their sums of squared deviations.
    """

    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.state_size = 1 + 2 * len(members)

    def forward(self, inputs: Tensors, state: Tensor) -> Tensors:
        raw = torch.cat([member(inputs[OBSERVATION]) for member in self.members], 1)
        count, mean, squares = state.split([1, len(self.members), len(self.members)], 1)
        count, delta = count + 1, raw - mean
        mean = mean + delta / count
        squares = squares + delta * (raw - mean)
        deviation = (squares / (count - 1).clamp(min=1)).sqrt()
        reward = ((raw - mean) / deviation.clamp(min=1e-12) * _REWARD_STD).mean(1)
        return {
            "action": reward[:, None],
            "reward_raw": raw,
            NEXT_STATE: torch.cat([count, mean, squares], 1),
        }


def _detect(checkpoint: Checkpoint) -> bool:
    weights = checkpoint.state_dict
    return "pred_0/d1/kernel" in weights or {"model/pi/w", "model/v/w"} <= weights.keys()


def _read(context: ExportContext) -> ImportedPolicy:
    weights = context.state_dict
    if not {"model/c1/w", "pred_0/c1/kernel"} & weights.keys():
        raise InvalidInputError(
            "Its MovingDot networks are not supported: only the Atari ones are."
        )
    if "model/c1/w" in weights:
        return _policy(weights.scope("model/"), context)
    scopes = sorted({m[0] for name in weights if (m := re.match(r"pred_\d+/(?=c1/)", name))})
    network = RewardEnsemble([_predictor(weights.scope(scope)) for scope in scopes])
    return ImportedPolicy(
        kind="reward_model",
        algorithm="reward predictor",
        network=network,
        observations=_preprocessing(context),
        action_space=Box(shape=()),
        choice=Deterministic(),
        default_mode="greedy",
        # Dividing by a running deviation magnifies rounding without limit.
        unchecked=("action",),
    )


def _policy(weights: Weights, context: ExportContext) -> ImportedPolicy:
    body = tf.nature_cnn(weights, "c", "fc1")
    network = ActorCritic(body, *(tf.read_dense(weights, head) for head in ("pi", "v")))
    return build_policy("a2c", network, _preprocessing(context), mode="sample")


def _predictor(weights: Weights) -> nn.Module:
    stages: list[nn.Module] = []
    for name, stride in (("c1", 3), ("c2", 2), ("c3", 1), ("c4", 1)):
        stages.append(tf.conv(*tf.weight_and_bias(weights, name), stride=stride))
        if norm := weights.scope(f"{name}_batchnorm/"):
            leaves = (norm[leaf] for leaf in ("gamma", "beta", "moving_mean", "moving_variance"))
            stages.append(layers.batch_norm(*leaves, epsilon=1e-3))
        stages.append(nn.LeakyReLU(0.01))
    hidden, output = (tf.read_dense(weights, name) for name in ("d1", "d2"))
    return nn.Sequential(tf.convolutional(stages), hidden, nn.LeakyReLU(0.01), output)


def _preprocessing(context: ExportContext) -> ObservationSetup:
    image = ImageInput(4, "last", atari_preset="baselines-2017")
    usual = infer_preprocessing(context, TrainingSetup(image))
    recipe = usual.env.recipe
    if "Enduro" not in (recipe.id or "") or not recipe.atari:
        return usual
    context.note("As in training, Enduro's dashboard is hidden and a game ends after 3,000 frames.")
    atari = recipe.atari.model_copy(update={"max_frames": _ENDURO_FRAMES})
    env = replace(usual.env, recipe=recipe.model_copy(update={"atari": atari}))
    steps = (ZeroIndices(indices=_ENDURO_DASHBOARD), *usual.pipeline[0].steps)
    return replace(usual, env=env, pipeline=(InputPipeline(steps=steps),))


def _claim_folder(folder: Path, checkpoints: list[Path]) -> Path | None:
    return folder / _SUBFOLDER if (folder / _SUBFOLDER).is_dir() else None


IMPORTER = Importer("human-preferences", _detect, _read, _claim_folder, subfolders=(_SUBFOLDER,))
