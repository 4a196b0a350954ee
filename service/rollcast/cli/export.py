from pathlib import Path
from typing import Annotated

import typer

from rollcast.cli.inspect import show_manifest
from rollcast.cli.options import JsonFlag
from rollcast.cli.sources import SetOption, export_extra, parse_settings
from rollcast.cli.terminal import progress_bar
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES, AllowList


def export(
    checkpoint: Annotated[str, typer.Argument(help="A file, a run's folder, or hf://owner/repo.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", envvar="ROLLCAST_OUTPUT", help="The file to write.")
    ],
    allow_list: AllowList,
    env: Annotated[
        str | None, typer.Option(envvar="ROLLCAST_ENV", help="The environment's id.")
    ] = None,
    framework: Annotated[
        str | None, typer.Option(envvar="ROLLCAST_FRAMEWORK", help="By default it is detected.")
    ] = None,
    module: Annotated[
        str | None,
        typer.Option(envvar="ROLLCAST_MODULE", metavar="MODULE:FACTORY", help="Your own network."),
    ] = None,
    settings: SetOption = None,
    max_checkpoint_bytes: Annotated[
        int, typer.Option(envvar="ROLLCAST_MAX_CHECKPOINT_BYTES", help="The most it may unpack to.")
    ] = DEFAULT_CHECKPOINT_BYTES,
    as_json: JsonFlag = False,
) -> None:
    """Turn a checkpoint into a policy file, checked against its source network.

    Example: rollcast export logs/ppo/CartPole-v1_1 -o cartpole.onnx
    """
    overrides = parse_settings(settings)
    with progress_bar() as show:
        show("Loading torch")
        with export_extra("Exporting"):
            from rollcast_exporters import export_checkpoint

        manifest = export_checkpoint(
            checkpoint,
            output,
            env=env,
            framework=framework,
            module=module,
            settings=overrides,
            allow_modules=allow_list.allow_module,
            allow_folders=allow_list.allow_folder,
            max_bytes=max_checkpoint_bytes,
            on_stage=show,
        )
    show_manifest(output, manifest, as_json)
