from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from rollcast.cli.learning_curve import check_plottable, print_curve, save_curve
from rollcast.cli.local_job import RewardModelOption, TableOutputs, job_of, names_of, run_here
from rollcast.cli.options import JsonFlag
from rollcast.cli.report import print_result
from rollcast.cli.sources import (
    SetOption,
    load_policy,
    parse_settings,
    training_step,
    with_folders_opened,
)
from rollcast.rendering.spec import EvalSpec
from rollcast.settings import AllowList, Limits


def evaluate(
    policies: Annotated[
        list[Path], typer.Argument(help="Policy files, checkpoints, a folder of either, or random.")
    ],
    play: EvalSpec,
    records: TableOutputs,
    allow_list: AllowList,
    limits: Limits,
    reward_model: RewardModelOption = None,
    settings: SetOption = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            envvar="ROLLCAST_PLOT", help="Plot score against training step: PNG, SVG, PDF."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Play episodes without a video. Several policies are ranked on the same seeds.

    Example: rollcast evaluate logs/checkpoints --episodes 20 --plot curve.png
    """
    files, allow_list = with_folders_opened(policies), allow_list.with_own_env(play.env)
    steps = {name: training_step(file) for name, file in zip(names_of(files), files, strict=True)}
    if plot:
        check_plottable(plot, steps)
    load = partial(
        load_policy, env=play.env, settings=parse_settings(settings), allow_list=allow_list
    )
    result = run_here(job_of(files, reward_model, play, None, load), allow_list, limits, records)
    print_result(result, as_json)
    if plot:
        save_curve(plot, steps, result.ranking)
    if len(files) > len(policies) and not as_json:
        print_curve(steps, result.ranking)
