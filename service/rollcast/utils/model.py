"""The base of every pydantic model, and validators for values as people type them."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


def _split_at_commas(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        return tuple(part.strip() for item in items for part in item.split(",") if part.strip())
    return value


CaseInsensitive = BeforeValidator(_lower)
NotBool = BeforeValidator(_refuse_bool)
CommaSeparated = BeforeValidator(_split_at_commas)
Count = Annotated[int, Field(ge=1, lt=2**31), NotBool]


class FromFlag(NamedTuple):
    """Marks a field whose flag has a syntax of its own. `parse` gets every use of the flag."""

    parse: Callable[[Sequence[str]], object]


def is_absent(value: object) -> bool:
    """Whether a value is None or empty. Leaving such a field out lets older releases read it."""
    return value is None or (isinstance(value, dict | list | tuple) and not value)


class FrozenModel(BaseModel):
    """Immutable plain data that refuses unknown fields."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
    )
