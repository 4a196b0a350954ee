"""The panels beside the game. A new one is a module here, and a name in `OverlayName`."""

from rollcast.video.options import OverlayName
from rollcast.video.overlays import actions, graphs, mission, observation, score
from rollcast.video.overlays.panel import Overlay

OVERLAYS: dict[OverlayName, Overlay] = {
    "score": Overlay(score.draw, least_height=58, grows=False),
    "actions": Overlay(actions.draw, least_height=148),
    "value": Overlay(graphs.draw_value, least_height=84),
    "reward": Overlay(graphs.draw_reward, least_height=84),
    "predicted_reward": Overlay(graphs.draw_predicted_reward, least_height=84),
    "observation": Overlay(observation.draw, least_height=120),
    "mission": Overlay(mission.draw, least_height=84, grows=False),
}
