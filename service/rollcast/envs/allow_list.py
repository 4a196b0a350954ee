"""Restricting a recipe, which may come from anyone, to the code and files that are allowed."""

import re
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pydantic import JsonValue

from rollcast.errors import InvalidInputError, format_error
from rollcast.settings import AllowList

_NAMES_A_FILE = re.compile(r"(^|_)(file|filename|path|dir|folder|xml|rom|record)s?($|_)", re.I)
_LOOKS_LIKE_A_PATH = re.compile(r"[/\\]|^~|^\.\.?$|\.[A-Za-z]\w{0,4}$")
_LOOKS_LIKE_AN_ENTRY_POINT = re.compile(r"^[A-Za-z_][\w.]*:[A-Za-z_]")


def import_allowed(allow_list: AllowList) -> list[ModuleType]:
    """Import the operator's modules, which registers the environments that they define."""
    if allow_list.allow_module and "" not in sys.path:
        sys.path.append("")  # Find a module in the current folder, as `python -m` would.
    modules = []
    for name in allow_list.allow_module:
        try:
            modules.append(import_module(name))
        except Exception as error:
            raise InvalidInputError(f"Cannot import {name!r}: {format_error(error)}") from error
    return modules


def without_module(env_id: str, allow_list: AllowList) -> str:
    """The plain id in Gymnasium's `module:Env-v0` spelling, if that module is allowed."""
    module, _, plain_id = env_id.rpartition(":")
    if module and module not in allow_list.allow_module:
        raise _code_refused(f"The environment {env_id!r}", module)
    return plain_id


def check_arguments(arguments: dict[str, JsonValue], allow_list: AllowList) -> None:
    """Refuse environment arguments that name a module or a file outside the allow list."""
    for key, text in _strings("", arguments):
        if _LOOKS_LIKE_AN_ENTRY_POINT.match(text):
            if (module := text.partition(":")[0]) not in allow_list.allow_module:
                raise _code_refused(f"The environment argument {key!r}", module)
        elif _NAMES_A_FILE.search(key) or _LOOKS_LIKE_A_PATH.search(text):
            check_path(text, f"The environment argument {key!r}", allow_list)


def check_path(text: str, subject: str, allow_list: AllowList) -> None:
    """Refuse a path outside the allowed folders. `subject` starts the error message."""
    path = Path(text).expanduser().resolve()
    if not any(path.is_relative_to(folder.resolve()) for folder in allow_list.allow_folder):
        raise InvalidInputError(
            f"{subject} names the file {text!r}. Allow its folder with --allow-folder.", field="env"
        )


def _code_refused(subject: str, module: str) -> InvalidInputError:
    return InvalidInputError(
        f"{subject} names code to import. Allow it with --allow-module {module}.", field="env"
    )


def _strings(key: str, value: JsonValue) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(key, item)
    elif isinstance(value, dict):
        for inner_key, item in value.items():
            yield from _strings(inner_key, item)
