"""The `rollcast` command: which subcommands there are, and how errors become exit statuses."""

import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from rollcast.cli.environment import set_library_defaults
from rollcast.errors import RollcastError, format_error

COMMANDS = {
    "export": ("local", "Convert a checkpoint to a checked policy file."),
    "inspect": ("local", "Show a policy file's manifest."),
    "render": ("local", "Play episodes into a video, with no server."),
    "evaluate": ("local", "Compare policies or checkpoints on the same seeds."),
    "replay": ("local", "Make a video from a trace, without its policy."),
    "serve": ("server", "Serve actions over gRPC, and jobs over HTTP."),
    "demo": ("server", "Serve the bundled policies, with a first video."),
    "worker": ("server", "Run one render worker."),
    "bench": ("bench", "Measure what a policy's actions cost a game."),
    "push": ("remote", "Upload a policy file to a server."),
    "policies": ("policies", "List, split, promote and roll back a server's policies."),
    "recordings": ("recordings", "List and download a server's recordings of live play."),
    "jobs": ("remote", "Submit, follow, list and download a server's jobs."),
}
"""Each command's module in this package, and its summary."""


class _LazyGroup(click.Group):
    """A group that lists placeholders, and imports a command only when it is chosen."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if (name := args[0]) in COMMANDS:
            module, _ = COMMANDS[name]
            return name, getattr(import_module(f"rollcast.cli.{module}"), name), args[1:]
        return super().resolve_command(ctx, args)


_ROLLCAST = _LazyGroup(
    commands=[click.Command(name, short_help=summary) for name, (_, summary) in COMMANDS.items()],
    help="Export trained RL agents, serve their actions, and render their episodes.\n\n"
    "Example: rollcast render logs/ppo/CartPole-v1_1 -o cartpole.mp4",
    epilog="Every setting is also a variable: --grpc-port is ROLLCAST_GRPC_PORT.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def main() -> NoReturn:
    """Run the command line. Exit with 1 for an error, 2 for wrong usage, 3 for a failed gate."""
    set_library_defaults()
    # As an exception, so that partial files are removed on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        sys.exit(_ROLLCAST.main(sys.argv[1:] or ["--help"], "rollcast", standalone_mode=False))
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except click.ClickException as error:
        _fail(f"{error.format_message()} See --help.", 2)
    except Exception as error:
        if os.environ.get("ROLLCAST_DEBUG"):
            raise
        hint = "" if isinstance(error, RollcastError) else "\nROLLCAST_DEBUG=1 shows where."
        _fail(format_error(error) + hint, 1)


def _fail(message: str, status: int) -> NoReturn:
    print(f"rollcast: {message}", file=sys.stderr)
    sys.exit(status)
