"""The commands that do their work in this process."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from rollcast.cli.options import PATH, Function, ModelCommand, env_option, json_option
from rollcast.cli.report import print_manifest, print_result
from rollcast.cli.terminal import show_progress, show_video_progress
from rollcast.errors import InvalidInputError
from rollcast.local.outputs import TableOutputs, VideoOutputs
from rollcast.rendering.spec import EnvSpec, EvalSpec
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES, AllowList, Limits
from rollcast.utils.system import usable_cpus
from rollcast.video.options import VideoSpec
from rollcast_client.files import read_file


def _parse_settings(ctx: object, option: object, texts: Sequence[str]) -> dict[str, str]:
    settings = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise InvalidInputError(f"--set takes KEY=VALUE, not {text!r}.")
        settings[key.strip().replace("-", "_")] = value.strip()
    return settings


def _allowed(allow_list: AllowList) -> dict[str, object]:
    return {"allow_modules": allow_list.allow_module, "allow_folders": allow_list.allow_folder}


def _with_name(text: str) -> str | dict[str, str]:
    """Read NAME=PATH, unless that is itself a path, as Hydra's `lr=0.1/model.zip` is."""
    name, equals, path = text.partition("=")
    is_named = equals and name and path and "/" not in name and not Path(text).exists()
    return {name: path} if is_named else text


_set_option = env_option(
    "--set",
    "settings",
    multiple=True,
    callback=_parse_settings,
    metavar="KEY=VALUE",
    help="Override an assumption that the export makes.",
    section="checkpoints",
)
_torchscript_option = env_option(
    "--allow-torchscript",
    is_flag=True,
    help="Load a TorchScript checkpoint, which is code.",
    section="checkpoints",
)
_framework_option = env_option(
    "--framework",
    help="The framework that wrote the checkpoint. By default, it is detected.",
    section="checkpoints",
)
_module_option = env_option(
    "--module",
    metavar="MODULE:FACTORY",
    help="A function that builds your own network.",
    section="checkpoints",
)
_reward_model_option = env_option("--reward-model", type=PATH, help="Also run this reward model.")
_workers_option = click.option(  # ROLLCAST_WORKERS is the server's.
    "--workers",
    type=click.IntRange(1),
    default=usable_cpus,
    metavar="N",
    help="Processes that share a long evaluation. By default, one per core.",
)
_watch_option = env_option("--watch", is_flag=True, help="Show the video in a window.")


def _checkpoint_options(command: Function) -> Function:
    """Add the options that say how a checkpoint is exported."""
    return _framework_option(_module_option(_set_option(_torchscript_option(command))))


@click.command(cls=ModelCommand)
@click.argument("checkpoint", help="A file, a training run's folder, or hf://owner/repo.")
@env_option("--output", "-o", type=PATH, required=True, help="The policy file to write.")
@env_option("--env", help="The environment's id.")
@_checkpoint_options
@env_option(
    "--max-checkpoint-bytes", default=DEFAULT_CHECKPOINT_BYTES, help="The maximum unpacked size."
)
@json_option
def export(environment: EnvSpec, allow_list: AllowList, as_json: bool, **options: Any) -> None:
    """Convert a checkpoint to a policy file, checked against its source network.

    Example: rollcast export logs/ppo/CartPole-v1_1 -o cartpole.onnx
    """
    from rollcast.local import policies

    options |= dict(environment) | _allowed(allow_list)
    with show_progress() as callbacks:
        quiet = replace(callbacks, on_notice=lambda notice: None)  # The manifest has them all.
        policy = policies.export(options.pop("checkpoint"), callbacks=quiet, **options)
    print_manifest(options["output"], policy.version, policy.manifest, as_json)


@click.command(cls=ModelCommand)
@click.argument("file", type=PATH, help="A policy file.")
@json_option
def inspect(file: Path, as_json: bool) -> None:
    """Show a policy file's manifest.

    Example: rollcast inspect cartpole.onnx --json
    """
    from rollcast.policy.file import read_manifest, version_of

    data = read_file(file)
    print_manifest(file, version_of(data), read_manifest(data, str(file)), as_json)


@click.command(cls=ModelCommand)
@click.argument("policy", type=PATH, help="A policy file, a checkpoint, or random.")
@env_option("--compare", type=PATH, multiple=True, help="Another policy, to show side by side.")
@_reward_model_option
@_checkpoint_options
@_workers_option
@_watch_option
@json_option
def render(
    video_files: VideoOutputs,
    episodes: EvalSpec,
    video: VideoSpec,
    data_files: TableOutputs,
    allow_list: AllowList,
    limits: Limits,
    watch: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Play episodes into a video, with no server.

    \b
    Example: rollcast render breakout.onnx -o best.mp4 --episodes 20 --keep best --overlays score
             rollcast render breakout.onnx -o lost.gif --around life_lost --overlays saliency
    """
    from rollcast.local import run

    options |= dict(video_files) | dict(episodes) | dict(data_files)
    options |= {"video": video, "limits": limits} | _allowed(allow_list)
    with show_video_progress(video_files.output, watch) as callbacks:
        result = run.render(callbacks=callbacks, **options)
    print_result(result, as_json)


@click.command(cls=ModelCommand)
@click.argument(
    "policies",
    nargs=-1,
    required=True,
    help="Policy files, checkpoints, their folders, or random. NAME=PATH groups training runs.",
)
@_reward_model_option
@_checkpoint_options
@_workers_option
@env_option(
    "--plot", type=PATH, help="Plot the sweep, learning curves or returns: PNG, SVG or PDF."
)
@json_option
def evaluate(
    policies: Sequence[str],
    episodes: EvalSpec,
    data_files: TableOutputs,
    allow_list: AllowList,
    limits: Limits,
    as_json: bool,
    **options: Any,
) -> None:
    """Play episodes without a video. Several policies are compared on the same seeds.

    \b
    Example: rollcast evaluate new.onnx old.onnx --episodes 100 --gate-max-regression 5
             rollcast evaluate 'ppo=runs/ppo_*' 'sac=runs/sac_*' --episodes 20 --plot curves.png
             rollcast evaluate new.onnx --sweep-field action_delay --sweep-values 0,2,4
    """
    from rollcast.local import run

    options |= dict(episodes) | dict(data_files) | {"limits": limits} | _allowed(allow_list)
    with show_progress() as callbacks:
        result = run.evaluate(list(map(_with_name, policies)), callbacks=callbacks, **options)
    print_result(result, as_json, str(result))


@click.command(cls=ModelCommand)
@click.argument("trace", type=PATH, help="A job's trace.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Show the episode with this seed.")
@click.option("--policy", "policies", multiple=True, help="Show only this policy.")
@click.option(
    "--policy-file", "policy_files", type=PATH, multiple=True, help="Its file, for saliency."
)
@_watch_option
@json_option
def replay(
    video_files: VideoOutputs,
    video: VideoSpec,
    allow_list: AllowList,
    limits: Limits,
    watch: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Make a video from a trace, with other video options and without its policy.

    By default it shows the episodes that the job kept, with all of its policies side by side.

    Example: rollcast replay trace.json -o game.gif --seed 7 --speed 2
    """
    from rollcast.local import run

    options |= dict(video_files) | {"video": video, "allow_list": allow_list, "limits": limits}
    with show_video_progress(video_files.output, watch) as callbacks:
        result = run.replay(callbacks=callbacks, **options)
    print_result(result, as_json)
