"""The two ways in: from a checkpoint on disk, and from a torch module in hand."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path

from torch import nn

from rollcast.envs.backends.atari import bundled_rom, is_rom_file
from rollcast.errors import InvalidInputError
from rollcast.policy.manifest import Manifest
from rollcast.settings import DEFAULT_CHECKPOINT_BYTES, AllowList
from rollcast_client.files import read_file
from rollcast_exporters.checkpoint import Checkpoint, open_checkpoint
from rollcast_exporters.containers.archive import Budget
from rollcast_exporters.context import Context
from rollcast_exporters.export import export
from rollcast_exporters.frameworks import detect, own_module
from rollcast_exporters.hub import fetched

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
    max_bytes: int = DEFAULT_CHECKPOINT_BYTES,
    on_stage: Callable[[str], None] = lambda stage: None,
) -> Manifest:
    """What `rollcast export` does. `settings` are its `--set` values."""
    if framework and module:
        raise InvalidInputError("Give --framework or --module, not both.")
    on_stage("Reading the checkpoint")
    opened = open_checkpoint(fetched(str(checkpoint)), max_bytes)
    reader = own_module.from_factory(module) if module else detect(opened, framework)
    return export(
        _context(opened, env, settings, allow_modules, allow_folders),
        reader,
        Path(output),
        on_stage,
    )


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
    in_hand = Checkpoint(
        Path("/", type(module).__name__), digest.hexdigest(), "module", None, Budget(0)
    )
    context = _context(in_hand, env, settings, allow_modules, allow_folders)
    return export(context, own_module.from_module(module), Path(output), lambda stage: None)


def _context(
    checkpoint: Checkpoint,
    env: str | None,
    settings: Mapping[str, object] | None,
    modules: Sequence[str],
    folders: Sequence[AnyPath],
) -> Context:
    allow_list = AllowList(allow_module=tuple(modules), allow_folder=tuple(map(Path, folders)))
    if env and is_rom_file(env):
        # A copy of a ROM that ale-py has goes by name, so that the policy plays anywhere.
        rom = Path(env).resolve()
        bundled = bundled_rom(rom.stem)
        env = bundled.name if bundled and read_file(bundled) == read_file(rom) else str(rom)
    overrides = {key: str(value) for key, value in (settings or {}).items()}
    return Context(checkpoint, env, overrides, allow_list.with_own_env(env))
