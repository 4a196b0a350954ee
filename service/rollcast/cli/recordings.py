"""The commands for a server's recordings of live play."""

import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rollcast.cli.options import PATH, ModelCommand, json_option
from rollcast.cli.remote import ClientSettings
from rollcast.cli.report import print_table, short_time

if TYPE_CHECKING:
    from rollcast_client.http_client import Document

_HEADINGS = ["id", "policy", "started (UTC)", "agent", "steps", "return", "ended by"]

_id_argument = click.argument("recording_id", metavar="RECORDING", help="A recording's id.")


@click.group(no_args_is_help=False)
def recordings() -> None:
    """List, download and remove a server's recordings of live play.

    Example: rollcast recordings list --policy npc
    """


recordings.command_class = ModelCommand


@recordings.command("list")
@click.option("--limit", type=click.IntRange(1), default=20, metavar="N", help="How many to list.")
@click.option("--policy", help="List only those of a name, name@version or name@alias.")
@json_option
def list_recordings(limit: int, policy: str | None, server: ClientSettings, as_json: bool) -> None:
    """List the newest recordings. `rollcast jobs submit --recording` replays one.

    Example: rollcast recordings list --limit 100
    """
    newest = list(islice(server.connect().recordings(policy), limit))
    if as_json:
        print(json.dumps(newest, indent=2))
    elif newest:
        print_table([_HEADINGS, *map(_row, newest)])
    else:
        whose = f" of {policy}" if policy else ""
        print(f"There are no recordings{whose}. A server makes them with --record.")


@recordings.command
@_id_argument
@click.option("-o", "--output", type=PATH, required=True, help="The .npz file to write.")
def download(recording_id: str, output: Path, server: ClientSettings) -> None:
    """Save a recording's arrays, for numpy.load.

    Example: rollcast recordings download 1a2acbd428196489b4d33942 -o episode.npz
    """
    server.connect().download_recording(recording_id, output)


@recordings.command
@_id_argument
def remove(recording_id: str, server: ClientSettings) -> None:
    """Remove a recording.

    Example: rollcast recordings remove 1a2acbd428196489b4d33942
    """
    server.connect().remove_recording(recording_id)


def _row(each: "Document") -> list[str]:
    if "error" in each:
        return [each["id"], *[""] * (len(_HEADINGS) - 2), each["error"]]
    return [
        each["id"],
        f"{each['policy']}@{each['version']}",
        short_time(each["started_at"]),
        str(each["agent_id"]),
        f"{each['steps']:,}",
        "" if each["episode_return"] is None else f"{each['episode_return']:.5g}",
        each["ended_by"] or "",
    ]
