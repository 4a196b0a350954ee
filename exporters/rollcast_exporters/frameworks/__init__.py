"""One module a framework, each turning an opened checkpoint into a `Source`."""

from rollcast.errors import InvalidInputError, did_you_mean
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.frameworks import (
    baselines,
    cleanrl,
    deeprl,
    ikostrikov,
    onnx_model,
    preferences,
    sb2,
    sb3,
    tensorpack,
)
from rollcast_exporters.frameworks.grid_worlds import babyai, rl_starter
from rollcast_exporters.source import Framework

_IN_ORDER_OF_ASKING = (
    sb3.FRAMEWORK,
    ikostrikov.FRAMEWORK,
    sb2.FRAMEWORK,
    baselines.FRAMEWORK,
    tensorpack.FRAMEWORK,
    preferences.FRAMEWORK,
    babyai.BABYAI,
    babyai.SOCIALAI,
    rl_starter.FRAMEWORK,
    deeprl.FRAMEWORK,
    cleanrl.FRAMEWORK,
    onnx_model.UNITY,
    onnx_model.GODOT,
    onnx_model.FRAMEWORK,
)
FRAMEWORKS = {framework.name: framework for framework in _IN_ORDER_OF_ASKING}


def detect(checkpoint: Checkpoint, name: str | None = None) -> Framework:
    supported = f"Supported: {', '.join(FRAMEWORKS)}."
    if name is not None and name not in FRAMEWORKS:
        raise InvalidInputError(
            f"There is no framework {name!r}.{did_you_mean(name, FRAMEWORKS)} {supported}"
        )
    for framework in [FRAMEWORKS[name]] if name else FRAMEWORKS.values():
        if framework.recognises(checkpoint):
            return framework
    raise InvalidInputError(
        f"{checkpoint} is a {checkpoint.container}, and not a checkpoint of "
        f"{name or 'a supported framework'}. {supported} "
        "For any other, write its network in torch and give --module."
    )
