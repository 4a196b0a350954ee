"""Restricting a recipe, which may come from anyone, to the code and files that are allowed."""

import re
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium as gym
from pydantic import JsonValue

from rollcast.errors import InvalidInputError, MissingPackageError, did_you_mean, format_error
from rollcast.policy.recipe import CustomWrapper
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
            if isinstance(error, ModuleNotFoundError) and error.name == "gym":
                raise MissingPackageError.for_extra(name, "gym") from error
            raise InvalidInputError(f"Cannot import {name!r}: {format_error(error)}") from error
    return modules


def without_module(env_id: str, allow_list: AllowList) -> str:
    """The plain id in Gymnasium's `module:Env-v0` spelling, if that module is allowed."""
    module, _, plain_id = env_id.rpartition(":")
    if module and module not in allow_list.allow_module:
        raise _code_refused(f"The environment {env_id!r}", module)
    return plain_id


def check_wrapper(wrapper: CustomWrapper, allow_list: AllowList) -> None:
    """Refuse a custom wrapper whose module or arguments are outside the allow list."""
    subject = f"The wrapper {wrapper.entry_point}"
    if (module := wrapper.entry_point.partition(":")[0]) not in allow_list.allow_module:
        raise _code_refused(subject, module, "env_wrappers")
    check_arguments(wrapper.arguments, allow_list, f"{subject}'s argument", "env_wrappers")


def wrapper_class(wrapper: CustomWrapper) -> type[gym.Wrapper[Any, Any, Any, Any]]:
    """The class of a checked wrapper. Any other callable of an allowed module is refused."""
    module_name, _, name = wrapper.entry_point.partition(":")
    module = import_module(module_name)
    try:
        found = getattr(module, name)
    except Exception:  # Gymnasium has errors of its own for the wrappers that it has removed.
        hint = did_you_mean(name, (key for key, each in vars(module).items() if callable(each)))
        raise InvalidInputError(
            f"There is no wrapper {name!r} in {module_name}.{hint}", field="env_wrappers"
        ) from None
    if not (isinstance(found, type) and issubclass(found, gym.Wrapper)):
        raise InvalidInputError(
            f"{wrapper.entry_point} is not a subclass of gymnasium.Wrapper.", field="env_wrappers"
        )
    return found


def check_arguments(
    arguments: Mapping[str, JsonValue],
    allow_list: AllowList,
    subject: str = "The environment argument",
    field: str = "env",
) -> None:
    """Refuse arguments that name a module or a file outside the allow list."""
    for key, text in _strings("", dict(arguments)):
        if allow_list.is_own(text):
            continue
        if _LOOKS_LIKE_AN_ENTRY_POINT.match(text):
            if (module := text.partition(":")[0]) not in allow_list.allow_module:
                raise _code_refused(f"{subject} {key!r}", module, field)
        elif _NAMES_A_FILE.search(key) or _LOOKS_LIKE_A_PATH.search(text):
            check_path(text, f"{subject} {key!r}", allow_list, field)


def check_path(text: str, subject: str, allow_list: AllowList, field: str = "env") -> None:
    """Refuse a path outside the allowed folders. `subject` starts the error message."""
    path = Path(text).expanduser().resolve()
    if not any(path.is_relative_to(folder.resolve()) for folder in allow_list.allow_folder):
        raise InvalidInputError(
            f"{subject} names the file {text!r}. Allow its folder with --allow-folder.", field=field
        )


def _code_refused(subject: str, module: str, field: str = "env") -> InvalidInputError:
    return InvalidInputError(
        f"{subject} names code to import. Allow it with --allow-module {module}.", field=field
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
