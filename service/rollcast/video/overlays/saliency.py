"""The overlay that shows what each decision depended on."""

import cv2
import numpy as np

from rollcast.envs.backends.base import RESET_AGENT
from rollcast.policy.manifest import Manifest
from rollcast.policy.saliency import Feature, Occlusion, Saliency, image_key
from rollcast.rollout.episode import Columns
from rollcast.rollout.sources import stack_observations
from rollcast.video.bars import Row, draw_rows, row_capacity
from rollcast.video.canvas import Canvas, format_number
from rollcast.video.observations import as_rgb, newest_frame
from rollcast.video.overlays.base import (
    PADDING,
    EpisodeContext,
    Overlay,
    Placement,
    Step,
    draw_heading,
    draw_placeholder,
)
from rollcast_client.types import Array

_MIN_MAP_SIDE = 128
_BLUR_SHARE = 1 / 60
_DIMMING, _MAX_OPACITY = 0.75, 0.85
_BARS_SHARE = 0.3


class SaliencyOverlay(Overlay):
    """A heat map for an image, and a bar for each other feature.

    It runs the policy on a state of its own, so it cannot change an action.
    """

    needs = ("policy",)
    min_height = 148

    def __init__(self, context: EpisodeContext) -> None:
        super().__init__(context)
        self._occlusion = context.policy and Occlusion(context.policy)

    @classmethod
    def placement(cls, manifests: list[Manifest]) -> Placement:
        return "game" if any(map(image_key, manifests)) else "column"

    def observe(self, step: Step) -> None:
        if step.is_last or not (policy := self.context.policy):
            return
        if step.number == 0 or step.info.get(RESET_AGENT):
            self._state = policy.state_layout.start(np.zeros(1, np.uint64), None)
        observations = stack_observations([step.observation], policy.pipeline.observations)
        mask = step.mask[None] if step.mask is not None and policy.manifest.takes_mask else None
        batch = policy.prepare(observations, mode="greedy", mask=mask, with_value=False)
        self._inputs = policy.advance(batch, self._state).graph_inputs
        # Copies, because an environment may write its next observation over this one.
        self._inputs = {name: each.copy() for name, each in self._inputs.items()}
        self._observations, self._frame = observations, step.frame

    def draw(self, canvas: Canvas, history: Columns) -> None:
        if not (occlusion := self._occlusion):
            body = draw_heading(canvas.inset(2, 2), "Saliency")
            draw_placeholder(body, "There is no network.")
            return
        saliency = occlusion(self._inputs)
        if saliency.image is not None and occlusion.image_key:
            share = _BARS_SHARE if occlusion.features else 0
            top = canvas.region(0, 0, canvas.width, canvas.height * (1 - share))
            top.image(heat_map(self._picture(occlusion.image_key, saliency.image), saliency.image))
            canvas = canvas.region(0, top.height, canvas.width, canvas.height - top.height)
            canvas = canvas.inset(PADDING, PADDING / 2)
        if occlusion.features:
            self._draw_bars(canvas, occlusion.features, saliency)

    def _picture(self, key: str, scores: Array) -> Array:
        """The game's frame if the observation is that frame, or else the observation."""
        if self._frame is not None and self._frame.shape[:2] == scores.shape:
            return self._frame
        return as_rgb(newest_frame(self._observations[key][0], 1))

    def _draw_bars(self, canvas: Canvas, features: list[Feature], saliency: Saliency) -> None:
        scores = saliency.features.tolist()
        peak = max(*scores, 0 if saliency.image is None else saliency.image.max()) or 1
        rows = [
            Row(self._label(feature), format_number(score), (0, score / peak), "amber_bar")
            for feature, score in zip(features, scores, strict=True)
        ]
        body = draw_heading(canvas, "Saliency")
        if (room := 2 * row_capacity(body)) < len(rows):
            draw_heading(canvas, "", f"the top {room} of {len(rows)}")
        draw_rows(body, rows, max_columns=2)

    def _label(self, feature: Feature) -> str:
        key, elements = feature
        if elements is None:
            return key
        first = self.context.names.feature(key, elements[0])
        return first if len(elements) == 1 else f"{first} to {elements[-1]}"


def heat_map(picture: Array, scores: Array) -> Array:
    """Lay the scores in colour over the picture in gray. The highest score is the brightest."""
    factor = -(-_MIN_MAP_SIDE // max(scores.shape))
    gray = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    gray, heat = (each.repeat(factor, 0).repeat(factor, 1) for each in (gray, scores))
    heat = cv2.GaussianBlur(heat.astype(np.float32), (0, 0), max(heat.shape) * _BLUR_SHARE)
    heat = heat / (heat.max() or 1)
    colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_AUTUMN)[..., ::-1]
    opacity = _MAX_OPACITY * heat[..., None]
    return np.asarray(_DIMMING * gray[..., None] * (1 - opacity) + colours * opacity, np.uint8)
