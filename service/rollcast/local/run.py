"""Running a job in this process, and writing the files that were asked for."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rollcast.errors import InvalidInputError
from rollcast.local.learning_curve import EvalResult, check_plot, save_plot
from rollcast.local.options import AnyPath, Callbacks, validate
from rollcast.local.outputs import TableOutputs, VideoOutputs, video_path
from rollcast.local.policies import expand_directories, load_policy, policy_names, training_step
from rollcast.local.pool import PolicyFile, RangePool
from rollcast.rendering import run as rendering
from rollcast.rendering.result import TRACE_FILE, Result, as_csv
from rollcast.rendering.spec import MAX_SIDE_BY_SIDE, RANDOM, JobSpec
from rollcast.rollout.trace import Trace, read_trace
from rollcast.settings import AllowList, Limits
from rollcast.utils.tempdir import temp_dir
from rollcast.video.options import VideoSpec
from rollcast_client.files import atomic_write, check_writable

VideoOptions = VideoSpec | Mapping[str, Any]


def evaluate(
    policies: Sequence[AnyPath], *, plot: AnyPath | None = None, **options: Any
) -> EvalResult:
    """Play policies on the same seeds, without a video, and rank them.

    Each policy is a policy file, a checkpoint, a folder of either, or "random". `plot` is a file
    for the learning curve. `options` are as in `render`.
    """
    files = expand_directories([Path(each) for each in policies])
    steps = [training_step(file) for file in files]
    if plot:
        check_plot(Path(plot), steps)
        options["reserved"] = [Path(plot)]
    result = EvalResult.with_steps(_run_job(files, None, VideoOutputs(), **options), steps)
    if plot:
        save_plot(Path(plot), result)
    return result


def render(
    policy: AnyPath,
    output: AnyPath | None = None,
    *,
    poster: AnyPath | None = None,
    compare: Sequence[AnyPath] = (),
    video: VideoOptions = VideoSpec(),
    **options: Any,
) -> Result:
    """Play a policy into the video `output`, side by side with those in `compare`.

    Each policy is a policy file, a checkpoint or "random". `options` are the fields of `EvalSpec`
    and `TableOutputs`, the `framework`, `module`, `settings` and `allow_torchscript` of `export`,
    and `reward_model`, `workers`, `allow_list`, `limits` and `callbacks`.
    """
    outputs = VideoOutputs(output=output, poster=poster)
    files = [Path(each) for each in (policy, *compare)]
    return _run_job(files, outputs.set_format(validate(VideoSpec, video)), outputs, **options)


def replay(
    trace: AnyPath,
    output: AnyPath | None = None,
    *,
    poster: AnyPath | None = None,
    seeds: Sequence[int] = (),
    policies: Sequence[str] = (),
    video: VideoOptions = VideoSpec(),
    allow_list: AllowList = AllowList(),
    limits: Limits = Limits(),
    callbacks: Callbacks = Callbacks(),
) -> Result:
    """Record a trace's episodes into the video `output`, from their actions alone.

    By default it shows the seeds that the job kept, and all of its policies side by side.
    """
    selected = _select_episodes(read_trace(Path(trace)), seeds, policies)
    outputs = VideoOutputs(output=output, poster=poster)
    work = partial(rendering.replay, selected, outputs.set_format(validate(VideoSpec, video)))
    _check_outputs([Path(trace)], outputs, TableOutputs())
    return _run(work, outputs, TableOutputs(), allow_list, limits, callbacks)


def _select_episodes(trace: Trace, seeds: Sequence[int], names: Sequence[str]) -> Trace:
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


def _run_job(
    policies: Sequence[Path],
    video: VideoSpec | None,
    outputs: VideoOutputs,
    *,
    reserved: Sequence[Path] = (),
    reward_model: AnyPath | None = None,
    framework: str | None = None,
    module: str | None = None,
    settings: Mapping[str, object] | None = None,
    allow_torchscript: bool = False,
    workers: int = 1,
    allow_list: AllowList = AllowList(),
    limits: Limits = Limits(),
    callbacks: Callbacks = Callbacks(),
    **fields: Any,
) -> Result:
    tables = TableOutputs(**{name: fields.pop(name, None) for name in TableOutputs.model_fields})
    files = [*policies, Path(reward_model)] if reward_model else policies
    names = policy_names(files)
    fields |= {"policy": names[0], "compare": names[1 : len(policies)], "video": video}
    spec = validate(JobSpec, fields | {"reward_model": names[-1] if reward_model else None})
    _check_outputs([*files, *reserved], outputs, tables)
    allow_list = allow_list.with_own_env(spec.env)
    reader = {"framework": framework, "module": module}  # Not for the reward model.
    loaded, stored = {}, {}
    with temp_dir() as exports:
        for name, file in zip(names, files, strict=True):
            if str(file) != RANDOM or file.is_file():
                loaded[name], path = load_policy(
                    file,
                    exports,
                    spec.env,
                    settings,
                    allow_list,
                    callbacks,
                    allow_torchscript=allow_torchscript,
                    **(reader if file in policies else {}),
                )
                stored[name] = PolicyFile(path, loaded[name].version)
        work = partial(rendering.run_job, spec, loaded, evaluate_all=RangePool(stored, workers))
        return _run(work, outputs, tables, allow_list, limits, callbacks)


def _check_outputs(in_use: Sequence[Path], outputs: VideoOutputs, tables: TableOutputs) -> None:
    """Refuse, before work that may take an hour, a file that cannot or must not be written."""
    taken = {path.resolve() for path in in_use}
    for target in filter(None, (dict(outputs) | dict(tables)).values()):
        if target.resolve() in taken:
            raise InvalidInputError(
                f"{target} is already an input or another output. Write to another file."
            )
        check_writable(target)
        taken.add(target.resolve())


def _run(
    work: Callable[[rendering.RunContext], Result],
    outputs: VideoOutputs,
    tables: TableOutputs,
    allow_list: AllowList,
    limits: Limits,
    callbacks: Callbacks,
) -> Result:
    """Do the work in a temporary folder, and then move out the files that were asked for."""
    with temp_dir() as folder:
        on_progress, on_frame = callbacks.on_progress, callbacks.on_frame
        result = work(rendering.RunContext(folder, allow_list, limits, on_progress, on_frame))
        _write_tables(result, folder, tables)
        return _move_videos(result, folder, outputs)


def _write_tables(result: Result, folder: Path, tables: TableOutputs) -> None:
    if tables.trace:
        _move(folder / TRACE_FILE, tables.trace)
    for target, rows in ((tables.csv, result.episodes), (tables.summary_csv, result.ranking)):
        if target:
            with atomic_write(target) as temp_file:
                temp_file.write_bytes(as_csv(rows).encode())


def _move_videos(result: Result, folder: Path, outputs: VideoOutputs) -> Result:
    """Return the result with the files' new paths. A video that was only watched is left out."""

    def move(name: str | None, target: Path | None, seed: int) -> str | None:
        if name is None or target is None:
            return None
        target = video_path(target, seed, len(result.videos))
        _move(folder / name, target)
        return str(target)

    videos = []
    for video in result.videos:
        poster = move(video.poster, outputs.poster, video.seeds[0])
        if url := move(video.url, outputs.output, video.seeds[0]):
            videos.append(video.model_copy(update={"url": url, "poster": poster}))
    return result.model_copy(update={"videos": videos})


def _move(source: Path, target: Path) -> None:
    with atomic_write(target) as temp_file:
        shutil.move(source, temp_file)
