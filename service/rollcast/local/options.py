"""The arguments that the local functions share, and how their keywords are validated."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, ValidationError

from rollcast.errors import InvalidInputError, from_validation
from rollcast.settings import AllowList

if TYPE_CHECKING:
    from rollcast.rendering.result import Progress
    from rollcast_client.types import Array

AnyPath = str | PathLike[str]
ModelT = TypeVar("ModelT", bound=BaseModel)


def _warn(notice: str) -> None:
    warnings.warn(notice, stacklevel=2)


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
        raise InvalidInputError(str(problem).removeprefix(": "), field=problem.field) from None
