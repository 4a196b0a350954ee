"""The overlays that are only text."""

from collections.abc import Mapping

from rollcast.rollout.episode import Columns
from rollcast.video.canvas import Canvas, format_number
from rollcast.video.overlays.base import Overlay, Step, draw_heading, draw_placeholder

_MISSION_SIZES = (15, 13, 11, 9)
_LINE_SPACING = 1.2


class ScoreOverlay(Overlay):
    """The return so far, the seed, the step and the lives."""

    min_height, grows = 58, False
    _score = 0.0
    _lives: int | None = None

    def observe(self, step: Step) -> None:
        super().observe(step)
        self._score += step.reward
        lives = step.info.get("lives") or 0
        # Games without lives, such as Pong, report 0 throughout.
        has_lives = self._lives if step.is_last else lives
        self._lives = lives if has_lives else None

    def draw(self, canvas: Canvas, history: Columns) -> None:
        canvas.text(0, 8, "Score", "muted")
        canvas.text(0, 31, format_number(self._score).removesuffix(".00"), size=24)
        lines = [f"seed {self.context.seed}", f"step {self.step.number:,}"]
        if self._lives is not None:
            lines.append(f"lives {self._lives}")
        for row, line in enumerate(lines):
            canvas.text(canvas.width, 8 + 15 * row, line, "muted", align="right")


class MissionOverlay(Overlay):
    """The instruction that the agent was given."""

    grows = False

    def observe(self, step: Step) -> None:
        if not step.is_last:
            self._mission = getattr(self.context.env.unwrapped, "mission", None)
            if isinstance(step.observation, Mapping):
                self._mission = step.observation.get("mission", self._mission)

    def draw(self, canvas: Canvas, history: Columns) -> None:
        body = draw_heading(canvas, "Mission")
        if not (isinstance(self._mission, str) and self._mission):
            draw_placeholder(body, "The environment gives none.")
            return
        for size in _MISSION_SIZES:
            lines = _wrap(body, self._mission, size)
            if len(lines) * size * _LINE_SPACING <= body.height:
                break
        for row, line in enumerate(lines):
            body.text(0, (row + 0.5) * size * _LINE_SPACING, line, size=size)


def _wrap(canvas: Canvas, text: str, size: int) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and canvas.text_width(f"{lines[-1]} {word}", size) <= canvas.width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines
