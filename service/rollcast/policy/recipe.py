"""The environment recipe: the part of a policy's setting that needs the simulator."""

import ast
import json
import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveInt

from rollcast.errors import InvalidInputError
from rollcast.utils.model import FrozenModel

MAX_WRAPPERS = 16

_MAX_DEPTH = 32
_ENTRY_POINT = r"\w+(\.\w+)*:\w+"
_UNPARSABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)

Probability = Annotated[float, Field(ge=0, le=1)]
FrameCount = Annotated[int, Field(ge=1, le=1000)]


class AtariConfig(FrozenModel):
    """How an Atari game is stepped between decisions. The defaults are those of its id."""

    noops: tuple[Annotated[int, Field(ge=0, le=1000)], Annotated[int, Field(ge=0, le=1000)]] = (
        0,
        0,
    )
    """A game starts with a random number of idle frames, from the first to the second."""
    frame_skip: FrameCount = 1
    pool: bool = False
    """Observe the brighter of the last two frames, pixel by pixel."""
    fire: bool = False
    """Start with actions 1 and 2, in games that have FIRE."""
    after_lost_life: Literal["continue", "restart", "restart_at_once"] = "continue"
    """`restart` idles for one decision, fires as at the start, and has the agent reset.

    `restart_at_once` cuts the decision short instead, and idles as at the start too.
    """
    max_frames: PositiveInt | None = None
    sticky: Probability | None = None


class RepeatAction(FrozenModel):
    """Holds each action for several frames, and sums their rewards."""

    wrapper: Literal["repeat_action"] = "repeat_action"
    frames: FrameCount
    sticky: Probability = 0
    """The chance that the previous action lasts for the first of these frames."""


class PreventStuck(FrozenModel):
    """Replaces an action that was asked for `repeats` times running."""

    wrapper: Literal["prevent_stuck"] = "prevent_stuck"
    repeats: FrameCount = 30
    action: NonNegativeInt = 1


class RandomActions(FrozenModel):
    """Replaces a share of the actions with random ones."""

    wrapper: Literal["random_actions"] = "random_actions"
    probability: Probability


class ScaleReward(FrozenModel):
    """Multiplies every reward."""

    wrapper: Literal["scale_reward"] = "scale_reward"
    factor: float


class GridView(FrozenModel):
    """What a MiniGrid agent is shown. `flat_27` is `flat` from before missions had commas."""

    wrapper: Literal["grid_view"] = "grid_view"
    view: Literal["image", "pixels", "flat", "flat_27"]


class PadObservation(FrozenModel):
    """Appends zeros, for inputs that an environment's successor no longer emits."""

    wrapper: Literal["pad_observation"] = "pad_observation"
    zeros: Annotated[int, Field(gt=0, le=1 << 16)]


class SkipResets(FrozenModel):
    """Discards the seeded reset and all but the last of `count` more."""

    wrapper: Literal["skip_resets"] = "skip_resets"
    count: Annotated[int, Field(gt=0, le=10_000)]


class ActionDelay(FrozenModel):
    """Takes each action some decisions late. The episode's first action is held until then."""

    wrapper: Literal["action_delay"] = "action_delay"
    decisions: Annotated[int, Field(ge=0, le=1000)]


class ObservationNoise(FrozenModel):
    """Adds Gaussian noise to each Box of the observation, in the observation's own units."""

    wrapper: Literal["observation_noise"] = "observation_noise"
    std: Annotated[float, Field(ge=0)]


class CustomWrapper(FrozenModel):
    """A Gymnasium wrapper class from an allowed module, and its keyword arguments."""

    wrapper: Literal["custom"] = "custom"
    entry_point: Annotated[str, Field(pattern=f"^{_ENTRY_POINT}$")]
    arguments: dict[str, JsonValue] = Field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `module:Class` or `module:Class(name=literal, ...)`, without running any of it."""
        entry_point, bracket, rest = text.strip().partition("(")
        try:
            call = ast.parse(f"f({rest}" if bracket else "f()", mode="eval").body
            if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)) or call.args:
                raise ValueError
            arguments = {each.arg: ast.literal_eval(each.value) for each in call.keywords}
            repeats = len(arguments) < len(call.keywords)
            if repeats or None in arguments or not re.fullmatch(_ENTRY_POINT, entry_point):
                raise ValueError
        except _UNPARSABLE:
            raise InvalidInputError(
                f"{text[:200]!r} is not a wrapper. Write module:Class, or "
                "module:Class(name=value, ...) with each name once and Python literals as values."
            ) from None
        return cls(entry_point=entry_point, arguments=_json_object(arguments))

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.entry_point}({arguments})" if arguments else self.entry_point


Wrapper = Annotated[
    RepeatAction
    | PreventStuck
    | RandomActions
    | ScaleReward
    | GridView
    | PadObservation
    | SkipResets
    | ActionDelay
    | ObservationNoise
    | CustomWrapper,
    Field(discriminator="wrapper"),
]


class Recipe(FrozenModel):
    """How to make the environment that a policy was trained in."""

    id: str | None = None
    """None where the checkpoint does not say: the policy serves, and a job must name one."""
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    max_steps: PositiveInt | None = None
    atari: AtariConfig | None = None
    wrappers: Annotated[tuple[Wrapper, ...], Field(max_length=MAX_WRAPPERS)] = ()
    """Innermost first."""

    @property
    def format_version(self) -> int:
        """The oldest format of a manifest or a trace that can hold this recipe."""
        added = ActionDelay | ObservationNoise | CustomWrapper
        return 2 if any(isinstance(wrapper, added) for wrapper in self.wrappers) else 1


def parse_value(text: str) -> JsonValue:
    """Read a value as it is typed on a command line: JSON, a Python literal, or else text."""
    return _json_value(_literal(text), repr(text))


def _literal(text: str) -> object:
    if re.fullmatch(r"[+-]?(nan|inf)", text, re.IGNORECASE):
        return float(text)  # To be refused as a number, and not passed on as text.
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except _UNPARSABLE:
            continue
    return text


def _json_value(value: Any, name: str, depth: int = 0) -> JsonValue:
    """Convert to plain JSON, so that a trace or a policy file holds exactly what was run."""
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if depth > _MAX_DEPTH:
        raise InvalidInputError(f"{name} is nested too deeply.")
    if isinstance(value, list | tuple):
        return [_json_value(item, name, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return _json_object(value, f"{name}.", depth + 1)
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInputError(f"{name} must be a finite number, not {value}.")
    if value is not None and type(value) not in (bool, int, float, str):
        raise InvalidInputError(f"{name} must be JSON data, not of type {type(value).__name__}.")
    plain: JsonValue = value
    return plain


def _json_object(
    values: Mapping[Any, Any], prefix: str = "", depth: int = 0
) -> dict[str, JsonValue]:
    for key in values:
        if not isinstance(key, str):
            raise InvalidInputError(f"The key {prefix}{key!r} must be text.")
    return {str(key): _json_value(value, prefix + key, depth) for key, value in values.items()}


def _read_kwargs(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple):
        value = {}
        for item in items:
            for key, each in _read_assignments(item).items():
                if key in value:
                    raise InvalidInputError(f"{key} is given twice.")
                value[key] = each
    return _json_object(value) if isinstance(value, Mapping) else value


def _read_assignments(item: object) -> dict[Any, Any]:
    if isinstance(item, str):
        key, equals, text = item.partition("=")
        if equals and key.strip().isidentifier():
            if re.match(r"[\w.+-]*[, ]+\w+=", text):
                raise InvalidInputError(f"{item!r:.200} has several arguments. Repeat the flag.")
            return {key.strip(): _literal(text.strip())}
        if isinstance(whole := _literal(item), dict):
            return whole
    raise InvalidInputError(f"{item!r:.200} is neither KEY=VALUE nor a JSON object.")


def _read_wrappers(value: Any) -> Any:
    items = [value] if isinstance(value, str | type | CustomWrapper) else value
    return tuple(map(_wrapper_text, items)) if isinstance(items, list | tuple) else value


def _wrapper_text(item: object) -> str:
    if isinstance(item, type):
        if item.__qualname__ != item.__name__:
            raise InvalidInputError(
                f"The wrapper {item.__qualname__} cannot be imported by name. "
                "Define it at the top level of a module."
            )
        item = f"{item.__module__}:{item.__name__}"
    if not isinstance(item, str | CustomWrapper):
        raise InvalidInputError(
            f"A wrapper is a class or module:Class(name=value, ...), not {item!r:.200}."
        )
    CustomWrapper.parse(str(item))
    return str(item)


EnvKwargs = Annotated[dict[str, JsonValue], BeforeValidator(_read_kwargs)]
"""An environment's arguments. Also read from `KEY=VALUE` strings, or the text of a JSON object."""

EnvWrappers = Annotated[tuple[str, ...], Field(max_length=8), BeforeValidator(_read_wrappers)]
"""Wrappers as `CustomWrapper.parse` reads them, innermost first. Also read from classes."""
