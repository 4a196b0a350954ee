"""The shared way from any checkpoint to a checked policy file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

from rollcast.agents import Mode
from rollcast.episodes.environments import Environment
from rollcast.episodes.play import MasksMissingError, Player
from rollcast.errors import InvalidInputError, MissingPackageError, RollcastError, one_line
from rollcast.files import replacing
from rollcast.policy.file import with_manifest
from rollcast.policy.manifest import Manifest, PlayCheck
from rollcast.policy.policy import Policy
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES, Trust
from rollcast_exporters.check import check_graph
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.context import Context
from rollcast_exporters.frameworks import detect
from rollcast_exporters.graph import PolicyGraph, to_onnx
from rollcast_exporters.source import Framework, Source

_TRIAL_STEPS = 2000


def export(
    checkpoint: Path,
    output: Path,
    *,
    env: str | None = None,
    framework: str | None = None,
    overrides: Mapping[str, str] | None = None,
    trust: Trust = Trust(),
    max_bytes: int = DEFAULT_CHECKPOINT_BYTES,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Manifest:
    """Write `output` only if the graph matches the source network."""
    on_stage("Reading the checkpoint")
    context = Context(open_checkpoint(checkpoint, max_bytes), env, overrides or {}, trust)
    if output.exists() and output.samefile(context.checkpoint.path):
        raise InvalidInputError(f"{output} is the checkpoint itself. Write to another file.")
    with replacing(output) as scratch:
        reader = detect(context.checkpoint, framework)
        source = _read(reader, context)
        graph = PolicyGraph(source)
        manifest = _manifest(source, graph, context, reader)

        on_stage("Converting to ONNX")
        model = to_onnx(graph)
        policy = Policy(with_manifest(model, manifest), f"the export of {checkpoint}")

        on_stage("Playing a trial episode")
        player, played = _trial(policy, context)

        on_stage("Checking the graph against its source")
        results = {
            "checked": check_graph(policy, graph, source, player),
            "played": played,
            "provenance": context.provenance(reader.name, source.algorithm),
        }
        manifest = manifest.model_copy(update=results)
        scratch.write_bytes(with_manifest(model, manifest))
    return manifest


def _read(framework: Framework, context: Context) -> Source:
    try:
        return framework.read(context)
    except RollcastError:
        raise
    except Exception as error:  # Any part of an untrusted file can be missing or misshapen.
        cause = f"it has no {error}" if isinstance(error, KeyError) else one_line(error)
        raise InvalidInputError(
            f"{context.checkpoint} is damaged, or is a kind of {framework.name} checkpoint that "
            f"is not supported: {cause}"
        ) from error


def _manifest(
    source: Source, graph: PolicyGraph, context: Context, framework: Framework
) -> Manifest:
    mode = context.setting("mode", source.default_mode, choices=("greedy", "sample"))
    return Manifest(
        observation_space=source.observation_space,
        action_space=source.action_space,
        action_names=source.action_names,
        environment=source.recipe,
        pipeline=tuple(graph.pipeline),
        state_size=source.state_size,
        takes_mask=source.takes_mask,
        choice=source.choice,
        default_mode=cast(Mode, mode),
        provenance=context.provenance(framework.name, source.algorithm),
    )


def _trial(policy: Policy, context: Context) -> tuple[Player | None, PlayCheck | None]:
    """One short episode, if the environment is at hand. The notes already say why it is not."""
    try:
        environment = Environment.find(policy.manifest.environment, context.trust)
    except (InvalidInputError, MissingPackageError):
        return None, None
    player = Player(policy, environment, None, _TRIAL_STEPS)
    try:
        (episode,) = player.play([0])
    except (MissingPackageError, MasksMissingError) as error:
        context.note(str(error))
        return None, None
    return player, PlayCheck(
        environment=environment.id,
        seed=episode.seed,
        mode=policy.manifest.default_mode,
        score=round(episode.score, 3),
        steps=episode.steps,
        ended_by=episode.ended_by,
    )
