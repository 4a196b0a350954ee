"""One module a framework, each turning an opened checkpoint into a `Source`."""

from rollcast.errors import InvalidInputError, did_you_mean
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.frameworks import (
    a2c_ppo_acktr,
    baselines,
    cleanrl,
    deeprl,
    generic_onnx,
    human_preferences,
    stable_baselines,
    tensorpack,
    unity,
)
from rollcast_exporters.frameworks.grid_worlds import babyai, rl_starter
from rollcast_exporters.importer import Importer

_IN_ORDER_OF_ASKING = (
    stable_baselines.SB3,
    a2c_ppo_acktr.IMPORTER,
    stable_baselines.SB2,
    baselines.IMPORTER,
    tensorpack.IMPORTER,
    human_preferences.IMPORTER,
    babyai.BABYAI,
    babyai.SOCIALAI,
    rl_starter.IMPORTER,
    deeprl.IMPORTER,
    cleanrl.IMPORTER,
    unity.IMPORTER,
    generic_onnx.GODOT,
    generic_onnx.IMPORTER,
)
IMPORTERS = {framework.name: framework for framework in _IN_ORDER_OF_ASKING}


def detect(checkpoint: Checkpoint, name: str | None = None) -> Importer:
    supported = f"Supported: {', '.join(IMPORTERS)}."
    if name is not None and name not in IMPORTERS:
        raise InvalidInputError(
            f"There is no framework {name!r}.{did_you_mean(name, IMPORTERS)} {supported}"
        )
    for framework in [IMPORTERS[name]] if name else IMPORTERS.values():
        if framework.detect(checkpoint):
            return framework
    raise InvalidInputError(
        f"{checkpoint} is a {checkpoint.container}, and not a checkpoint of "
        f"{name or 'a supported framework'}. {supported} "
        "For any other, write its network in torch and give --module."
    )
