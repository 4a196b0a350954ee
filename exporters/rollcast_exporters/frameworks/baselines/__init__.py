"""OpenAI baselines. Each algorithm family has its own names, and the oldest files have none."""

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.baselines import actor_critic, deepq, legacy_list, ppo1
from rollcast_exporters.importer import ImportedPolicy, Importer

_KINDS = (
    (deepq.detect, deepq.read),
    (actor_critic.detect, actor_critic.read),
    (ppo1.detect, ppo1.read),
    (legacy_list.detect, legacy_list.read),
)


def _detect(checkpoint: Checkpoint) -> bool:
    return any(detect(checkpoint) for detect, _ in _KINDS)


def _read(context: ExportContext) -> ImportedPolicy:
    return next(read for detect, read in _KINDS if detect(context.checkpoint))(context)


IMPORTER = Importer("baselines", _detect, _read)
