"""A result's tables: as CSV, and as rows and sentences for a terminal or a notebook."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from math import floor
from typing import Any

from rollcast.rendering.result import Comparison, Group, Replay, Result, Summary, SweepPoint
from rollcast.rendering.spec import value_text
from rollcast.utils.model import FrozenModel
from rollcast.utils.table import format_table

Table = list[list[str]]
"""Rows of cells, the first of which are the headings."""

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_MAX_LISTED_EPISODES = 20
_MAX_VERDICTS = 10


def as_csv(rows: Sequence[FrozenModel]) -> str:
    """Format episode results or summaries as a CSV table, with a column for each `info` key."""
    documents = [_columns(row) for row in rows]
    names = list(dict.fromkeys(name for document in documents for name in document))
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_cell, names))
    writer.writerows((_cell(document.get(name)) for name in names) for document in documents)
    return text.getvalue()


def _columns(row: FrozenModel) -> dict[str, Any]:
    document = row.model_dump()
    info = document.pop("info", {})
    return document | {f"info.{key}" if key in document else key: n for key, n in info.items()}


def _cell(value: Any) -> object:
    """Put an apostrophe before text that a spreadsheet would otherwise run."""
    if isinstance(value, list | dict):
        return value_text(value)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def report(result: Result, comparisons: Sequence[Comparison]) -> Iterator[Table | str]:
    """Yield the tables and sentences that people read, with the verdicts of `comparisons`."""
    if result.replay:
        yield replay_text(result.replay)
    elif len(result.ranking) == 1:
        yield from _episode_lines(result)
    if result.sweep:
        yield _sweep_table(result.sweep)
    elif len(result.episodes) > 1:
        yield _ranking_table(result.ranking)
    if result.groups:
        yield _group_table(result.groups)
        yield from (each.verdict for each in result.group_comparisons)
    else:
        yield from (each.verdict for each in comparisons[:_MAX_VERDICTS])
        if (unlisted := len(comparisons) - _MAX_VERDICTS) > 0:
            yield f"... and {unlisted} more comparisons; --json lists them all"
    if result.kept is not None:
        kept = next(episode for episode in result.episodes if episode.seed == result.kept)
        verdict = {None: "Kept", True: "Found", False: "Not found. The best was"}[result.found]
        yield f"{verdict} seed {kept.seed}, with a return of {kept.episode_return:g}"
    for video in result.videos:
        stills = f"{video.frames} still{'s' * (video.frames > 1)}"
        length = f"{video.seconds:.1f} seconds" if video.seconds else stills
        steps = [f", steps {c.start_step} to {c.end_step} of seed {c.seed}" for c in video.clips]
        yield f"{video.url}: {video.width}×{video.height}, {length}{''.join(steps)}"
    if gate := result.gate:
        yield " ".join([f"The gate {'passed' if gate.passed else 'failed'}.", *gate.reasons])


def replay_text(replay: Replay) -> str:
    agreeing = replay.steps - replay.differing_steps
    text = f"It agrees with {replay.recorded} on {agreeing:,} of {replay.steps:,} steps"
    text += f" ({floor(1000 * agreeing / replay.steps) / 10:g}%)."
    if replay.first_difference is not None:
        text += f" The first difference is at step {replay.first_difference:,}"
        largest = replay.largest_difference
        text += "." if largest is None else f", and the largest is {largest:.3g}."
    return text


def as_text(blocks: Iterable[Table | str]) -> str:
    return "\n".join(each if isinstance(each, str) else format_table(each) for each in blocks)


def _episode_lines(result: Result) -> Iterator[str]:
    for each in result.episodes[:_MAX_LISTED_EPISODES]:
        outcome = f"return {each.episode_return:g} in {each.steps} steps, {each.ended_by}"
        if each.predicted_return is not None:
            outcome += f", predicted {each.predicted_return:g}"
        outcome += "".join(f", {key} {number:g}" for key, number in each.info.items())
        yield f"seed {each.seed}: {outcome}"
    if (unlisted := len(result.episodes) - _MAX_LISTED_EPISODES) > 0:
        yield f"... and {unlisted} more; --json or --csv lists them all"


def _ranking_table(ranking: Sequence[Summary]) -> Table:
    if ranking[0].episodes == 1:
        return _table(
            [
                {"policy": each.policy, "return": f"{each.mean:.5g}"} | _details(each)
                for each in ranking
            ]
        )
    return _table(
        [
            {
                "policy": each.policy,
                "mean ± std": f"{each.mean:.5g} ± {each.std:.3g}",
                "min": f"{each.min:.5g}",
                "max": f"{each.max:.5g}",
                "IQM (95% interval)": estimate_text(each.iqm, each.iqm_low, each.iqm_high),
            }
            | _details(each)
            for each in ranking
        ]
    )


def _sweep_table(points: Sequence[SweepPoint]) -> Table:
    base, interval = value_text(points[0].value), " (95% interval)" * (points[0].episodes > 1)
    return _table(
        [
            {
                "policy": each.policy,
                each.field: (value := value_text(each.value)),
                f"mean{interval}": estimate_text(each.mean, each.mean_low, each.mean_high),
                f"change from {base}{interval}": ""
                if value == base
                else estimate_text(each.change, each.change_low, each.change_high),
            }
            | _details(each)
            for each in points
        ]
    )


def _group_table(groups: Sequence[Group]) -> Table:
    return _table(
        [
            {
                "group": each.name,
                "runs": str(len(each.runs)),
                "mean": f"{each.mean:.5g}",
                "IQM across runs (95% interval)": estimate_text(
                    each.iqm, each.iqm_low, each.iqm_high
                ),
            }
            for each in groups
        ]
    )


def _details(summary: Summary) -> dict[str, str]:
    cells = {"steps": f"{summary.mean_steps:.0f}", "rewarded": f"{summary.reward_frequency:.1%}"}
    if summary.success_rate is not None:
        cells["success"] = f"{summary.success_rate:.1%}"
    return cells | {f"mean {key}": f"{mean:.5g}" for key, mean in summary.info.items()}


def estimate_text(value: float, low: float | None, high: float | None) -> str:
    return f"{value:.5g}" if low is None else f"{value:.5g} ({low:.5g} to {high:.5g})"


def _table(rows: Sequence[dict[str, str]]) -> Table:
    headings = list(dict.fromkeys(heading for row in rows for heading in row))
    return [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
