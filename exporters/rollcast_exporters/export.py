"""Exporting: from a checkpoint or a torch module to a checked policy file."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path

from torch import nn

from rollcast.errors import InvalidInputError, RollcastError
from rollcast.policy.file import with_manifest
from rollcast.policy.manifest import FORMAT_VERSION, Manifest
from rollcast.policy.policy import Policy
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES
from rollcast_client.files import atomic_write
from rollcast_exporters.candidates import decide
from rollcast_exporters.checkpoint import Checkpoint, open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.frameworks import detect, torch_module
from rollcast_exporters.importer import Importer, dry_run
from rollcast_exporters.locate import download, locate
from rollcast_exporters.onnx.convert import PolicyGraph, to_onnx
from rollcast_exporters.onnx.verify import check_graph
from rollcast_exporters.trial import UNPLAYABLE, playable_env, run_trial

AnyPath = str | PathLike[str]


def export_checkpoint(
    checkpoint: AnyPath,
    output: AnyPath,
    *,
    env: str | None = None,
    framework: str | None = None,
    module: str | None = None,
    settings: Mapping[str, object] | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[AnyPath] = (),
    allow_torchscript: bool = False,
    max_bytes: int = DEFAULT_CHECKPOINT_BYTES,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Manifest:
    """Export a checkpoint to a policy file, as `rollcast export` does.

    `settings` are the command's `--set` values.
    """
    if framework and module:
        raise InvalidInputError("Give --framework or --module, not both.")
    on_stage("Reading the checkpoint")
    opened = open_checkpoint(locate(download(str(checkpoint))), max_bytes)
    importer = torch_module.importer_for(module) if module else detect(opened, framework)
    if importer.runs_code and not allow_torchscript:
        raise InvalidInputError(
            f"{opened} is TorchScript, which is code, and Rollcast runs no code from checkpoints "
            "unless you allow it. If you trust the file, give --allow-torchscript."
        )
    context = ExportContext(opened, env, settings, allow_modules, allow_folders)
    return _export(context, importer, Path(output), on_stage)


def export_module(
    module: nn.Module,
    output: AnyPath,
    *,
    env: str | None = None,
    settings: Mapping[str, object] | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[AnyPath] = (),
) -> Manifest:
    """Export a module that already has its weights. It is left as it was."""
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        digest.update(tensor.cpu().float().numpy().tobytes())
    path = Path("/", type(module).__name__)
    checkpoint = Checkpoint(
        path, digest.hexdigest(), "module", None, SizeLimit(DEFAULT_CHECKPOINT_BYTES)
    )
    context = ExportContext(checkpoint, env, settings, allow_modules, allow_folders)
    return _export(context, torch_module.importer_for(module), Path(output), lambda stage: None)


def _export(
    context: ExportContext, importer: Importer, output: Path, on_stage: Callable[[str], None]
) -> Manifest:
    """Write `output` only if the graph matches the source network."""
    checkpoint = context.checkpoint
    if output.exists() and checkpoint.path.exists() and output.samefile(checkpoint.path):
        raise InvalidInputError(f"{output} is the checkpoint itself. Write to another file.")
    with atomic_write(output) as temp_file:
        try:
            graph, manifest = _build(importer, context)
        except RollcastError as error:
            if not context.open_choices:  # Otherwise another candidate may work.
                if context.env and context.env_failure and "Give --env" in str(error):
                    raise InvalidInputError(f"{context.env_failure} Without it: {error}") from None
                raise
        if context.open_choices:
            on_stage("Playing the candidates for what the checkpoint does not record")
            context = context.with_decision(decide(context, partial(_build, importer)))
            graph, manifest = _build(importer, context)
        imported = graph.imported

        on_stage("Converting to ONNX")
        model = imported.finish(to_onnx(graph))
        policy = Policy(with_manifest(model, manifest), f"the export of {checkpoint}")

        on_stage("Playing trial episodes")
        factory = playable_env(policy, context)
        try:
            played = run_trial(policy, factory) if factory else None
        except UNPLAYABLE as error:
            context.note(str(error))
            factory = played = None

        on_stage("Checking the graph against its source")
        results = {
            "checked": check_graph(policy, graph, factory),
            "played": played,
            "provenance": context.provenance(importer.name, imported.algorithm),
        }
        manifest = manifest.model_copy(update=results)
        temp_file.write_bytes(with_manifest(model, manifest))
    return manifest


def _build(importer: Importer, context: ExportContext) -> tuple[PolicyGraph, Manifest]:
    kind = f"{importer.name} checkpoint, or an unsupported kind of one"
    with parsing(str(context.checkpoint), kind):
        imported = importer.read(context)
    context.check_all_read()
    dry_run(imported.network, imported.observations)
    graph = PolicyGraph(imported)
    return graph, _manifest(graph, context, importer)


def _manifest(graph: PolicyGraph, context: ExportContext, importer: Importer) -> Manifest:
    imported = graph.imported
    mode = context.setting("mode", imported.default_mode, choices=("greedy", "sample"))
    return Manifest(
        format_version=FORMAT_VERSION,
        kind=imported.kind,
        observation_space=imported.observations.observation_space,
        action_space=imported.action_space,
        action_names=imported.observations.env.action_names,
        environment=imported.observations.env.recipe,
        pipeline=tuple(graph.pipeline),
        state_size=imported.state_size,
        takes_mask=imported.takes_mask,
        mask_is_optional=imported.mask_is_optional,
        choice=imported.choice,
        default_mode=mode,
        provenance=context.provenance(importer.name, imported.algorithm),
    )
