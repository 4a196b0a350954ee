"""The overlay that shows what each decision depended on."""

from math import ceil

import cv2
import numpy as np

from rollcast.envs.backends.base import RESET_AGENT
from rollcast.envs.backends.minigrid import agent_view
from rollcast.policy.manifest import Manifest
from rollcast.policy.saliency import Feature, Occlusion, image_key
from rollcast.policy.state import steps_in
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
_DIMMING, _MAX_OPACITY = 0.75, 0.8
_BARS_SHARE = 0.3
_SMALL_SCORE = 0.1


class SaliencyOverlay(Overlay):
    """A heat map for an image, and a bar for each other feature.

    It runs the policy on a state of its own, so it cannot change an action.
    """

    needs = ("policy",)
    min_height = 148

    def __init__(self, context: EpisodeContext) -> None:
        super().__init__(context)
        self._occlusion, policy, outline = None, context.policy, context.outline
        if policy:
            seen = outline.observations if outline else ()
            samples = stack_observations(seen, policy.pipeline.observations) if seen else None
            self._occlusion = Occlusion(policy, samples)

    @classmethod
    def placement(cls, manifests: list[Manifest]) -> Placement:
        return "game" if any(map(image_key, manifests)) else "column"

    @classmethod
    def looks_ahead(cls, manifests: list[Manifest]) -> bool:
        return any(map(image_key, manifests))

    def observe(self, step: Step) -> None:
        super().observe(step)
        if step.is_last or not (policy := self.context.policy):
            return
        if step.number == 0 or step.info.get(RESET_AGENT):
            self._state = policy.state_layout.start(np.zeros(1, np.uint64), None)
        observations = stack_observations([step.observation], policy.pipeline.observations)
        mask = step.mask[None] if step.mask is not None and policy.manifest.takes_mask else None
        batch = policy.prepare(observations, mode="greedy", mask=mask, with_value=False)
        self._steps = int(steps_in(self._state)[0])
        self._inputs = policy.advance(batch, self._state).graph_inputs
        if self._occlusion and (key := self._occlusion.image_key):
            self._image, self._frame = observations[key][0], step.frame
            self._agent_view = agent_view(self.context.env, self._image.shape[:2])

    def draw(self, canvas: Canvas, history: Columns) -> None:
        if not (occlusion := self._occlusion):
            body = draw_heading(canvas.inset(2, 2), "Saliency")
            draw_placeholder(body, "There is no network.")
            return
        image, features = occlusion(self._inputs, self._steps)
        peak = max(features.max(initial=0), 0 if image is None else image.max()) or 1
        if image is not None:
            share = _BARS_SHARE if occlusion.features else 0
            top = canvas.region(0, 0, canvas.width, canvas.height * (1 - share))
            top.image(self._heat_map(image / peak))
            if self.step.is_last:  # No decision is made on the last frame.
                (label := top.region(0, 0, 110, 20)).fill("surface")
                label.caption("The step before", 12, "centre")
            canvas = canvas.region(0, top.height, canvas.width, canvas.height - top.height)
            canvas = canvas.inset(PADDING, PADDING / 2)
        if occlusion.features:
            self._draw_bars(canvas, occlusion.features, features.tolist(), peak)

    def _heat_map(self, scores: Array) -> Array:
        """On the game's frame if the observation is that frame, or else on the observation."""
        if self._agent_view is not None:
            return heat_map(self._agent_view, scores.T)
        if self._frame is not None and self._frame.shape[:2] == scores.shape:
            return heat_map(self._frame, scores)
        return heat_map(as_rgb(newest_frame(self._image, 1)), scores)

    def _draw_bars(
        self, canvas: Canvas, features: list[Feature], scores: list[float], peak: float
    ) -> None:
        number = "{:.2g}".format if peak < _SMALL_SCORE else format_number
        rows = [
            Row(self._label(feature), number(score), (0, score / peak), "amber_bar")
            for feature, score in zip(features, scores, strict=True)
        ]
        body = draw_heading(canvas, "Saliency")
        if row_capacity(body) < len(rows):
            rows = sorted((row for row in rows if row.bar[1]), key=lambda row: -row.bar[1])
            rows = rows[: row_capacity(body)]
            draw_heading(canvas, "", f"the top {len(rows)} of {len(features)}")
        draw_rows(body, rows)

    def _label(self, feature: Feature) -> str:
        key, elements = feature
        if elements is None:
            return key
        first = self.context.names.feature(key, elements[0])
        return first if len(elements) == 1 else f"{first} to {elements[-1]}"


def heat_map(picture: Array, scores: Array) -> Array:
    """Lay scores from 0 to 1 in colour over the picture in gray."""
    factor = ceil(_MIN_MAP_SIDE / max(picture.shape[:2]))
    gray = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).repeat(factor, 0).repeat(factor, 1)
    sharp = cv2.resize(scores.astype(np.float32), gray.shape[::-1], interpolation=cv2.INTER_NEAREST)
    blurred = cv2.GaussianBlur(sharp, (0, 0), max(gray.shape) * _BLUR_SHARE)
    heat = blurred * (scores.max() / (blurred.max() or 1))
    colours = cv2.applyColorMap((heat * 255).astype(np.uint8), cv2.COLORMAP_AUTUMN)[..., ::-1]
    opacity = _MAX_OPACITY * heat[..., None]
    return np.asarray(_DIMMING * gray[..., None] * (1 - opacity) + colours * opacity, np.uint8)
