"""One importer per framework, each turning an opened checkpoint into an `ImportedPolicy`."""

from importlib.metadata import entry_points

from rollcast.errors import InvalidInputError, did_you_mean, format_error
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.frameworks import (
    a2c_ppo_acktr,
    baselines,
    brax,
    cleanrl,
    deeprl,
    flax,
    generic,
    generic_onnx,
    human_preferences,
    keras,
    stable_baselines,
    tensorpack,
    torchscript,
    unity,
)
from rollcast_exporters.frameworks.grid_worlds import babyai, rl_starter
from rollcast_exporters.frameworks.trainers import (
    rl_games,
    rllib,
    rsl_rl,
    sample_factory,
    skrl,
    spinning_up,
    tianshou,
)
from rollcast_exporters.importer import Importer

_BUILT_IN = (
    torchscript.IMPORTER,
    keras.IMPORTER,
    brax.IMPORTER,
    stable_baselines.SB3,
    sample_factory.IMPORTER,
    rllib.IMPORTER,
    spinning_up.IMPORTER,
    a2c_ppo_acktr.IMPORTER,
    stable_baselines.SB2,
    baselines.IMPORTER,
    tensorpack.IMPORTER,
    human_preferences.IMPORTER,
    babyai.BABYAI,
    babyai.SOCIALAI,
    rl_starter.IMPORTER,
    deeprl.IMPORTER,
    rsl_rl.IMPORTER,
    rl_games.IMPORTER,
    skrl.IMPORTER,
    tianshou.IMPORTER,
    cleanrl.IMPORTER,
    flax.IMPORTER,
    unity.IMPORTER,
    generic_onnx.GODOT,
    generic_onnx.IMPORTER,
    generic.IMPORTER,
)


def load_importers() -> dict[str, Importer]:
    """Every importer by name, in the order of asking: other packages' come first."""
    installed = []
    for entry in entry_points(group="rollcast.importers"):
        try:
            installed.append(entry.load())
        except Exception as error:
            raise InvalidInputError(
                f"Cannot load the importer {entry.value}: {format_error(error)}"
            ) from error
    return {importer.name: importer for importer in (*installed, *_BUILT_IN)}


def detect(checkpoint: Checkpoint, name: str | None = None) -> Importer:
    """The importer that recognises a checkpoint. With a `name`, only that one is asked."""
    importers = load_importers()
    supported = f"Supported: {', '.join(sorted(importers))}."
    if name is not None and name not in importers:
        raise InvalidInputError(
            f"There is no framework {name!r}.{did_you_mean(name, importers)} {supported}"
        )
    for importer in [importers[name]] if name else importers.values():
        if importer.detect(checkpoint) or (name and importer.accepts(checkpoint)):
            return importer
    raise InvalidInputError(
        f"{checkpoint} is a {checkpoint.container}, and not a checkpoint of "
        f"{name or 'a supported framework'}. {supported} "
        "For any other, write its network in torch and give --module."
    )
