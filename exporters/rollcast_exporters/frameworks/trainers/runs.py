"""Finding a run's checkpoint and config, and deciding what they do not record."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from rollcast.errors import InvalidInputError
from rollcast_client.files import read_file
from rollcast_exporters.checkpoint import decode
from rollcast_exporters.context import FRAMEWORK_DEFAULT, ExportContext
from rollcast_exporters.formats.placeholder import attributes
from rollcast_exporters.formats.text_file import read_json_config
from rollcast_exporters.formats.yaml_file import read_settings
from rollcast_exporters.preprocessing.spec import ObservationSetup

_USUAL_CONFIG = r"(agent|cfgs?|config|train_cfg)\.(ya?ml|json|pkl)"
_OTHER_CONFIG = rf"(?!{_USUAL_CONFIG})(.*\.ya?ml|.*(config|cfg).*\.json)"


def field(config: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path through mappings and pickled objects, unless it is left empty."""
    for key in path.split("."):
        config = (config if isinstance(config, dict) else attributes(config)).get(key)
    return default if config is None or (isinstance(config, dict) and not config) else config


def latest(files: Iterable[Path], pattern: str) -> Path | None:
    """Of the files whose names match, the one with the highest number in the pattern's group."""
    numbered = [(int(m[1]), file) for file in files if (m := re.fullmatch(pattern, file.name))]
    return max(numbered)[1] if numbered else None


def find_config(
    context: ExportContext,
    subfolder: str,
    extract: Callable[[Any], Any],
    fits: Callable[[Any], bool],
) -> Any:
    """The run's config, or None. `--set config=FILE` names it.

    It lies beside the checkpoint or in `params/`, or there in the run's folder if the checkpoint is
    in the run's `subfolder`. `extract` finds the trainer's part of a file, if it has one, and
    `fits` says whether that describes the saved network.
    """
    if named := context.named_file("config"):
        config = extract(_read_config(context, named))
        if not config or not fits(config):
            raise InvalidInputError(f"{named} is not the config of {context.checkpoint}'s network.")
        return config
    parent_folder = context.checkpoint.path.absolute().parent
    roots = (
        [parent_folder, parent_folder.parent]
        if parent_folder.name == subfolder
        else [parent_folder]
    )
    folders = [root / name for name in ("params", "") for root in roots if (root / name).is_dir()]
    for folder, pattern in product(folders, (_USUAL_CONFIG, _OTHER_CONFIG)):
        found: dict[Path, Any] = {}
        for path in sorted(folder.iterdir(), reverse=True):  # YAML before its pickled copy.
            is_copy = any(path.stem == other.stem for other in found)
            if is_copy or not (re.fullmatch(pattern, path.name) and path.is_file()):
                continue
            try:
                config = extract(_read_config(context, path))
            except InvalidInputError:
                if pattern == _USUAL_CONFIG:
                    raise
                context.note(f"{path.name} cannot be read, so it was not used as the config.")
                continue
            if config and fits(config):
                found[path] = config
            elif config:
                context.note(f"{path.name} describes another network, so it was not used.")
        if len(found) > 1:
            raise InvalidInputError(
                f"Several configs fit {context.checkpoint}: "
                f"{', '.join(path.name for path in found)}. Name one with --set config=FILE."
            )
        for path, config in found.items():
            context.read(path)
            return config
    return None


def default_unless_played(
    context: ExportContext, observations: ObservationSetup, key: str, candidates: Sequence[str]
) -> str:
    """A setting whose first candidate is the trainer's default. Play may find a better one."""
    if observations.env.action_space is None:
        return context.assume(key, candidates[0], FRAMEWORK_DEFAULT)
    return context.choose(key, candidates, "the run's files do not record it")


def _read_config(context: ExportContext, path: Path) -> Any:
    if path.suffix in (".yaml", ".yml"):
        return read_settings(path)
    if path.suffix == ".json":
        return read_json_config(path)
    return decode(read_file(path), str(path), context.checkpoint.size_limit)[1]
