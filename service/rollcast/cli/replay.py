from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcast.cli.local_job import VideoOutputs, run_here
from rollcast.cli.options import JsonFlag
from rollcast.cli.report import print_result
from rollcast.errors import InvalidInputError
from rollcast.rendering.spec import MAX_SIDE_BY_SIDE
from rollcast.settings import AllowList, Limits
from rollcast.video.options import VideoSpec

if TYPE_CHECKING:
    from rollcast.rollout.trace import Trace


def replay(
    trace: Annotated[Path, typer.Argument(help="A job's trace.")],
    showing: VideoOutputs,
    video: VideoSpec,
    allow_list: AllowList,
    limits: Limits,
    seed: Annotated[
        list[int] | None,
        typer.Option(help="Film this episode. By default, those that the job kept."),
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="Film this policy. By default, all side by side.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Film a trace again, with other video options and without its policy.

    Example: rollcast replay trace.json -o game.gif --seed 7 --speed 2
    """
    from rollcast.rendering import run
    from rollcast.rollout.trace import read_trace

    chosen = _select(read_trace(trace), seed, policy)
    episodes = (episode for each in chosen.episodes.values() for episode in each.values())
    if "predicted_reward" in video.overlays and next(episodes).predicted_rewards is None:
        raise InvalidInputError("--overlays: predicted_reward needs a job that had a reward model.")
    work = partial(run.replay, chosen, showing.fit(video))
    print_result(run_here(work, allow_list, limits, showing=showing), as_json)


def _select(trace: "Trace", seeds: list[int] | None, names: list[str] | None) -> "Trace":
    seeds = seeds or (list(trace.episodes) if trace.kept is None else [trace.kept])
    names = names or list(trace.policies)
    for seed in seeds:
        for name in names:
            if name not in trace.episodes.get(seed, ()):
                raise InvalidInputError(
                    f"The trace has no episode of {name} on seed {seed}. It has "
                    f"seeds {min(trace.episodes)} to {max(trace.episodes)} "
                    f"of {', '.join(trace.policies)}."
                )
    if len(names) > MAX_SIDE_BY_SIDE:
        raise InvalidInputError(
            f"A video shows at most {MAX_SIDE_BY_SIDE} policies. Choose them with --policy."
        )
    return trace._replace(
        policies={name: trace.policies[name] for name in names},
        episodes={seed: trace.episodes[seed] for seed in seeds},
    )
