"""The `rollcast` command."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import typer

from rollcast.cli.process import set_library_defaults
from rollcast.errors import RollcastError, format_error

COMMANDS = {
    "export": "Turn a checkpoint into a checked policy file.",
    "inspect": "Show a policy file's manifest.",
    "render": "Play episodes into a video, with no server.",
    "evaluate": "Score policies or checkpoints on the same seeds.",
    "replay": "Film a trace again, without its policy.",
    "serve": "Serve actions over gRPC, and jobs over HTTP.",
    "demo": "Serve the bundled policies, with a first video.",
    "worker": "Run one render worker.",
    "push": "Upload a policy file to a server.",
    "jobs": "Submit, follow, list and download a server's jobs.",
}


def build_app(wanted: str) -> typer.Typer:
    """Only the command that is wanted is imported, so that help comes quickly."""
    app = _app(
        "Export trained RL agents, serve their actions, and render their episodes.\n\n"
        "Example: rollcast render logs/ppo/CartPole-v1_1 -o cartpole.mp4"
    )
    for name, summary in COMMANDS.items():
        if name != wanted:
            app.command(name, short_help=summary)(lambda: None)
            continue
        from rollcast.cli.options import add_command

        module = import_module(f"rollcast.cli.{name}")
        if subcommands := getattr(module, "SUBCOMMANDS", None):
            app.add_typer(group := _app(module.__doc__ or summary), name=name)
            for subname, command in subcommands.items():
                add_command(group, subname, command)
        else:
            add_command(app, name, getattr(module, name))
    return app


def main() -> NoReturn:
    set_library_defaults()
    # As an exception, so that partial files are removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    arguments = sys.argv[1:] or ["--help"]
    wanted = next((each for each in arguments if not each.startswith("-")), "")
    try:
        sys.exit(build_app(wanted)(arguments, "rollcast", standalone_mode=False))
    except typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See --help.", 2)
    except Exception as error:
        if os.environ.get("ROLLCAST_DEBUG"):
            raise
        hint = "" if isinstance(error, RollcastError) else "\nROLLCAST_DEBUG=1 shows where."
        _fail(format_error(error) + hint, 1)


def _app(summary: str) -> typer.Typer:
    return typer.Typer(
        help=summary,
        epilog="Every setting is also a variable: --grpc-port is ROLLCAST_GRPC_PORT.",
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        pretty_exceptions_enable=False,
    )


def _fail(message: str, status: int) -> NoReturn:
    print(f"rollcast: {message}", file=sys.stderr)
    sys.exit(status)
