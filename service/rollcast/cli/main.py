"""The `rollcast` command."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import typer

from rollcast.cli.options import with_models
from rollcast.cli.process import set_library_defaults
from rollcast.errors import RollcastError, one_line

COMMANDS = ("export", "inspect", "render", "evaluate", "replay", "serve", "worker", "push", "demo")


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Export trained RL agents, serve their actions, and render their episodes.",
        epilog="Every option is also a variable: --grpc-port is ROLLCAST_GRPC_PORT.",
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name in COMMANDS:
        app.command(name)(with_models(getattr(import_module(f"rollcast.cli.{name}"), name)))
    return app


def main() -> NoReturn:
    set_library_defaults()
    # As an exception, so that partial files are removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(build_app()(sys.argv[1:] or ["--help"], "rollcast", standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See --help.", 2)
    except Exception as error:
        if os.environ.get("ROLLCAST_DEBUG"):
            raise
        hint = "" if isinstance(error, RollcastError) else "\nROLLCAST_DEBUG=1 shows where."
        _fail(one_line(error) + hint, 1)


def _fail(message: str, status: int) -> NoReturn:
    print(f"rollcast: {message}", file=sys.stderr)
    sys.exit(status)
