"""Running a job in this process, and delivering its files."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from pydantic import Field

from rollcast.cli.options import validated
from rollcast.cli.process import USER_ENVIRONMENT
from rollcast.cli.terminal import progress_bar, show_progress
from rollcast.errors import InvalidInputError
from rollcast.rendering.spec import RANDOM, EvalSpec, JobSpec
from rollcast.settings import AllowList, Limits
from rollcast.utils.model import FrozenModel
from rollcast.utils.tempdir import temp_dir
from rollcast.video.options import FormatName, VideoSpec
from rollcast_client.files import atomic_write, check_writable

if TYPE_CHECKING:
    from rollcast.policy.policy import Policy
    from rollcast.rendering.result import Result
    from rollcast.rendering.run import RunContext

    Work = Callable[[RunContext], Result]

RewardModelOption = Annotated[
    Path | None,
    typer.Option(envvar="ROLLCAST_REWARD_MODEL", help="A reward model to run beside the policy."),
]


class TableOutputs(FrozenModel):
    trace: Path | None = Field(None, description="Write every step here, for `rollcast replay`.")
    csv: Path | None = Field(None, description="Write a row for each episode here.")
    summary_csv: Path | None = Field(None, description="Write a row for each policy here.")


class VideoOutputs(FrozenModel):
    output: Path | None = Field(None, description="The video. Its suffix picks the format.")
    poster: Path | None = Field(None, description="Write its middle picture here, as PNG.")
    watch: bool = Field(False, description="Show it in a window as it is made.")

    def fit(self, video: VideoSpec) -> VideoSpec:
        """`video` in the format that the output's name asks for."""
        if self.poster and self.poster.suffix.lower() != ".png":
            raise InvalidInputError(f"--poster writes a PNG, so {self.poster} should end in .png.")
        if self.output is None:
            if not self.watch:
                raise InvalidInputError("Name the video with --output, or --watch it.")
            return video
        suffix = self.output.suffix.lower().removeprefix(".")
        allowed = [video.format] if "format" in video.model_fields_set else get_args(FormatName)
        if suffix not in allowed:
            raise InvalidInputError(
                f"The suffix of {self.output} picks the format. Use .{', .'.join(allowed)}."
            )
        return video.model_copy(update={"format": suffix})


def job_of(
    files: Sequence[Path],
    reward_model: Path | None,
    play: EvalSpec,
    video: VideoSpec | None,
    load: Callable[[Path], "Policy"],
) -> "Work":
    from rollcast.rendering.run import run_job

    every = [*files, *filter(None, [reward_model])]
    names = names_of(every)
    fields: dict[str, Any] = {"policy": names[0], "compare": names[1 : len(files)], "video": video}
    fields |= {"reward_model": names[-1] if reward_model else None}
    spec = validated(JobSpec, dict(play) | fields)
    loaded = {
        name: load(file)
        for name, file in zip(names, every, strict=True)
        if str(file) != RANDOM or file.is_file()
    }
    return lambda place: run_job(spec, loaded, place)


def run_here(
    work: "Work",
    allow_list: AllowList,
    limits: Limits,
    records: TableOutputs = TableOutputs(),
    showing: VideoOutputs = VideoOutputs(),
) -> "Result":
    """The result's addresses are the files that were asked for."""
    from rollcast.rendering.run import RunContext

    with ExitStack() as stack:
        for target in filter(None, (showing.output, showing.poster, *dict(records).values())):
            check_writable(target)  # Before the work, which may take an hour.
        folder = stack.enter_context(temp_dir())
        screen = _open_window(stack, stop_with_it=not showing.output) if showing.watch else None
        report = partial(show_progress, stack.enter_context(progress_bar()))
        result = work(RunContext(folder, allow_list, limits, report, screen))
        _deliver_records(result, folder, records)
        return _deliver_videos(result, folder, showing)


def numbered(target: Path, seed: int, videos: int) -> Path:
    """Where there are several videos, each one's name gains its seed."""
    return target.with_stem(f"{target.stem}-{seed}") if videos > 1 else target


def names_of(files: Sequence[Path]) -> list[str]:
    """Stems where those tell the files apart, and otherwise as much of each path as differs."""
    if len({file.stem for file in files}) == len(set(files)):
        return [file.stem for file in files]
    shared = os.path.commonpath([file.absolute().parent for file in files])
    return [str(file.absolute().relative_to(shared)).removesuffix(".onnx") for file in files]


def _open_window(stack: ExitStack, *, stop_with_it: bool) -> Callable[[Any, float], None]:
    from rollcast.video.window import Window

    window = stack.enter_context(Window("Rollcast", USER_ENVIRONMENT))

    def show(picture: Any, seconds: float) -> None:
        window.show(picture, seconds)
        if stop_with_it and not window.is_open:
            raise SystemExit(0)

    return show


def _deliver_records(result: "Result", folder: Path, records: TableOutputs) -> None:
    from rollcast.rendering.result import TRACE_FILE, as_csv

    if records.trace:
        _move(folder / TRACE_FILE, records.trace)
    for target, rows in ((records.csv, result.episodes), (records.summary_csv, result.ranking)):
        if target:
            with atomic_write(target) as scratch:
                scratch.write_bytes(as_csv(rows).encode())


def _deliver_videos(result: "Result", folder: Path, showing: VideoOutputs) -> "Result":
    def deliver(name: str, target: Path | None, seed: int) -> str | None:
        if target is None:
            return None
        _move(folder / name, target := numbered(target, seed, len(result.videos)))
        return str(target)

    videos = []
    for video in result.videos:
        poster = deliver(video.poster or "", showing.poster, video.seeds[0])
        if url := deliver(video.url, showing.output, video.seeds[0]):
            videos.append(video.model_copy(update={"url": url, "poster": poster}))
    return result.model_copy(update={"videos": videos})


def _move(source: Path, target: Path) -> None:
    with atomic_write(target) as scratch:
        shutil.move(source, scratch)
