import json
from pathlib import Path
from typing import Annotated

import typer

from rollcast.cli.options import JsonFlag
from rollcast.cli.remote import Remote


def push(
    file: Annotated[Path, typer.Argument(help="A policy file.")],
    remote: Remote,
    name: Annotated[
        str | None, typer.Option(envvar="ROLLCAST_NAME", help="By default, the file's stem.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Upload a policy file to a server.

    Example: rollcast push breakout.onnx --url http://127.0.0.1:8000
    """
    policy = remote.connect().push(file, name)
    print(json.dumps(policy, indent=2) if as_json else f"{policy['name']}@{policy['version']}")
