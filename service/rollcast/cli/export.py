from pathlib import Path
from typing import Annotated

import typer

from rollcast.cli.inspect import show_manifest
from rollcast.cli.options import JsonFlag
from rollcast.cli.terminal import progress_bar
from rollcast.errors import InvalidInputError, MissingPackageError
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES, Trust


def export(
    checkpoint: Annotated[Path, typer.Argument(help="A checkpoint, or the folder of a run.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", envvar="ROLLCAST_OUTPUT", help="The file to write.")
    ],
    trust: Trust,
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
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", envvar="ROLLCAST_SET", metavar="KEY=VALUE", help="Change an assumption."
        ),
    ] = None,
    max_checkpoint_bytes: Annotated[
        int, typer.Option(envvar="ROLLCAST_MAX_CHECKPOINT_BYTES", help="The most it may unpack to.")
    ] = DEFAULT_CHECKPOINT_BYTES,
    as_json: JsonFlag = False,
) -> None:
    """Turn a checkpoint into a policy file, checked against its source network.

    Example: rollcast export logs/ppo/CartPole-v1_1 -o cartpole.onnx
    """
    overrides = dict(map(_parse_setting, settings or ()))
    with progress_bar() as show:
        show("Loading torch")
        try:
            from rollcast_exporters import export_checkpoint
        except ModuleNotFoundError as error:
            raise MissingPackageError.for_extra("Exporting", "export") from error

        manifest = export_checkpoint(
            checkpoint,
            output,
            env=env,
            framework=framework,
            module=module,
            settings=overrides,
            allow_modules=trust.allow_module,
            allow_folders=trust.allow_folder,
            max_bytes=max_checkpoint_bytes,
            on_stage=show,
        )
    show_manifest(output, manifest, as_json)


def _parse_setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InvalidInputError(f"--set takes KEY=VALUE, not {text!r}.")
    return key.strip().replace("-", "_"), value.strip()
