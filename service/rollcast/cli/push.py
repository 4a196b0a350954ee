import json
from pathlib import Path
from typing import Annotated

import typer

from rollcast.cli.options import JsonFlag
from rollcast.errors import RollcastError, UnavailableError
from rollcast.files import read_file

_TIMEOUT_SECONDS = 300


def push(
    file: Annotated[Path, typer.Argument(help="A policy file.")],
    name: Annotated[
        str | None, typer.Option(envvar="ROLLCAST_NAME", help="By default, the file's stem.")
    ] = None,
    url: Annotated[
        str, typer.Option(envvar="ROLLCAST_URL", help="The server's HTTP address.")
    ] = "http://127.0.0.1:8000",
    token: Annotated[
        str | None, typer.Option(envvar="ROLLCAST_TOKEN", help="The server's token.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Upload a policy file to a server.

    Example: rollcast push breakout.onnx --url http://127.0.0.1:8000
    """
    from urllib.error import HTTPError
    from urllib.parse import quote
    from urllib.request import Request, urlopen

    base = (url if "://" in url else f"http://{url}").rstrip("/")
    address = f"{base}/policies/{quote(name or file.stem, safe='')}"
    request = Request(
        address, read_file(file), {"Content-Type": "application/octet-stream"}, method="PUT"
    )
    if token:
        request.add_unredirected_header("Authorization", f"Bearer {token}")
    try:
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            policy = json.load(response)
    except HTTPError as error:
        is_problem = error.headers.get_content_type() == "application/problem+json"
        raise RollcastError(
            json.load(error)["detail"] if is_problem else f"{base}: {error}"
        ) from None
    except OSError as error:
        reason = getattr(error, "reason", error)
        raise UnavailableError(
            f"Cannot upload to {base}: {reason}. Check --url and --token."
        ) from None
    print(json.dumps(policy, indent=2) if as_json else f"{policy['name']}@{policy['version']}")
