"""Results and manifests, printed for people or as JSON."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.errors import RollcastError
from rollcast.utils.table import format_table

if TYPE_CHECKING:
    from rollcast.policy.manifest import CandidateScore, Manifest
    from rollcast.rendering.result import Result

GATE_FAILED = 3
_MAX_LISTED_CANDIDATES = 8
_REFERENCES = {
    None: "its source",
    "framework": "the framework's own actions",
    "original_file": "the original file",
    "own_module": "your own module",
    "reconstruction": "Rollcast's reconstruction of the network (not the framework itself)",
}


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print rows in aligned columns."""
    print(format_table(rows))


def short_time(timestamp: str) -> str:
    """An ISO time in UTC, to the second."""
    return timestamp[:19].replace("T", " ")


def print_manifest(file: Path, version: str, manifest: "Manifest", as_json: bool) -> None:
    """Print what a policy file says about itself."""
    if as_json:
        print(manifest.model_dump_json(indent=2))
    else:
        print_table([("policy", f"{file}, version {version}"), *_manifest_rows(manifest)])
        _print_candidates(manifest.provenance.candidates)


def print_result(result: "Result", as_json: bool, text: str | None = None) -> None:
    """Print a job's result, or `text` for it. Then fail if a video diverged, or the gate failed."""
    from rollcast.rendering.tables import as_text, report

    if as_json:
        print(result.model_dump_json(indent=2))
    else:
        print(text or as_text(report(result, result.comparisons)))
    if result.diverged:
        first, more = result.diverged[0], len(result.diverged) - 1
        raise RollcastError(
            f"The simulator diverged from the recording by step {first.step} of seed {first.seed}"
            f"{f', and in {more} more episodes' if more else ''}. The video shows what the "
            "recorded actions do now. Check the simulator's version, and that it obeys its seed."
        )
    if result.gate and not result.gate.passed:
        sys.exit(GATE_FAILED)


def _print_candidates(candidates: Sequence["CandidateScore"]) -> None:
    if not candidates:
        return
    outcomes = ["chosen", "tied", "lost", "failed"]
    ordered = sorted(
        candidates,
        key=lambda each: (outcomes.index(each.outcome), -each.episodes, -(each.mean_return or 0)),
    )
    keys = list(dict.fromkeys(key for each in candidates for key in each.settings))
    rows = [[*keys, "mean return", "random", "episodes", "step limit", ""]]
    for each in ordered[:_MAX_LISTED_CANDIDATES]:
        numbers = (each.mean_return, each.random_return, each.episodes, each.max_steps)
        shown = ["-" if each.error or number is None else f"{number:.5g}" for number in numbers]
        mark = "" if each.outcome == "lost" else each.outcome
        rows.append([*(each.settings.get(key, "-") for key in keys), *shown, mark])
    print()
    print_table(rows)
    if unlisted := ordered[_MAX_LISTED_CANDIDATES:]:
        tied = sum(each.outcome == "tied" for each in unlisted)
        print(f"... and {len(unlisted)} more, {tied} of them tied; --json lists them all")


def _manifest_rows(manifest: "Manifest") -> Iterator[tuple[str, str]]:
    origin, checked, played = manifest.provenance, manifest.checked, manifest.played
    files = ", ".join((origin.source, *origin.read))
    names = f": {' '.join(manifest.action_names)}" if manifest.action_names else ""
    yield "source", f"{origin.framework} {origin.algorithm}, {files}"
    yield "environment", manifest.environment.id or "none"
    yield "observes", str(manifest.observation_space)
    for each in manifest.pipeline:
        if each.steps:
            yield "pipeline", f"{each.name}: {', '.join(step.step for step in each.steps)}"
    rule = manifest.choice.rule
    yield "acts", f"{manifest.action_space}{names}"
    yield "chooses", f"{manifest.default_mode} by default; samples by the {rule} rule"
    if manifest.state_size:
        yield "remembers", f"{manifest.state_size} numbers per agent"
    if manifest.takes_mask:
        yield "takes" if manifest.mask_is_optional else "needs", "an action mask"
    yield from (("assumed", f"{each.key}={each.value} ({each.reason})") for each in origin.assumed)
    yield from (("set", f"{key}={value}") for key, value in origin.overridden.items())
    yield from (("note", note) for note in origin.notes)
    check = trial = "no"
    if checked:
        inputs = f"{checked.rows} {checked.sequence} and extreme inputs"
        check = f"matches {_REFERENCES[checked.compared_with]} on {inputs}"
        check += f", largest error {checked.largest_error:g}"
    if played:
        details = f"seed {played.seed}, {played.mode}, ended by {played.ended_by}"
        trial = f"scored {played.score:g} in {played.steps} steps ({details})"
    yield "checked", check
    yield "played", trial
    if manifest.warning:
        yield "warning", manifest.warning
    elif played and (baseline := played.baseline):
        doubt = "; too short to tell which is better" if baseline.verdict == "inconclusive" else ""
        yield "compared", baseline.summary + doubt
