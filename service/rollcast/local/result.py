"""The result that a caller in Python gets, which prints itself and shows itself in a notebook."""

import html
import io
import mimetypes
from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import Field

from rollcast.errors import MissingPackageError
from rollcast.local.curves import Curves, learning_curves
from rollcast.local.inputs import Inputs
from rollcast.local.plots import draw
from rollcast.policy.recipe import Recipe
from rollcast.rendering.analysis import analyse
from rollcast.rendering.result import Comparison, EpisodeResult, Result
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.tables import Table, as_text, estimate_text, report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAR_WIDTH = 40
_MAX_EMBEDDED_BYTES = 20 << 20


class LocalResult(Result):
    """A job's result. `to_dict` gives it as a server does, and `print` as the command does."""

    curves: Curves = Field(default_factory=dict, exclude=True)
    """Learning curves by label, if checkpoints of training runs were played."""
    judged: list[Comparison] = Field(default_factory=list, exclude=True)
    """The comparisons that are printed, which leave out a run's earlier checkpoints."""

    @classmethod
    def from_job(cls, result: Result, inputs: Inputs, judged: JobSpec) -> Self:
        """Add learning curves to a job's result, and decide its gate.

        The gate is decided by `judged`, which is the job without each run's earlier checkpoints.
        """
        played = {variant.name: list[EpisodeResult]() for variant in judged.variants}
        for episode in result.episodes:
            played.get(episode.policy, []).append(episode)
        verdicts = result
        if len(played) < len(result.ranking):
            verdicts = analyse(judged, played, dict.fromkeys(played, Recipe()))
        curves = learning_curves(inputs.runs, result)
        fields = dict(result) | {"gate": verdicts.gate}
        return cls(**fields, curves=curves, judged=verdicts.comparisons)

    def plot(self) -> "Figure":
        """Draw the sweep, the learning curves or else the returns, as a matplotlib figure."""
        return draw(self, self.curves)

    def __str__(self) -> str:
        text = as_text(report(self, self.judged))
        return f"{text}\n\n{as_text([_curve_table(self.curves)])}" if self.curves else text

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = [*map(_as_html, report(self, self.judged))]
        if len(self.episodes) > 1 or self.sweep:
            parts.append(self._plot_html())
        room = _MAX_EMBEDDED_BYTES
        for path in (Path(video.url) for video in self.videos):
            room -= path.stat().st_size if path.is_file() else 0
            parts.append(_video_html(path, fits=room >= 0))
        return "\n".join(parts)

    def _plot_html(self) -> str:
        try:
            self.plot().savefig(png := io.BytesIO(), format="png", dpi=96)
        except MissingPackageError as error:
            return _as_html(str(error))
        return f'<div><img alt="The returns" src="{_data_url("image/png", png.getvalue())}"></div>'


def _curve_table(curves: Curves) -> Table:
    """Each step's score, as a number and as a bar."""
    points = [(label, p) for label, curve in curves.items() for p in curve if p.step is not None]
    scores = [point.score for _, point in points]
    low, high = min(0, *scores), max(scores)
    rows = [["run", "step", "return (95% interval)", ""]]
    for label, (step, score, *interval) in points:
        bar = "#" * round(_BAR_WIDTH * (score - low) / (high - low or 1))
        rows.append([label, f"{step:,}", estimate_text(score, *interval), bar])
    return rows if len({label for label, _ in points}) > 1 else [row[1:] for row in rows]


def _as_html(block: Table | str) -> str:
    if isinstance(block, str):
        return f"<div>{html.escape(block)}</div>"
    rows = [
        "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(block)], block, strict=False)
    ]
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _video_html(path: Path, *, fits: bool) -> str:
    """Embed the video, so that it stays in a saved notebook."""
    if not path.is_file():
        return _as_html(f"{path} is no longer there.")
    if path.suffix.lower() == ".mkv":
        return _as_html(f"{path} is not shown, because browsers do not play FFV1.")
    if not fits:
        return _as_html(f"{path} is not shown: a result embeds at most 20 MiB of video.")
    media_type = mimetypes.guess_type(path)[0] or ""
    source = _data_url(media_type, path.read_bytes())
    if media_type.startswith("image/"):
        return f'<div><img alt="The episodes" src="{source}"></div>'
    return f'<div><video controls loop muted style="max-width: 100%" src="{source}"></video></div>'


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"
