from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rollcast.cli.options import JsonFlag
from rollcast.cli.terminal import print_table
from rollcast_client.files import read_file

if TYPE_CHECKING:
    from rollcast.policy.manifest import Manifest


def inspect(
    file: Annotated[Path, typer.Argument(help="A policy file.")], as_json: JsonFlag = False
) -> None:
    """Show a policy file's manifest.

    Example: rollcast inspect cartpole.onnx --json
    """
    from rollcast.policy.file import read_manifest

    show_manifest(file, read_manifest(read_file(file), str(file)), as_json)


def show_manifest(file: Path, manifest: "Manifest", as_json: bool) -> None:
    from rollcast.policy.file import version_of

    if as_json:
        print(manifest.model_dump_json(indent=2))
    else:
        print_table(
            [("policy", f"{file}, version {version_of(read_file(file))}"), *_rows(manifest)]
        )


def _rows(manifest: "Manifest") -> list[tuple[str, str]]:
    origin, checked, played = manifest.provenance, manifest.checked, manifest.played
    names = f": {' '.join(manifest.action_names)}" if manifest.action_names else ""
    rows = [
        (
            "source",
            f"{origin.framework} {origin.algorithm}, {', '.join((origin.source, *origin.read))}",
        ),
        ("environment", manifest.environment.id or "none"),
        ("observes", str(manifest.observation_space)),
        *(
            ("pipeline", f"{declared.name}: {', '.join(step.step for step in declared.steps)}")
            for declared in manifest.pipeline
            if declared.steps
        ),
        ("acts", f"{manifest.action_space}{names}"),
        (
            "chooses",
            f"{manifest.default_mode} by default; samples by the {manifest.choice.rule} rule",
        ),
    ]
    if manifest.state_size:
        rows.append(("remembers", f"{manifest.state_size} numbers an agent"))
    if manifest.takes_mask:
        rows.append(("needs", "an action mask"))
    rows += [("assumed", f"{each.key}={each.value} ({each.reason})") for each in origin.assumed]
    rows += [("set", f"{key}={value}") for key, value in origin.overridden.items()]
    rows += [("note", note) for note in origin.notes]
    check = "no"
    if checked:
        check = (
            f"matches its source on {checked.rows} {checked.sequence} and extreme inputs, "
            f"largest error {checked.largest_error:g}"
        )
    trial = "no"
    if played:
        trial = (
            f"scored {played.score:g} in {played.steps} steps "
            f"(seed {played.seed}, {played.mode}, ended by {played.ended_by})"
        )
    return [*rows, ("checked", check), ("played", trial)]
