from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from rollcast.cli.local_job import print_result, run_here
from rollcast.cli.options import JsonFlag
from rollcast.errors import InvalidInputError
from rollcast.files import replacing
from rollcast.jobs.spec import JobSpec, PlaySpec, VideoSpec
from rollcast.settings import Limits, Trust


def render(
    policy: Annotated[Path, typer.Argument(help="A policy file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", envvar="ROLLCAST_OUTPUT", help="The video to write.")
    ],
    play: PlaySpec,
    video: VideoSpec,
    trust: Trust,
    limits: Limits,
    as_json: JsonFlag = False,
) -> None:
    """Play episodes into a video, right here, with no server.

    Example: rollcast render breakout.onnx -o game.mp4 --seed 3 --scale 2
    """
    if output.suffix.lower() != f".{video.format}":
        raise InvalidInputError(f"The suffix of {output} picks the format, and must be .mp4.")
    spec = JobSpec(policy=policy.stem, video=video, **dict(play))
    with replacing(output) as scratch, TemporaryDirectory(prefix=".", dir=output.parent) as folder:
        result = run_here(spec, policy, Path(folder), trust, limits)
        (made,) = result.videos
        Path(folder, made.url).replace(scratch)
    videos = [made.model_copy(update={"url": str(output)})]
    print_result(result.model_copy(update={"videos": videos}), as_json)
