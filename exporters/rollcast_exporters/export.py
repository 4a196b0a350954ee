"""Exporting: from a checkpoint or a torch module to a checked policy file."""

import hashlib
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path

from torch import nn

from rollcast.envs.factory import EnvFunction
from rollcast.errors import InvalidInputError, RollcastError, format_error
from rollcast.policy.file import with_manifest
from rollcast.policy.manifest import FORMAT_VERSION, Manifest
from rollcast.policy.policy import Policy
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES
from rollcast_client.files import atomic_write
from rollcast_exporters.candidates import decide
from rollcast_exporters.checkpoint import Checkpoint, open_checkpoint
from rollcast_exporters.context import EnvNeededError, ExportContext
from rollcast_exporters.formats.archive import SizeLimit
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.frameworks import detect, torch_module
from rollcast_exporters.importer import Importer, dry_run
from rollcast_exporters.locate import download, locate
from rollcast_exporters.onnx.convert import PolicyGraph, to_onnx
from rollcast_exporters.onnx.verify import check_graph
from rollcast_exporters.preprocessing.describe import describe_function, preserved_generators
from rollcast_exporters.trial import UNPLAYABLE, playable_env, run_trial

AnyPath = str | PathLike[str]

_IN_MEMORY = "module"


def export_checkpoint(
    checkpoint: AnyPath,
    output: AnyPath,
    *,
    env: str | EnvFunction | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    env_wrappers: Sequence[str | type] = (),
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

    `env` is an id, or a function that makes the whole environment. `settings` are the
    command's `--set` values.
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
    context = ExportContext(
        opened, env, settings, allow_modules, allow_folders, env_kwargs, env_wrappers
    )
    return _export(context, importer, Path(output), on_stage)


def export_model(
    model: object,
    output: AnyPath,
    *,
    env: str | EnvFunction | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    env_wrappers: Sequence[str | type] = (),
    settings: Mapping[str, object] | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[AnyPath] = (),
    on_stage: Callable[[str], None] = lambda stage: None,
    trial: bool = True,
) -> Manifest:
    """Export a Stable-Baselines3 model or a torch module that is in memory.

    The model, its environments and the global random generators are left as they were, so this is
    safe during training. Without `env`, a model's recipe is that of its training environment.
    `trial=False` skips the episodes beside a random policy, but not the check of the graph.
    """
    on_stage("Reading the model")
    importer, network = _live_importer(model)
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().float().numpy().tobytes())
    # The root keeps a module from taking its environment's id from the current folder's name.
    path = Path("/" if network is model else "", type(model).__name__)
    checkpoint = Checkpoint(
        path, digest.hexdigest(), _IN_MEMORY, None, SizeLimit(DEFAULT_CHECKPOINT_BYTES)
    )
    with preserved_generators(), warnings.catch_warnings(action="ignore"):
        context = ExportContext(
            checkpoint, env, settings, allow_modules, allow_folders, env_kwargs, env_wrappers
        )
        return _export(context, importer, Path(output), on_stage, trial)


def export_module(
    module: nn.Module,
    output: AnyPath,
    *,
    env: str | EnvFunction | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    env_wrappers: Sequence[str | type] = (),
    settings: Mapping[str, object] | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[AnyPath] = (),
) -> Manifest:
    """Export a module that already has its weights. It is left as it was."""
    return export_model(
        module,
        output,
        env=env,
        env_kwargs=env_kwargs,
        env_wrappers=env_wrappers,
        settings=settings,
        allow_modules=allow_modules,
        allow_folders=allow_folders,
    )


def _live_importer(model: object) -> tuple[Importer, nn.Module]:
    """The importer for an object, and the module that holds its weights."""
    if "stable_baselines3" in sys.modules:  # Otherwise it is not one of theirs.
        from stable_baselines3.common.base_class import BaseAlgorithm
        from stable_baselines3.common.policies import BasePolicy

        from rollcast_exporters.frameworks.stable_baselines import live

        if isinstance(model, BasePolicy):
            raise InvalidInputError("Give the Stable-Baselines3 model itself, not its policy.")
        if isinstance(model, BaseAlgorithm) and isinstance(model.policy, nn.Module):
            return live.importer_for(model), model.policy
    if isinstance(model, nn.Module):
        return torch_module.importer_for(model), model
    raise InvalidInputError(
        f"Cannot export an object of type {type(model).__name__}. Give a Stable-Baselines3 model "
        "or a torch module, or save a checkpoint and export that."
    )


def _export(
    context: ExportContext,
    importer: Importer,
    output: Path,
    on_stage: Callable[[str], None],
    trial: bool = True,
) -> Manifest:
    """Write `output` only if the graph matches the source network."""
    checkpoint = context.checkpoint
    if output.exists() and checkpoint.path.exists() and output.samefile(checkpoint.path):
        raise InvalidInputError(f"{output} is the checkpoint itself. Write to another file.")
    with atomic_write(output) as temp_file:
        if context.function:
            with preserved_generators():
                context.function_env = describe_function(context, context.function)
        try:
            graph, manifest = _build(importer, context)
        except RollcastError as error:
            if not context.open_choices:  # Otherwise another candidate may work.
                if context.env and context.env_failure and isinstance(error, EnvNeededError):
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

        factory, played = playable_env(policy, context), None
        if trial:
            on_stage("Playing trial episodes")
            try:
                played = run_trial(policy, factory) if factory else None
            except UNPLAYABLE as error:
                context.note(str(error))
                factory = None

        on_stage("Checking the graph against its source")
        try:
            checked = check_graph(policy, graph, factory)
        except UNPLAYABLE as error:  # Without a trial, this is the first to play.
            context.note(str(error))
            checked = check_graph(policy, graph, None)
        results = {
            "checked": checked,
            "played": played,
            "provenance": context.provenance(importer.name, imported.algorithm),
        }
        manifest = manifest.model_copy(update=results)
        temp_file.write_bytes(with_manifest(model, manifest))
    return manifest


def _build(importer: Importer, context: ExportContext) -> tuple[PolicyGraph, Manifest]:
    checkpoint = context.checkpoint
    kind = f"{importer.name} checkpoint, or an unsupported kind of one"
    is_live = checkpoint.container == _IN_MEMORY
    reading = _reading(checkpoint.path.name) if is_live else parsing(str(checkpoint), kind)
    with reading, context.naming_invalid_settings():
        imported = importer.read(context)
    context.check_all_read()
    dry_run(imported.network, imported.observations)
    graph = PolicyGraph(imported)
    return graph, _manifest(graph, context, importer)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except RollcastError:
        raise
    except Exception as error:
        raise InvalidInputError(f"Cannot export this {name}: {format_error(error)}") from error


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
        masked_branches=imported.masked_branches,
        choice=imported.choice,
        default_mode=mode,
        provenance=context.provenance(importer.name, imported.algorithm),
    )
