from pathlib import Path
from typing import Annotated

import typer

from rollcast.cli.local_job import Records, RewardModelOption, job_of, run_here
from rollcast.cli.options import JsonFlag
from rollcast.cli.report import print_result
from rollcast.jobs.spec import PlaySpec
from rollcast.settings import Limits, Trust


def evaluate(
    policies: Annotated[list[Path], typer.Argument(help="Policy files, or `random`.")],
    play: PlaySpec,
    records: Records,
    trust: Trust,
    limits: Limits,
    reward_model: RewardModelOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Play episodes without a video. Several policies are ranked on the same seeds.

    Example: rollcast evaluate new.onnx old.onnx random --episodes 100 --csv episodes.csv
    """
    job = job_of(policies, reward_model, play, None)
    print_result(run_here(job, trust.with_own_env(play.env), limits, records), as_json)
