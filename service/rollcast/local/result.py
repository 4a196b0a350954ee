"""The result that a caller in Python gets, which prints itself and shows itself in a notebook."""

import html
import io
import mimetypes
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import Field

from rollcast.errors import MissingPackageError
from rollcast.local.curves import Curves, learning_curves
from rollcast.local.inputs import Run
from rollcast.local.plots import draw
from rollcast.rendering.analysis import compare_policies
from rollcast.rendering.result import Result
from rollcast.rendering.tables import Table, as_text, estimate_text, report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAR_WIDTH = 40
_MAX_EMBEDDED_BYTES = 20 << 20


class LocalResult(Result):
    """A job's result. `to_dict` gives it as a server does, and `print` as the command does."""

    curves: Curves = Field(default_factory=dict, exclude=True)
    """Learning curves by label, if checkpoints of training runs were played."""
    final_policies: list[str] = Field(default_factory=list, exclude=True)
    """The last checkpoint of each curve."""

    @classmethod
    def with_curves(cls, result: Result, runs: Mapping[str, Sequence[Run]]) -> Self:
        finals = [group[0][-1].name for group in runs.values()]
        return cls(**dict(result), curves=learning_curves(runs, result), final_policies=finals)

    def plot(self) -> "Figure":
        """Draw the sweep, the learning curves or else the returns, as a matplotlib figure."""
        return draw(self, self.curves)

    def blocks(self) -> Iterator[Table | str]:
        """Yield the tables and sentences. Runs are judged by their last checkpoints."""
        if self.curves:
            finals = [
                [e for e in self.episodes if e.policy == name] for name in self.final_policies
            ]
            yield from report(self, compare_policies(finals))
        else:
            yield from report(self, self.comparisons)

    def __str__(self) -> str:
        text = as_text(self.blocks())
        return f"{text}\n\n{as_text([_curve_table(self.curves)])}" if self.curves else text

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = [*map(_as_html, self.blocks())]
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
    if media_type == "image/gif":
        return f'<div><img alt="The episodes" src="{source}"></div>'
    return f'<div><video controls loop muted style="max-width: 100%" src="{source}"></video></div>'


def _data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"
