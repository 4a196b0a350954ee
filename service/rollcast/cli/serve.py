import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcast.cli.options import JsonFlag
from rollcast.cli.terminal import start_logging
from rollcast.settings import Backing, Limits, Serving, Trust

if TYPE_CHECKING:
    from rollcast.cli.stack import Running


def serve(
    serving: Serving,
    backing: Backing,
    trust: Trust,
    limits: Limits,
    policies: Annotated[
        list[Path] | None, typer.Argument(help="Policy files, each served under its stem.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve actions over gRPC and render jobs over HTTP, with local workers.

    Example: rollcast serve breakout.onnx --workers 2
    """
    from rollcast.cli.stack import run_stack

    async def when_ready(running: "Running") -> None:
        announce(running, as_json)

    start_logging()
    run_stack(policies or [], serving, backing, trust, limits, when_ready)


def announce(running: "Running", as_json: bool) -> None:
    if as_json:
        print(json.dumps({"grpc": running.grpc, "http": running.http}), flush=True)
    else:
        print(f"gRPC   {running.grpc}\nHTTP   {running.http}\nCtrl-C stops it.", flush=True)
