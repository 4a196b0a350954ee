"""The commands that list a server's policies, and roll their versions out."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import click
from pydantic import Field

from rollcast.cli.options import ModelCommand, json_option
from rollcast.cli.remote import ClientSettings, job_progress, print_warnings
from rollcast.cli.report import GATE_FAILED, print_table, short_time
from rollcast.errors import InvalidInputError
from rollcast.rendering.spec import EvalSpec
from rollcast_client.promotion import EPISODES, RECORDINGS

if TYPE_CHECKING:
    from rollcast_client.http_client import Document

_LATEST = "latest"
_RIGHTS = {"admin": "admin token", "manage": "manage token", "open": "no token"}

_name_argument = click.argument("name", help="A policy's name.")
_alias_option = click.option("--alias", default=_LATEST, help="The alias to move.")
_if_match_option = click.option(
    "--if-match", metavar="ETAG", help="Refuse unless the alias still has this ETag."
)
_other_spaces_option = click.option(
    "--force", is_flag=True, help="Accept a version whose spaces differ from the live one's."
)


class GateSpec(EvalSpec):
    """The episodes that a gate plays. It plays more by default than a job does."""

    episodes: int = Field(EPISODES, description="How many episodes each version plays.", ge=1)


@click.group(no_args_is_help=False)
def policies() -> None:
    """List, split, promote and roll back a server's policies.

    Example: rollcast policies split npc latest=95 canary=5
    """


policies.command_class = ModelCommand


@policies.command("list")
@json_option
def list_policies(server: ClientSettings, as_json: bool) -> None:
    """List the policies, with their aliases.

    Example: rollcast policies list
    """
    client = server.connect()
    listed = [each | client.versions(each["name"]) for each in client.policies()]
    if as_json:
        print(json.dumps(listed, indent=2))
        return
    rows = [["name", "versions", "latest", "other aliases"]]
    for each in listed:
        aliases = _aliases(each) | dict.fromkeys(each.get("unreadable", ()), "unreadable")
        latest = aliases.pop(_LATEST, "none")
        others = "; ".join(f"{alias}: {target}" for alias, target in aliases.items())
        rows.append([each["name"], str(len(each["versions"])), latest, others])
    print_table(rows)


@policies.command
@_name_argument
@click.option("--minutes", type=int, default=10, metavar="N", help="Minutes of traffic to count.")
@click.option("--limit", type=int, default=10, metavar="N", help="How many past moves to show.")
@json_option
def show(name: str, minutes: int, limit: int, server: ClientSettings, as_json: bool) -> None:
    """Show a policy's aliases, each version's live traffic, and the history.

    Example: rollcast policies show npc
    """
    client = server.connect()
    listed, live = client.versions(name), client.stats(name, minutes=minutes)
    history = client.history(name, limit=limit)
    unreadable = listed.get("unreadable", {}) | history.get("unreadable", {})
    print_warnings(unreadable.values())
    etags = {alias: client.policy(f"{name}@{alias}")["etag"] for alias in listed["aliases"]}
    if as_json:
        more = {"etags": etags, "live": live, "history": history["history"]}
        print(json.dumps({"name": name} | listed | more, indent=2))
        return
    aliases = ([alias, target, etags[alias]] for alias, target in _aliases(listed).items())
    print_table([["alias", "points at", "ETag"], *aliases])
    source = f"from {live['processes']} Act process{'es' * (live['processes'] != 1)}"
    print(f"\nLive traffic in the last {minutes} minutes, {source}:")
    print_table(list(_version_rows(listed, live["versions"])))
    if not live["processes"]:
        print("There was no traffic, or the Act servers may not write to the store.")
    if history["history"]:
        print()
        headings = ["when (UTC)", "alias", "action", "from", "to", "right", "note"]
        print_table([headings, *map(_history_row, history["history"])])


@policies.command
@_name_argument
@click.argument(
    "weights", nargs=-1, required=True, help="VERSION=WEIGHT. An alias may stand for its version."
)
@_alias_option
@_other_spaces_option
@_if_match_option
@json_option
def split(
    name: str,
    weights: Sequence[str],
    alias: str,
    force: bool,
    if_match: str | None,
    server: ClientSettings,
    as_json: bool,
) -> None:
    """Share an alias's agents between versions. Each agent follows at its next reset.

    Example: rollcast policies split npc latest=95 canary=5
    """
    shares = _parse_weights(weights)
    moved = server.connect().split(name, shares, alias=alias, force=force, if_match=if_match)
    _print_move(moved, alias, as_json)


@policies.command
@click.argument("policy", help="name@version or name@alias.")
@click.argument("version", required=False, help="In place of the part after the @.")
@_alias_option
@click.option(
    "--recordings",
    type=click.IntRange(1),
    metavar="N",
    help=f"Replay this many recordings for --gate-min-agreement. [{RECORDINGS}]",
)
@_other_spaces_option
@_if_match_option
@json_option
def promote(
    policy: str,
    version: str | None,
    alias: str,
    recordings: int | None,
    force: bool,
    if_match: str | None,
    server: ClientSettings,
    gate: GateSpec,
    as_json: bool,
) -> None:
    """Point an alias at a version. With a gate, first compare it with the live one on the server.

    \b
    Example: rollcast policies promote npc@canary --gate-max-regression 5
             rollcast policies promote npc@canary --gate-min-agreement 0.9
    """
    if ("@" in policy) == (version is not None):
        name = policy.partition("@")[0]
        raise InvalidInputError(f"Name one version or alias to promote, as in {name}@canary.")
    with job_progress() as on_progress:
        outcome = server.connect().promote(
            f"{policy}@{version}" if version else policy,
            alias=alias,
            recordings=recordings,
            force=force,
            if_match=if_match,
            on_progress=on_progress,
            **gate.model_dump(mode="json", include=gate.model_fields_set),
        )
    print_warnings({text for job in outcome["jobs"] for text in job["result"].get("warnings", ())})
    if as_json:
        print_warnings((outcome["policy"] or {}).get("warnings", ()))
        print(json.dumps(outcome, indent=2))
    else:
        _print_gate(outcome, alias)
    if not outcome["promoted"]:
        sys.exit(GATE_FAILED)


@policies.command
@_name_argument
@click.option("--to", metavar="VERSION", help="Go to this version, or to this alias's.")
@_alias_option
@click.option("--force", is_flag=True, help="Also move living agents now, resetting their memory.")
@_if_match_option
@json_option
def rollback(
    name: str,
    to: str | None,
    alias: str,
    force: bool,
    if_match: str | None,
    server: ClientSettings,
    as_json: bool,
) -> None:
    """End a split, or else go back to the version before.

    Example: rollcast policies rollback npc --force
    """
    moved = server.connect().rollback(name, to=to, alias=alias, force=force, if_match=if_match)
    _print_move(moved, alias, as_json)
    if not (force or as_json):
        print("Living agents follow at their next reset. To move them now, add --force.")


@policies.command
@click.argument("policy", help="name, or name@alias for only that alias.")
def remove(policy: str, server: ClientSettings) -> None:
    """Remove a policy with its versions and its history, or one of its aliases.

    Its jobs and its recordings stay.

    Example: rollcast policies remove npc@canary
    """
    name, at, alias = policy.partition("@")
    if at:
        server.connect().remove_alias(name, alias)
    else:
        server.connect().remove_policy(name)


def _parse_weights(texts: Sequence[str]) -> dict[str, float]:
    weights: dict[str, float] = {}
    for text in filter(None, (part.strip() for each in texts for part in each.split(","))):
        label, _, number = text.partition("=")
        if (label := label.strip()) in weights:
            raise InvalidInputError(f"{label} has two weights.")
        try:
            weights[label] = float(number.removesuffix("%"))
        except ValueError:
            raise InvalidInputError(f"A weight is VERSION=NUMBER, not {text!r}.") from None
    return weights


def _print_move(moved: "Document", alias: str, as_json: bool) -> None:
    print_warnings(moved.get("warnings", ()))
    text = f"{moved['name']}@{alias} is now {_aliases(moved)[alias]}"
    print(json.dumps(moved, indent=2) if as_json else text)


def _print_gate(outcome: "Document", alias: str) -> None:
    from rollcast.rendering.result import Result
    from rollcast.rendering.tables import as_text, report

    for job in outcome["jobs"]:
        result = Result.model_validate(job["result"] | {"gate": None}, extra="ignore")
        label = f"{result.replay.recording}: " if result.replay else ""
        print(label + as_text(report(result, result.comparisons)))
    if replays := [job["result"]["replay"] for job in outcome["jobs"] if "replay" in job["result"]]:
        steps, differing = (sum(r[key] for r in replays) for key in ("steps", "differing_steps"))
        print(f"In all, it agrees on {steps - differing:,} of {steps:,} steps.")
    if not outcome["promoted"]:
        print(f"The gate failed, so {alias} has not moved.", *outcome["reasons"])
        return
    if outcome["jobs"]:
        print("The gate passed.")
    _print_move(outcome["policy"], alias, as_json=False)


def _aliases(policy: "Document") -> dict[str, str]:
    splits = policy.get("splits", {})
    return {a: _target_text(v, splits.get(a, {})) for a, v in policy["aliases"].items()}


def _target_text(version: str, weights: Mapping[str, float]) -> str:
    total = sum(weights.values())
    return ", ".join(f"{v} {100 * w / total:.4g}%" for v, w in weights.items()) or version


def _version_rows(listed: "Document", live: "Document") -> Iterator[list[str]]:
    yield [
        *("version", "uploaded (UTC)", "agents", "actions", "p50 / p99 ms", "errors"),
        *("episodes", "mean return ± std"),
    ]
    for each in listed["versions"]:
        cells = [""] * 6
        if stats := live.get(each["version"]):
            cells[:2] = f"{stats['agents']:,}", f"{stats['actions']:,} ({stats['share']:.1%})"
            if stats["requests"]:
                cells[2] = f"{stats['p50_ms']:.3g} / {stats['p99_ms']:.3g}"
            cells[3:5] = f"{stats['errors']:,}", f"{stats['episodes']:,}"
            if stats["episodes"]:
                cells[5] = f"{stats['mean_return']:.5g} ± {stats['return_std']:.3g}"
        yield [each["version"], short_time(each["uploaded_at"]), *cells]


def _history_row(change: "Document") -> list[str]:
    before, after = (
        _target_text(target["version"], target.get("weights", {})) if target else "none"
        for target in (change["before"], change["after"])
    )
    action = "forced " * change["forced"] + change["action"]
    right = _RIGHTS.get(change["right"], "command line")
    note = json.dumps(change["note"], ensure_ascii=False)[1:-1]  # Escapes control characters.
    return [short_time(change["at"]), change["alias"], action, before, after, right, note]
