from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rollcast.cli.local_job import RewardModelOption, TableOutputs, VideoOutputs, job_of, run_here
from rollcast.cli.options import JsonFlag
from rollcast.cli.report import print_result
from rollcast.cli.sources import SetOption, load_policy, parse_settings
from rollcast.rendering.spec import EvalSpec
from rollcast.settings import AllowList, Limits
from rollcast.video.options import VideoSpec


def render(
    policy: Annotated[Path, typer.Argument(help="A policy file, a checkpoint, or random.")],
    showing: VideoOutputs,
    play: EvalSpec,
    video: VideoSpec,
    records: TableOutputs,
    allow_list: AllowList,
    limits: Limits,
    compare: Annotated[
        list[Path] | None,
        typer.Option(envvar="ROLLCAST_COMPARE", help="Another policy, to show side by side."),
    ] = None,
    reward_model: RewardModelOption = None,
    settings: SetOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Play episodes into a video, right here, with no server.

    Example: rollcast render breakout.onnx -o best.mp4 --episodes 20 --keep best --overlays score
    """
    allow_list = allow_list.with_own_env(play.env)
    load = partial(
        load_policy, env=play.env, settings=parse_settings(settings), allow_list=allow_list
    )
    job = job_of([policy, *(compare or ())], reward_model, play, showing.fit(video), load)
    print_result(run_here(job, allow_list, limits, records, showing), as_json)
