"""Flax's parameters, given torch's names and layouts for the generic importer."""

import re

from rollcast.errors import InvalidInputError
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.names import natural_order
from rollcast_exporters.frameworks.generic import NetworkHints, read_network
from rollcast_exporters.importer import ImportedPolicy, Importer
from rollcast_exporters.nn.layers import outputs_first
from rollcast_exporters.nn.weights import Weights

# A flattened tree has commas or slashes between its keys.
_KERNEL = re.compile(r"((.*\.)?params[.,/].*|(.*\.)?(Dense|Conv)_\d+)[.,/]kernel")
_TRAINING_STATE = r"(.*\.)?(opt_state\.|target_params\.|step$|key$|rng$)"
_COLLECTIONS = ("params", "batch_stats")
_LAYER_NORM_EPSILON = 1e-6


def _detect(checkpoint: Checkpoint) -> bool:
    is_tensorflow = "TensorFlow" in checkpoint.container
    return not is_tensorflow and any(map(_KERNEL.fullmatch, checkpoint.tensors))


def _read(context: ExportContext) -> ImportedPolicy:
    context.weights.ignore(_TRAINING_STATE)
    weights = context.weights.renamed(_torch_name)
    if context.checkpoint.path.suffix == ".cleanrl_model":
        weights = _cleanrl_parts(weights)
    for name in weights:
        if re.search(r"Dense_\d+\.weight", name) and len(shape := weights.shape(name)) > 2:
            raise InvalidInputError(
                f"{context.checkpoint} holds several agents along a leading axis, as vmap and pmap "
                f"leave them: {name} has the shape {list(shape)}. Save one of them."
            )
    converted = {
        name: outputs_first(weights[name]) if name.endswith(".weight") else weights[name]
        for name in sorted(weights, key=natural_order)
    }
    layer_norms = (name.rpartition(".")[0] for name in converted if "LayerNorm" in name)
    hints = NetworkHints(
        channels_last=True, epsilons=dict.fromkeys(layer_norms, _LAYER_NORM_EPSILON)
    )
    return read_network(context, context.track(converted), hints)


def _torch_name(name: str) -> str | None:
    if re.match(_TRAINING_STATE, name):
        return None
    *path, last = parts = re.split("[.,/]", name)
    renames = {"kernel": "weight", "scale": "weight"}
    if "batch_stats" in parts:
        renames = {"mean": "running_mean", "var": "running_var"}
    path = [part for part in path if part not in _COLLECTIONS]
    return ".".join([*path, renames.get(last, last) if path else last])


def _cleanrl_parts(weights: Weights) -> Weights:
    """Names the networks in the list that PPO saves after its arguments, or DDPG's or TD3's."""
    if weights.scope("1.0."):
        return weights.renamed(lambda name: re.sub(r"^1\.([012])", _ppo_part, name))
    if actor := weights.scope("0."):
        weights.ignore(r"[12]\.")  # These critics also take an action.
        return actor
    return weights


def _ppo_part(number: re.Match[str]) -> str:
    return ("network", "actor", "critic")[int(number[1])]


IMPORTER = Importer("flax", _detect, _read)
