"""Flags and ROLLCAST_* variables made from models, so that each setting is declared once."""

import inspect
import os
import shlex
from collections.abc import Callable, Iterator
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

import typer
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from rollcast.cli.help import SectionedCommand
from rollcast.errors import InvalidInputError, from_validation
from rollcast.settings import variable_for

JsonFlag = Annotated[
    bool, typer.Option("--json", envvar="ROLLCAST_JSON", help="Print only JSON on standard output.")
]

Built = TypeVar("Built", bound=BaseModel)

_CHOICES_LISTED = 4
_SHORT_FLAGS = {"output": ["-o"]}
_PANELS = {
    "Limits": "Limits",
    "AllowList": "Trust",
    "Remote": "Server",
    "SecuritySettings": "Access",
    "LogSettings": "Logs",
    "VideoSpec": "Video",
    "EvalSpec": "Episodes",
    "Until": "Episodes",
    "ServerSettings": "Serving",
    "StorageSettings": "Store and queue",
    "TableOutputs": "Files",
    "VideoOutputs": "Files",
}


def add_command(app: typer.Typer, name: str, command: Callable[..., None]) -> None:
    app.command(name, cls=SectionedCommand)(_with_models(command))


def _with_models(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter that is a model with one option for each of its fields."""
    hints = get_type_hints(command)
    signature = inspect.signature(command)
    models = {
        name: hint
        for name, hint in hints.items()
        if inspect.isclass(hint) and issubclass(hint, BaseModel)
    }
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in signature.parameters.items()
        if name not in models
    ]
    for model in models.values():
        parameters += [_option(*setting) for setting in _settings(model)]

    @wraps(command)
    def expanded(**arguments: Any) -> None:
        built = {name: _build(model, arguments) for name, model in models.items()}
        command(**arguments, **built)

    expanded.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def validated(model: type[Built], given: dict[str, Any]) -> Built:
    """With errors that name a flag, not a field."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        problem = from_validation(error, "")
        reason = str(problem).removeprefix(f": {problem.field}").removeprefix(": ")
        name = (problem.field or "").removeprefix("video.").replace(".", "_")
        raise InvalidInputError(f"{_flag(name)}: {reason}" if name else reason) from None


class _Setting(NamedTuple):
    model: type[BaseModel]
    name: str
    field: FieldInfo


def _settings(model: type[BaseModel], prefix: str = "") -> Iterator[_Setting]:
    for name, field in model.model_fields.items():
        if inner := _model_in(field):
            yield from _settings(inner, prefix + _prefix(name, field))
        else:
            yield _Setting(model, prefix + name, field)


def _model_in(field: FieldInfo) -> type[BaseModel] | None:
    inner = _leaves(field.annotation)[0]
    return inner if inspect.isclass(inner) and issubclass(inner, BaseModel) else None


def _prefix(name: str, field: FieldInfo) -> str:
    """An optional part names its flags, as in --until-min-return. A group of settings does not."""
    return "" if field.is_required() else f"{name}_"


def _option(model: type[BaseModel], name: str, field: FieldInfo) -> inspect.Parameter:
    """Values are passed on as text: the model alone decides what is valid."""
    is_list, is_flag = get_origin(field.annotation) is tuple, field.annotation is bool
    has_default = not (is_flag or field.is_required()) and field.default not in (None, ())
    option = typer.Option(
        _flag(name),
        *_SHORT_FLAGS.get(name, ()),
        envvar=None if is_list else variable_for(name),
        help=field.description,
        metavar=None if is_flag else _metavar(field.annotation),
        show_default=str(field.default) if has_default else False,
        rich_help_panel=_PANELS.get(model.__name__),
    )
    kind = list[str] | None if is_list else bool | None if is_flag else str | None
    annotation = Annotated[kind, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _build(model: type[BaseModel], arguments: dict[str, Any]) -> BaseModel:
    return validated(model, _given(model, arguments))


def _given(model: type[BaseModel], arguments: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if (inner := _model_in(field)) and field.is_required():
            value: Any = _build(inner, arguments)
        elif inner:
            value = _given(inner, arguments, _prefix(name, field)) or None
        elif (value := arguments.pop(prefix + name)) is None or value == []:
            is_list = get_origin(field.annotation) is tuple
            value = shlex.split(os.environ.get(variable_for(name), "")) if is_list else None
        if value is not None:
            given[name] = value
    return given


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _metavar(annotation: Any) -> str:
    leaves = _leaves(annotation)
    if choices := [leaf for leaf in leaves if isinstance(leaf, str)]:
        return "|".join(choices) if len(choices) <= _CHOICES_LISTED else "NAME"
    return "N" if int in leaves or float in leaves else "PATH" if Path in leaves else "TEXT"


def _leaves(annotation: Any) -> list[Any]:
    return [leaf for part in get_args(annotation) for leaf in _leaves(part)] or [annotation]
