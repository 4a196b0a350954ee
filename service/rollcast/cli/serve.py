import json
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcast.cli.options import JsonFlag
from rollcast.settings import Settings
from rollcast.utils.system import reuse_message_buffers

if TYPE_CHECKING:
    from rollcast.server.server import Server


def serve(
    settings: Settings,
    policies: Annotated[
        list[Path] | None, typer.Argument(help="Policy files, each served under its stem.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Serve actions over gRPC and render jobs over HTTP, with local workers.

    Example: rollcast serve breakout.onnx --workers 2
    """
    run_server(settings, policies or [], as_json)


def run_server(
    settings: Settings,
    policies: Sequence[Path],
    as_json: bool,
    then: Callable[["Server"], Awaitable[None]] | None = None,
) -> None:
    reuse_message_buffers()
    from rollcast.server.server import Server

    async def when_ready(server: Server) -> None:
        addresses = {"gRPC": server.grpc, "HTTP": server.http}
        if as_json:
            print(json.dumps({name.lower(): each for name, each in addresses.items()}), flush=True)
        else:
            lines = [f"{name}   {each}" for name, each in addresses.items() if each]
            print(*lines, "Ctrl-C stops it.", sep="\n", flush=True)
        if then:
            await then(server)

    settings.start_logging()
    Server(settings, policies).run(when_ready)
