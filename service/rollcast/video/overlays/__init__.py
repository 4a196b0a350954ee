"""The panels beside the game. A new one is a subclass of `base.Overlay` and a line in `OVERLAYS`.

The classes load on first use, because `--help` needs their names and must stay quick.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from rollcast.video.overlays.base import Overlay

OVERLAYS = {
    "score": "rollcast.video.overlays.text:ScoreOverlay",
    "actions": "rollcast.video.overlays.actions:ActionsOverlay",
    "value": "rollcast.video.overlays.graphs:ValueOverlay",
    "reward": "rollcast.video.overlays.graphs:RewardOverlay",
    "predicted_reward": "rollcast.video.overlays.graphs:PredictedRewardOverlay",
    "observation": "rollcast.video.overlays.observation:ObservationOverlay",
    "mission": "rollcast.video.overlays.text:MissionOverlay",
    "saliency": "rollcast.video.overlays.saliency:SaliencyOverlay",
    "events": "rollcast.video.overlays.events:EventsOverlay",
}


@cache
def overlay_class(name: str) -> "type[Overlay]":
    """Load the class of the overlay called `name`."""
    return cast("type[Overlay]", resolve_name(OVERLAYS[name]))
