"""Running a job in this process, and writing the files that were asked for."""

import shutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rollcast.envs.factory import EnvFunction
from rollcast.errors import InvalidInputError
from rollcast.local.inputs import Inputs
from rollcast.local.options import AnyPath, Callbacks, make_allow_list, validate
from rollcast.local.outputs import TableOutputs, VideoOutputs, video_path
from rollcast.local.plots import check_plot, save_plot
from rollcast.local.policies import as_policy, export_into, with_own_recipe
from rollcast.local.pool import RangePool
from rollcast.local.result import LocalResult
from rollcast.policy.policy import Policy
from rollcast.rendering import run as rendering
from rollcast.rendering.agreement import replay_recording
from rollcast.rendering.result import TRACE_FILE, Result
from rollcast.rendering.spec import MAX_SIDE_BY_SIDE, RANDOM, JobSpec
from rollcast.rendering.tables import as_csv
from rollcast.rollout.recording import Recording
from rollcast.rollout.trace import Trace, read_trace
from rollcast.settings import AllowList, Limits
from rollcast.utils.tempdir import temp_dir
from rollcast.video.options import VideoSpec
from rollcast_client.files import atomic_write, check_writable

VideoOptions = VideoSpec | Mapping[str, Any]


def evaluate(policies: object, *, compare: object = (), **options: Any) -> LocalResult:
    """Play one policy, or compare a list of them on the same seeds, without a video.

    A policy is a policy file, a checkpoint, a folder of either, a `Policy`, a Stable-Baselines3
    model, a torch module, or "random". A dict gives them names, and a name with a list of
    training runs is a group.

    The keywords are a job's fields, such as `episodes`, `env`, `env_kwargs`, `sweep` and `gate`;
    the files `csv`, `summary_csv`, `trace` and `plot`; `export`'s `settings`, `allow_modules` and
    `allow_folders`; `workers` and `limits`. `env` may also be a function that makes an environment,
    and `recording` is the path of a downloaded recording.
    """
    if options.pop("video", None) is not None:
        raise InvalidInputError("video: evaluate makes no video. Use render.", field="video")
    inputs = Inputs.of([policies, compare], options.pop("reward_model", None))
    return _run_job(inputs, None, VideoOutputs(), **options)


def render(
    policy: object,
    output: AnyPath | None = None,
    *,
    poster: AnyPath | None = None,
    compare: object = (),
    video: VideoOptions = VideoSpec(),
    **options: Any,
) -> LocalResult:
    """Play a policy, or several side by side, into the video `output`.

    Policies and keywords are as in `evaluate`, and `video` holds a job's video fields. Without
    `output`, the video is a temporary file that lasts as long as the result.
    """
    inputs = Inputs.of([policy, compare], options.pop("reward_model", None), expand=False)
    spec, folder = validate(VideoSpec, video), None
    if output is None and not options.get("callbacks", Callbacks()).on_frame:
        folder = TemporaryDirectory(prefix="rollcast-video-")
        output = Path(folder.name, f"video.{spec.format}")
    outputs = validate(VideoOutputs, {"output": output, "poster": poster})
    result = _run_job(inputs, outputs.set_format(spec), outputs, **options)
    if folder:
        weakref.finalize(result, folder.cleanup)
    return result


def replay(
    trace: AnyPath,
    output: AnyPath | None = None,
    *,
    poster: AnyPath | None = None,
    seeds: Sequence[int] = (),
    policies: Sequence[str] = (),
    policy_files: Sequence[AnyPath] = (),
    video: VideoOptions = VideoSpec(),
    allow_list: AllowList = AllowList(),
    limits: Limits = Limits(),
    callbacks: Callbacks = Callbacks(),
) -> Result:
    """Record a trace's episodes into the video `output`, from their actions alone.

    By default it shows the seeds that the job kept, and all of its policies side by side. The
    overlay `saliency` needs their `policy_files`.
    """
    selected = _select_episodes(read_trace(Path(trace)), seeds, policies)
    outputs = VideoOutputs(output=output, poster=poster)
    loaded = [Policy.load(file) for file in policy_files]
    versions = {policy.version for policy in selected.policies.values()}
    for file, policy in zip(policy_files, loaded, strict=True):
        if policy.version not in versions:
            raise InvalidInputError(
                f"{file} is version {policy.version}, which did not play in this trace. "
                f"It has: {', '.join(sorted(filter(None, versions))) or 'only the random policy'}."
            )
    spec = outputs.set_format(validate(VideoSpec, video))
    work = partial(rendering.replay, selected, spec, loaded=loaded)
    _check_outputs([Path(trace), *map(Path, policy_files)], outputs, TableOutputs())
    result = _run(work, outputs, TableOutputs(), allow_list, limits, callbacks)
    _report_warnings(result, callbacks)
    return result


def _report_warnings(result: Result, callbacks: Callbacks) -> None:
    for warning in result.warnings:
        callbacks.on_notice(f"warning: {warning}")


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
    inputs: Inputs,
    video: VideoSpec | None,
    outputs: VideoOutputs,
    *,
    env: str | EnvFunction | None = None,
    recording: AnyPath | None = None,
    plot: AnyPath | None = None,
    framework: str | None = None,
    module: str | None = None,
    settings: Mapping[str, object] | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[AnyPath] = (),
    allow_torchscript: bool = False,
    workers: int = 1,
    limits: Limits | Mapping[str, object] = Limits(),
    callbacks: Callbacks = Callbacks(),
    **fields: Any,
) -> LocalResult:
    tables = validate(
        TableOutputs, {key: fields.pop(key, None) for key in TableOutputs.model_fields}
    )
    env_id, env_function = (env, None) if isinstance(env, str) else (None, env)
    first, *others = (entry.name for entry in inputs.policies)
    fields = {"groups": inputs.groups} | fields | {"policy": first, "compare": others}
    fields |= {"reward_model": inputs.reward_model and inputs.reward_model.name}
    limits = validate(Limits, limits)
    fields |= {"video": video, "env": env_id, "recording": recording and str(recording)}
    spec = validate(JobSpec, fields).within(limits)
    if recording and (plot or tables.trace or env_function):
        raise InvalidInputError("A recording's replay has no env, no plot and no trace.")
    judged = _without_earlier_checkpoints(spec, inputs)
    if env_function is not None and workers > 1:
        raise InvalidInputError("A function as env works only in this process, so with workers=1.")
    if plot:
        check_plot(Path(plot))
    _check_outputs([*inputs.paths, *map(Path, filter(None, [plot, recording]))], outputs, tables)

    allow_list = make_allow_list(allow_modules, allow_folders)
    exporting: dict[str, Any] = {
        "env": env,
        "settings": settings,
        "framework": framework,
        "module": module,
    }
    exporting |= {"env_kwargs": spec.env_kwargs, "env_wrappers": spec.env_wrappers}
    exporting |= {"allow_modules": allow_modules, "allow_folders": allow_folders}
    with temp_dir() as exports:
        loaded = _load(inputs, exports, callbacks, allow_torchscript=allow_torchscript, **exporting)
        for variant in spec.variants:
            kwargs = spec.conditions_at(variant.value).env_kwargs
            allow_list = allow_list.with_own_env(env, spec.env_wrappers, kwargs)
        for policy in loaded.values():
            allow_list = with_own_recipe(allow_list, policy)
        work = partial(rendering.run_job, spec, loaded, evaluate_all=RangePool(loaded, workers))
        if spec.recording is not None:
            work = partial(replay_recording, spec, Recording.load(Path(spec.recording)), loaded)
        played = _run(work, outputs, tables, allow_list, limits, callbacks, env_function)

    result = (
        LocalResult(**dict(played)) if recording else LocalResult.from_job(played, inputs, judged)
    )
    if plot:
        save_plot(result.plot(), Path(plot))
    _report_warnings(result, callbacks)
    if env_function and tables.trace:
        callbacks.on_notice(f"{tables.trace} cannot be replayed, because env is a function.")
    return result


def _without_earlier_checkpoints(spec: JobSpec, inputs: Inputs) -> JobSpec:
    first, *others = inputs.judged
    if spec.gate and spec.gate.max_regression is not None and not others:
        raise InvalidInputError(
            f"These are checkpoints of one run, of which the gate judges only the last, {first}. "
            "To set it against the others, name each one, as in new=PATH old=PATH.",
            field="gate.max_regression",
        )
    if {run for runs in spec.groups.values() for run in runs} - set(inputs.judged):
        return spec  # The caller's own `groups` name earlier checkpoints.
    return spec.model_copy(update={"policy": first, "compare": tuple(others)})


def _load(inputs: Inputs, folder: Path, callbacks: Callbacks, **options: Any) -> dict[str, Policy]:
    """Load each policy but the random one, exporting into `folder` what is not yet a policy."""
    loaded, is_exporting = {}, False
    for entry in inputs.entries:
        source = entry.source
        name = source.name if isinstance(source, Path) else entry.name
        if isinstance(source, Path) and str(source) == RANDOM and not source.is_file():
            continue
        if policy := as_policy(source):
            for option in filter(options.get, ("framework", "module")):
                callbacks.on_notice(f"{name} is a policy file, so --{option} does not apply to it")
        else:
            reader = {"framework": None, "module": None} if entry is inputs.reward_model else {}
            policy = export_into(folder, source, name, callbacks, **options | reader)
            is_exporting = True
        loaded[entry.name] = policy
    if (settings := options["settings"]) and not is_exporting:
        raise InvalidInputError(
            f"--set {next(iter(settings))} changes how a checkpoint is exported, and there is none "
            "here. To give the environment an argument, use --env-kwargs NAME=VALUE."
        )
    return loaded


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
    env_function: EnvFunction | None = None,
) -> Result:
    """Do the work in a temporary folder, and then move out the files that were asked for."""
    with temp_dir() as folder:
        hooks = callbacks.on_progress, callbacks.on_frame, env_function
        result = work(rendering.RunContext(folder, allow_list, limits, *hooks))
        _write_tables(result, folder, tables)
        return _move_videos(result, folder, outputs)


def _write_tables(result: Result, folder: Path, tables: TableOutputs) -> None:
    if tables.trace:
        _move(folder / TRACE_FILE, tables.trace)
    for target, rows in ((tables.csv, result.episodes), (tables.summary_csv, result.summary_rows)):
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
