"""Flags and ROLLCAST_* variables made from models, so that each setting is declared once."""

import shlex
from collections.abc import Callable, Iterator
from inspect import isclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rollcast.errors import RollcastError
from rollcast.local.options import validate
from rollcast.settings import variable_for
from rollcast.utils.model import FromFlag

Function = Callable[..., None]
PATH = click.Path(path_type=Path)

_MAX_LISTED_CHOICES = 5
_LAST_SECTIONS = {"checkpoints": 1, "allow_list": 2, "limits": 3}
_SHORT_FLAGS = {"output": ["-o"]}


class _SectionOption(click.Option):
    def __init__(self, *args: Any, section: str = "options", **attributes: Any) -> None:
        super().__init__(*args, **attributes)
        self.section = section


def env_option(flag: str, *names: str, **attributes: Any) -> Callable[[Function], Function]:
    """Declare an option, as `click.option` does, that also reads the variable named like it.

    With `section`, help lists it under that heading.
    """
    variable = variable_for(flag.removeprefix("--").replace("-", "_"))
    return click.option(
        flag, *names, cls=_SectionOption, envvar=variable, show_envvar=True, **attributes
    )


json_option = env_option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")


class ModelCommand(click.Command):
    """A command whose function may also take pydantic models.

    Each field of such a model is an option, and help lists them under the parameter's name.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        hints = get_type_hints(self.callback)
        self.models = {name: hint for name, hint in hints.items() if _is_model(hint)}
        for name, model in self.models.items():
            self.params += _options(model, section=name)

    def invoke(self, ctx: click.Context) -> Any:
        """Build the models and call the function. An error about a field names its flag."""
        try:
            ctx.params |= {name: _build(model, ctx) for name, model in self.models.items()}
            return super().invoke(ctx)
        except RollcastError as error:
            field, message = error.field or "", str(error)
            flag = _flag(field.removeprefix("video.").replace(".", "_"))
            # Other errors may be about a field of the same name in a file, such as a manifest.
            is_job_field = field.startswith("video.") or message.startswith(f"{field}: ")
            if is_job_field and any(flag in each.opts for each in self.params):
                raise RollcastError(f"{flag}: {message.removeprefix(f'{field}: ')}") from error
            raise

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options in sections, with their defaults. Limits are rarely needed, so last."""
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option):
                section = option.section if isinstance(option, _SectionOption) else "options"
                default = f" [{option.default}]" if isinstance(option.default, str | int) else ""
                row = option.get_help_spec(ctx), f"{option.help}{default}"
                sections.setdefault(section, []).append(row)
        for section, rows in sorted(
            sections.items(), key=lambda item: _LAST_SECTIONS.get(item[0], 0)
        ):
            with formatter.section(section.replace("_", " ").capitalize()):
                formatter.write_dl(rows)


class _FieldOption(_SectionOption):
    """The option for one field. Its values stay text, so the model alone decides what is valid."""

    def __init__(self, name: str, field: FieldInfo, section: str) -> None:
        is_flag = field.annotation is bool
        has_default = not (is_flag or field.is_required() or field.default in (None, ()))
        has_default = has_default and field.default_factory is None
        super().__init__(
            [_flag(name), *_SHORT_FLAGS.get(name, ())],
            envvar=variable_for(name),
            show_envvar=True,
            is_flag=is_flag or None,  # To click, False means that the value may be left out.
            multiple=get_origin(field.annotation) in (tuple, dict),
            default=str(field.default) if has_default else None,
            metavar=_metavar(field.annotation),
            help=field.description,
            section=section,
        )

    def value_from_envvar(self, ctx: click.Context) -> Any:
        """Split a list as a shell would, so that an item may contain spaces."""
        text = self.resolve_envvar_value(ctx)
        return shlex.split(text) if text and self.multiple else text


def _options(model: type[BaseModel], section: str, prefix: str = "") -> Iterator[_FieldOption]:
    for name, field in model.model_fields.items():
        if not (nested := _nested_model(field)):
            yield _FieldOption(prefix + name, field, section)
        elif field.is_required():  # A group of settings, with a section of its own.
            yield from _options(nested, name)
        else:  # An optional part, which prefixes its flags, as in --until-min-return.
            yield from _options(nested, section, f"{name}_")


def _build(model: type[BaseModel], ctx: click.Context) -> BaseModel:
    return validate(model, _pop_values(model, ctx))


def _pop_values(model: type[BaseModel], ctx: click.Context, prefix: str = "") -> dict[str, Any]:
    """Take the model's options out of `ctx.params`, and return those that the user gave."""
    values = {}
    for name, field in model.model_fields.items():
        if not (nested := _nested_model(field)):
            value = ctx.params.pop(prefix + name)
            if ctx.get_parameter_source(prefix + name) is not click.ParameterSource.DEFAULT:
                values[name] = _parse(prefix + name, field, value)
        elif field.is_required():
            values[name] = _build(nested, ctx)
        elif part := _pop_values(nested, ctx, f"{name}_"):
            values[name] = part
    return values


def _parse(name: str, field: FieldInfo, value: Any) -> Any:
    syntax = next((each for each in field.metadata if isinstance(each, FromFlag)), None)
    try:
        return syntax.parse(value) if syntax else value
    except RollcastError as error:
        raise RollcastError(f"{_flag(name)}: {error}") from None


def _is_model(annotation: Any) -> bool:
    return isclass(annotation) and issubclass(annotation, BaseModel)


def _nested_model(field: FieldInfo) -> type[BaseModel] | None:
    return next(filter(_is_model, _leaves(field.annotation)), None)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _metavar(annotation: Any) -> str:
    leaves = _leaves(annotation)
    if get_origin(annotation) is dict:
        return "NAME=VALUE"
    if choices := [leaf for leaf in leaves if isinstance(leaf, str)]:
        return "|".join(choices) if len(choices) <= _MAX_LISTED_CHOICES else "NAME"
    return "N" if int in leaves or float in leaves else "PATH" if Path in leaves else "TEXT"


def _leaves(annotation: Any) -> list[Any]:
    """List the plain types and literal values inside an annotation."""
    return [leaf for part in get_args(annotation) for leaf in _leaves(part)] or [annotation]
