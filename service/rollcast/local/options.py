"""The arguments that the local functions share, and how their keywords are validated."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from inspect import isclass
from os import PathLike
from typing import TYPE_CHECKING, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from rollcast.errors import InvalidInputError, did_you_mean, from_validation
from rollcast.settings import AllowList

if TYPE_CHECKING:
    from rollcast.rendering.result import Progress
    from rollcast_client.types import Array

AnyPath = str | PathLike[str]
ModelT = TypeVar("ModelT", bound=BaseModel)


def _warn(notice: str) -> None:
    warnings.warn(notice.replace("warning: ", "", 1), stacklevel=2)


@dataclass(frozen=True)
class Callbacks:
    """How a caller follows the work. Nothing in this package prints or opens a window."""

    on_stage: Callable[[str], None] = lambda stage: None
    """Receives what an export is doing now."""
    on_progress: Callable[["Progress"], None] = lambda progress: None
    """Receives a job's counts of episodes and steps."""
    on_notice: Callable[[str], None] = _warn
    """Receives an export's assumptions and a result's warnings."""
    on_frame: Callable[["Array", float], None] | None = None
    """Receives each frame of a video as it is made, and its duration in seconds."""


def make_allow_list(modules: Sequence[str], folders: Sequence[AnyPath]) -> AllowList:
    """Build an allow list from keywords, each of which may be one name or several."""
    given = {"allow_module": modules, "allow_folder": folders}
    listed = {
        key: [each] if isinstance(each, str | PathLike) else each for key, each in given.items()
    }
    return validate(AllowList, listed)


def validate(model: type[ModelT], values: object) -> ModelT:
    """Build a model, or raise an error whose message starts with the field at fault."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = from_validation(error, "")
        message, field = str(problem).removeprefix(": "), problem.field
        if field and error.errors()[0]["type"] == "extra_forbidden":
            message += "." + did_you_mean(field, _field_names(model))
        raise InvalidInputError(message, field=field) from None


def _field_names(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isclass(kind) and not get_args(kind) and issubclass(kind, BaseModel):
                yield from (f"{name}.{inner}" for inner in kind.model_fields)
