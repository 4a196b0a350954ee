"""The shared way from any checkpoint to a checked policy file."""

from collections.abc import Callable
from pathlib import Path
from typing import cast

from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError, MissingPackageError, RollcastError, format_error
from rollcast.policy.file import with_manifest
from rollcast.policy.manifest import Manifest, PlayCheck
from rollcast.policy.policy import Policy
from rollcast.policy.transforms import UnknownWordError
from rollcast.rollout.runner import EpisodeRunner
from rollcast.rollout.sources import MasksMissingError
from rollcast_client.files import atomic_write
from rollcast_client.types import Mode
from rollcast_exporters.check import check_graph
from rollcast_exporters.context import Context
from rollcast_exporters.graph import PolicyGraph, to_onnx
from rollcast_exporters.source import Framework, Source, rehearse

_TRIAL_STEPS = 2000


def export(
    context: Context, framework: Framework, output: Path, on_stage: Callable[[str], None]
) -> Manifest:
    """Write `output` only if the graph matches the source network."""
    checkpoint = context.checkpoint
    if output.exists() and checkpoint.path.exists() and output.samefile(checkpoint.path):
        raise InvalidInputError(f"{output} is the checkpoint itself. Write to another file.")
    with atomic_write(output) as scratch:
        source = _read(framework, context)
        rehearse(source.network, source.surroundings, source.state_size)
        graph = PolicyGraph(source)
        manifest = _manifest(source, graph, context, framework)

        on_stage("Converting to ONNX")
        model = source.finish(to_onnx(graph))
        policy = Policy(with_manifest(model, manifest), f"the export of {checkpoint}")

        on_stage("Playing a trial episode")
        player, played = _trial(policy, context) if source.kind == "policy" else (None, None)

        on_stage("Checking the graph against its source")
        results = {
            "checked": check_graph(policy, graph, source, player),
            "played": played,
            "provenance": context.provenance(framework.name, source.algorithm),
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
        cause = f"it has no {error}" if isinstance(error, KeyError) else format_error(error)
        raise InvalidInputError(
            f"{context.checkpoint} is damaged, or is a kind of {framework.name} checkpoint that "
            f"is not supported: {cause}"
        ) from error


def _manifest(
    source: Source, graph: PolicyGraph, context: Context, framework: Framework
) -> Manifest:
    mode = context.setting("mode", source.default_mode, choices=("greedy", "sample"))
    return Manifest(
        kind=source.kind,
        observation_space=source.surroundings.observation_space,
        action_space=source.action_space,
        action_names=source.surroundings.scene.action_names,
        environment=source.surroundings.scene.recipe,
        pipeline=tuple(graph.pipeline),
        state_size=source.state_size,
        takes_mask=source.takes_mask,
        mask_is_optional=source.mask_is_optional,
        choice=source.choice,
        default_mode=cast(Mode, mode),
        provenance=context.provenance(framework.name, source.algorithm),
    )


def _trial(policy: Policy, context: Context) -> tuple[EpisodeRunner | None, PlayCheck | None]:
    """One short episode, if the environment is at hand. The notes already say why it is not."""
    try:
        environment = EnvFactory.resolve(policy.manifest.environment, context.allow_list)
    except (InvalidInputError, MissingPackageError):
        return None, None
    player = EpisodeRunner(policy, environment, None, _TRIAL_STEPS)
    try:
        (episode,) = player.run([0])
    except (MissingPackageError, MasksMissingError, UnknownWordError) as error:
        context.note(str(error))
        return None, None
    return player, PlayCheck(
        environment=environment.id,
        seed=episode.seed,
        mode=policy.manifest.default_mode,
        score=round(episode.episode_return, 3),
        steps=episode.steps,
        ended_by=episode.ended_by,
    )
