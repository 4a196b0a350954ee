from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from rollcast.cli.local_job import print_result, run_here
from rollcast.cli.options import JsonFlag
from rollcast.jobs.spec import JobSpec, PlaySpec
from rollcast.settings import Limits, Trust


def evaluate(
    policy: Annotated[Path, typer.Argument(help="A policy file.")],
    play: PlaySpec,
    trust: Trust,
    limits: Limits,
    as_json: JsonFlag = False,
) -> None:
    """Play episodes without a video, and report their returns.

    Example: rollcast evaluate cartpole.onnx --episodes 100
    """
    spec = JobSpec(policy=policy.stem, video=None, **dict(play))
    with TemporaryDirectory() as folder:
        print_result(run_here(spec, policy, Path(folder), trust, limits), as_json)
