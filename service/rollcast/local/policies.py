"""Exporting and loading the policies that a caller gives."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from secrets import token_hex
from typing import Any

from rollcast.envs.factory import EnvFunction
from rollcast.errors import InvalidInputError, MissingPackageError
from rollcast.local.options import AnyPath, Callbacks, make_allow_list, validate
from rollcast.policy.file import ExternalDataError, NoManifestError, NotOnnxError
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.policy.recipe import CustomWrapper
from rollcast.rendering.spec import EnvSpec
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES, AllowList

_own_recipes: dict[str, EnvSpec] = {}
"""By version, the parts of each policy's recipe that came from the caller and not from a file."""


def export(
    model: object,
    output: AnyPath,
    *,
    env: str | EnvFunction | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    env_wrappers: Sequence[str | type] = (),
    settings: Mapping[str, object] | None = None,
    framework: str | None = None,
    module: str | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[AnyPath] = (),
    allow_torchscript: bool = False,
    max_checkpoint_bytes: int = DEFAULT_CHECKPOINT_BYTES,
    trial: bool = True,
    callbacks: Callbacks = Callbacks(),
) -> Policy:
    """Export a checkpoint, a Stable-Baselines3 model or a torch module, and return the policy.

    The keywords are the flags of `rollcast export`, and `settings` are its `--set` values. `env`
    may also be a function that makes the environment. Without `trial`, a model or a module is not
    played beside a random policy. Each assumption is given as a warning.
    """
    given = validate(EnvSpec, {"env_kwargs": env_kwargs or {}, "env_wrappers": env_wrappers})
    allow_list = make_allow_list(allow_modules, allow_folders)
    is_file = isinstance(model, str | PathLike)
    callbacks.on_stage("Loading torch")
    with needs_export_extra(f"Exporting {model if is_file else 'a model'} to a policy file"):
        from rollcast_exporters import export_checkpoint, export_model

    options: dict[str, Any] = {"env": env, "settings": settings, "on_stage": callbacks.on_stage}
    options |= {"env_kwargs": given.env_kwargs, "env_wrappers": given.env_wrappers}
    options |= {"allow_modules": allow_list.allow_module, "allow_folders": allow_list.allow_folder}
    if isinstance(model, str | PathLike):
        options |= {"framework": framework, "module": module, "max_bytes": max_checkpoint_bytes}
        if not trial:
            raise InvalidInputError("A checkpoint is always tried, so trial cannot be False.")
        export_checkpoint(model, output, allow_torchscript=allow_torchscript, **options)
    elif framework or module:
        raise InvalidInputError("framework and module say how to read a file, not a live model.")
    else:
        export_model(model, output, trial=trial, **options)
    policy = Policy.load(output)
    _own_recipes[policy.version] = given if is_file and not callable(env) else _env_of(policy)
    for notice in _notices(policy.manifest):
        callbacks.on_notice(notice)
    return policy


def with_own_recipe(allow_list: AllowList, policy: Policy) -> AllowList:
    """Allow what the caller gave when this process exported the policy."""
    own = _own_recipes.get(policy.version)
    return allow_list.with_own_env(None, own.env_wrappers, own.env_kwargs) if own else allow_list


def as_policy(source: object) -> Policy | None:
    """Load a policy file, or pass a `Policy` on. Anything else has to be exported."""
    if not isinstance(source, Path):
        return source if isinstance(source, Policy) else None
    if source.suffix == ".onnx":  # Another tool's model is exported, but a damaged one is an error.
        with suppress(ExternalDataError, NoManifestError):
            return Policy.load(source)
    elif source.is_file():
        with suppress(ExternalDataError, NoManifestError, NotOnnxError):
            return Policy.load(source)
    return None


def export_into(
    folder: Path, source: object, name: str, callbacks: Callbacks, **options: Any
) -> Policy:
    """Export on the way to playing, with `name` before everything that the caller is told."""
    named = replace(
        callbacks,
        on_stage=lambda stage: callbacks.on_stage(f"{name}: {stage}"),
        on_notice=lambda notice: callbacks.on_notice(f"{name}: {notice}"),
    )
    is_file = isinstance(source, Path)  # A live model is read without a guess that play could test.
    return export(
        source, folder / f"{token_hex(8)}.onnx", trial=is_file, callbacks=named, **options
    )


def policies_in(folder: Path) -> list[Path]:
    """A folder's policy files or, if it has none, its checkpoints."""
    if policy_files := sorted(folder.glob("*.onnx")):
        return policy_files
    with needs_export_extra(f"{folder} holds no policy file, and exporting"):
        from rollcast_exporters import checkpoints_in
    return checkpoints_in(folder)


@contextmanager
def needs_export_extra(needed_by: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says how to install the extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingPackageError.for_extra(needed_by, "export") from error


def _env_of(policy: Policy) -> EnvSpec:
    recipe = policy.manifest.environment
    wrappers = tuple(str(each) for each in recipe.wrappers if isinstance(each, CustomWrapper))
    return EnvSpec.model_construct(env_kwargs=recipe.arguments, env_wrappers=wrappers)


def _notices(manifest: Manifest) -> Iterator[str]:
    for each in manifest.provenance.assumed:
        yield f"assumed {each.key}={each.value} ({each.reason})"
    yield from manifest.provenance.notes
    if manifest.warning:
        yield f"warning: {manifest.warning}"
