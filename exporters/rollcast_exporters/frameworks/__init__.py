"""One module a framework, each turning an opened checkpoint into a `Source`."""

from rollcast.errors import InvalidInputError, suggestion
from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.frameworks import ikostrikov, sb3
from rollcast_exporters.source import Framework

FRAMEWORKS = {framework.name: framework for framework in (sb3.FRAMEWORK, ikostrikov.FRAMEWORK)}


def detect(checkpoint: Checkpoint, name: str | None = None) -> Framework:
    supported = f"Supported: {', '.join(FRAMEWORKS)}."
    if name is not None and name not in FRAMEWORKS:
        raise InvalidInputError(
            f"There is no framework {name!r}.{suggestion(name, FRAMEWORKS)} {supported}"
        )
    for framework in [FRAMEWORKS[name]] if name else FRAMEWORKS.values():
        if framework.recognises(checkpoint):
            return framework
    raise InvalidInputError(
        f"{checkpoint} is a {checkpoint.container}, and not a checkpoint of "
        f"{name or 'a supported framework'}. {supported}"
    )
