"""A job's result, for people."""

from typing import TYPE_CHECKING

from rollcast.cli.terminal import table_lines
from rollcast.errors import RollcastError

if TYPE_CHECKING:
    from rollcast.rendering.result import Result, Summary

_EPISODES_LISTED = 20


def print_result(result: "Result", as_json: bool) -> None:
    """Then fail if a video does not show the episode that it was meant to."""
    print(result.model_dump_json(indent=2) if as_json else "\n".join(_lines(result)))
    if result.diverged:
        first, more = result.diverged[0], len(result.diverged) - 1
        raise RollcastError(
            f"The simulator diverged from the recording by step {first.step} of seed {first.seed}"
            f"{f', and in {more} more episodes' if more else ''}. The video shows what the "
            "recorded actions do now. Check the simulator's version, and that it obeys its seed."
        )


def _lines(result: "Result") -> list[str]:
    lines = _ranking(result.ranking) if len(result.ranking) > 1 else _episodes(result)
    if result.kept is not None:
        kept = next(episode for episode in result.episodes if episode.seed == result.kept)
        verdict = {None: "Kept", True: "Found", False: "Not found. The best was"}[result.found]
        lines.append(f"{verdict} seed {kept.seed}, with a return of {kept.episode_return:g}")
    return lines + [
        f"{video.url}: {video.width}×{video.height}, {video.seconds:.1f} seconds"
        for video in result.videos
    ]


def _episodes(result: "Result") -> list[str]:
    lines = [
        f"seed {each.seed}: return {each.episode_return:g} in {each.steps} steps, {each.ended_by}"
        + ("" if each.predicted_return is None else f", predicted {each.predicted_return:g}")
        for each in result.episodes[:_EPISODES_LISTED]
    ]
    if (unlisted := len(result.episodes) - _EPISODES_LISTED) > 0:
        lines.append(f"... and {unlisted} more; --json or --csv lists them all")
    if len(result.episodes) > 1:
        lines += _ranking(result.ranking)
    return lines


def _ranking(summaries: "list[Summary]") -> list[str]:
    rows = [["policy", "mean ± std", "min", "max", "IQM (95% interval)", "steps", "rewarded"]]
    rows += [
        [
            each.policy,
            f"{each.mean:.5g} ± {each.std:.3g}",
            f"{each.min:.5g}",
            f"{each.max:.5g}",
            f"{each.iqm:.5g} ({each.iqm_low:.5g} to {each.iqm_high:.5g})",
            f"{each.mean_steps:.0f}",
            f"{each.reward_frequency:.1%}",
        ]
        for each in summaries
    ]
    return table_lines(rows)
