"""The commands that do their work in this process."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from rollcast.cli.options import PATH, ModelCommand, env_option, json_option
from rollcast.cli.report import print_learning_curve, print_manifest, print_result
from rollcast.cli.terminal import show_progress, show_video_progress
from rollcast.errors import InvalidInputError
from rollcast.local.outputs import TableOutputs, VideoOutputs
from rollcast.rendering.spec import EvalSpec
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


_set_option = env_option(
    "--set",
    "settings",
    multiple=True,
    callback=_parse_settings,
    metavar="KEY=VALUE",
    help="Override an assumption that the export makes.",
)
_torchscript_option = env_option(
    "--allow-torchscript", is_flag=True, help="Load a TorchScript checkpoint, which is code."
)
_framework_option = env_option(
    "--framework", help="The framework that wrote the checkpoint. By default, it is detected."
)
_module_option = env_option(
    "--module", metavar="MODULE:FACTORY", help="A function that builds your own network."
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


@click.command(cls=ModelCommand)
@click.argument("checkpoint", help="A file, a training run's folder, or hf://owner/repo.")
@env_option("--output", "-o", type=PATH, required=True, help="The policy file to write.")
@env_option("--env", help="The environment's id.")
@_framework_option
@_module_option
@_set_option
@_torchscript_option
@env_option(
    "--max-checkpoint-bytes", default=DEFAULT_CHECKPOINT_BYTES, help="The maximum unpacked size."
)
@json_option
def export(allow_list: AllowList, as_json: bool, **options: Any) -> None:
    """Convert a checkpoint to a policy file, checked against its source network.

    Example: rollcast export logs/ppo/CartPole-v1_1 -o cartpole.onnx
    """
    from rollcast.local import policies

    with show_progress() as callbacks:
        policy = policies.export(allow_list=allow_list, callbacks=callbacks, **options)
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
@_framework_option
@_module_option
@_set_option
@_torchscript_option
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

    Example: rollcast render breakout.onnx -o best.mp4 --episodes 20 --keep best --overlays score
    """
    from rollcast.local import run

    options |= dict(video_files) | dict(episodes) | dict(data_files)
    options |= {"video": video, "allow_list": allow_list, "limits": limits}
    with show_video_progress(video_files.output, watch) as callbacks:
        result = run.render(callbacks=callbacks, **options)
    print_result(result, as_json)


@click.command(cls=ModelCommand)
@click.argument(
    "policies", nargs=-1, required=True, help="Policy files, checkpoints, their folders, or random."
)
@_reward_model_option
@_framework_option
@_module_option
@_set_option
@_torchscript_option
@_workers_option
@env_option("--plot", type=PATH, help="Plot return against training step, as PNG, SVG or PDF.")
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
    """Play episodes without a video. Several policies are ranked on the same seeds.

    Example: rollcast evaluate logs/checkpoints --episodes 20 --plot curve.png
    """
    from rollcast.local import run

    options |= dict(episodes) | dict(data_files) | {"allow_list": allow_list, "limits": limits}
    with show_progress() as callbacks:
        result = run.evaluate(policies, callbacks=callbacks, **options)
    print_result(result, as_json)
    if len(result.ranking) > len(policies) and not as_json:  # A folder held several checkpoints.
        print_learning_curve(result.learning_curve)


@click.command(cls=ModelCommand)
@click.argument("trace", type=PATH, help="A job's trace.")
@click.option("--seed", "seeds", type=int, multiple=True, help="Show the episode with this seed.")
@click.option("--policy", "policies", multiple=True, help="Show only this policy.")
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
