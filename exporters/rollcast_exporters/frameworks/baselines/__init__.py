"""OpenAI baselines. Each algorithm family has its own names, and the oldest files have none."""

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.baselines import actor_critic, deepq, ppo1, unnamed
from rollcast_exporters.source import Framework, Source

_KINDS = (
    (deepq.recognises, deepq.read),
    (actor_critic.recognises, actor_critic.read),
    (ppo1.recognises, ppo1.read),
    (unnamed.recognises, unnamed.read),
)


def _recognises(checkpoint: Checkpoint) -> bool:
    return any(recognises(checkpoint) for recognises, _ in _KINDS)


def _read(context: Context) -> Source:
    return next(read for recognises, read in _KINDS if recognises(context.checkpoint))(context)


FRAMEWORK = Framework("baselines", _recognises, _read)
