"""What a job asks for. The HTTP body and the flags of `rollcast render` both come from here."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, JsonValue, ValidationError, model_validator
from pydantic_core import to_json

from rollcast.errors import InvalidInputError, did_you_mean, from_validation
from rollcast.policy.recipe import EnvKwargs, EnvWrappers, parse_value
from rollcast.settings import Limits
from rollcast.utils.model import (
    CaseInsensitive,
    CommaSeparated,
    Count,
    FromFlag,
    FrozenModel,
    NotBool,
    is_absent,
)
from rollcast.video.options import VideoSpec

RANDOM = "random"
"""The built-in policy, unless the user has one of that name."""

MAX_SIDE_BY_SIDE = 4
_MAX_SMALL_EPISODES = 10
_SWEPT_FIELDS = ("action_delay", "observation_noise", "random_actions")
_ARGUMENT = "env_kwargs."
_NEED_A_RECORDING = {"tolerance", "gate.min_agreement"}
_FIT_A_RECORDING = {"policy", "recording", "max_steps", "gate", "video"}

JobSize = Literal["small", "large", "long"]
"""A large job is split once it proves slow. A long one records live, and cannot be."""


class Until(FrozenModel):
    """A search for the lowest seed whose episode reaches a return."""

    min_return: Annotated[float, NotBool] = Field(description="Play until this return is reached.")
    max_episodes: Count = Field(1000, description="Give up after this many episodes.")
    max_seconds: Annotated[float, Field(gt=0), NotBool] | None = Field(
        None, description="Give up after this long."
    )

    def is_reached(self, episode_return: float) -> bool:
        return episode_return >= self.min_return


def _parse_values(texts: Sequence[str]) -> list[JsonValue]:
    """Read `5,10,20`, `small,large` or `[[1, 2], [3, 4]]`."""
    values: list[JsonValue] = []
    for text in texts:
        listed = parse_value(text)
        parts = (part.strip() for part in text.split(","))
        values += listed if isinstance(listed, list) else map(parse_value, filter(None, parts))
    return values


class Sweep(FrozenModel):
    """One setting, and the values at which every policy plays the same seeds."""

    field: str = Field(description=f"What to vary: {', '.join(_SWEPT_FIELDS)} or {_ARGUMENT}NAME.")
    values: Annotated[tuple[JsonValue, ...], FromFlag(_parse_values)] = Field(
        min_length=1, max_length=64, description="Its values, as in 0,1,2. The first is the base."
    )

    @model_validator(mode="after")
    def _is_playable(self) -> Self:
        if not (self.field in _SWEPT_FIELDS or self.argument):
            raise InvalidInputError(
                f"{self.field[:80]!r} cannot be swept.{did_you_mean(self.field, _SWEPT_FIELDS)} "
                f"Give {', '.join(_SWEPT_FIELDS)}, or {_ARGUMENT}NAME for an environment argument.",
                field="field",
            )
        if len(set(map(self.label, self.values))) < len(self.values):
            raise InvalidInputError("has a value twice", field="values")
        return self

    @property
    def argument(self) -> str | None:
        """The name of the environment argument that is swept, if one is."""
        return self.field.removeprefix(_ARGUMENT) if self.field.startswith(_ARGUMENT) else None

    def label(self, value: JsonValue) -> str:
        return f"{self.argument or self.field}={value_text(value)}"


def value_text(value: JsonValue) -> str:
    """A swept value, as a table or a name shows it."""
    return value if isinstance(value, str) else to_json(value).decode()


class Gate(FrozenModel):
    """What the first policy must achieve. A command exits with 3 if it does not."""

    min_mean: Annotated[float, NotBool] | None = Field(
        None, description="Exit with 3 if the first policy's mean return is lower."
    )
    max_regression: Annotated[float, NotBool] | None = Field(
        None, description="Exit with 3 if it may lose more than this to another policy."
    )

    min_agreement: Annotated[float, Field(ge=0, le=1), NotBool] | None = Field(
        None, description="Exit with 3 if it agrees less with a recording.", exclude_if=is_absent
    )

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if all(value is None for _, value in self):
            raise InvalidInputError("needs min_mean or max_regression, or min_agreement")
        if (self.max_regression or 0) < 0:
            raise InvalidInputError("is a loss, so it cannot be negative", field="max_regression")
        return self


def _is_zero(value: float) -> bool:
    return not value


# A job is stored without the newer fields that it does not use, so that older workers can run it.
_Arguments = Annotated[
    EnvKwargs,
    Field(description="An argument of the environment, such as g=12.", exclude_if=is_absent),
]
_Wrappers = Annotated[
    EnvWrappers,
    Field(description="A wrapper, as module:Class or module:Class(name=1).", exclude_if=is_absent),
]


class EnvSpec(FrozenModel):
    """The arguments and wrappers that an export adds to an environment."""

    env_kwargs: _Arguments = Field(default_factory=dict)
    env_wrappers: _Wrappers = ()


class EvalSpec(FrozenModel):
    """Which episodes to run, how, and which to keep: the part of a job that names no policy."""

    seed: Annotated[int, Field(ge=0, lt=2**63), NotBool] = Field(
        0, description="Episode i is played with seed + i."
    )
    episodes: Count = Field(1, description="How many episodes to play.")
    keep: Annotated[Literal["all", "best", "worst"], CaseInsensitive] = Field(
        "all", description="Which of them to record."
    )
    until: Until | None = Field(None, description="A search, in place of episodes and keep.")
    mode: Annotated[Literal["greedy", "sample"] | None, CaseInsensitive] = Field(
        None, description="How to choose actions. By default, as the policy's framework did."
    )
    max_steps: Count | None = Field(None, description="Stop an episode after this many decisions.")
    skip_resets: Annotated[int, Field(ge=0, le=10_000), NotBool] = Field(
        0, description="Discard this many resets at the start of each episode."
    )
    random_actions: Annotated[float, Field(ge=0, le=1), NotBool] = Field(
        0, description="Replace this share of the actions with random ones."
    )
    env: str | None = Field(None, description="An environment id in place of the policy's own.")
    env_kwargs: _Arguments = Field(default_factory=dict)
    env_wrappers: _Wrappers = ()
    info_keys: Annotated[tuple[str, ...], Field(max_length=32), CommaSeparated] = Field(
        (), description="Report these numbers from each episode's last info.", exclude_if=is_absent
    )
    action_delay: Annotated[int, Field(ge=0, le=1000), NotBool] = Field(
        0, description="Apply each action this many decisions late.", exclude_if=_is_zero
    )
    observation_noise: Annotated[float, Field(ge=0), NotBool] = Field(
        0, description="Add Gaussian noise of this standard deviation.", exclude_if=_is_zero
    )
    sweep: Sweep | None = Field(None, description="A setting to vary.", exclude_if=is_absent)
    gate: Gate | None = Field(None, description="Conditions to pass.", exclude_if=is_absent)
    recording: str | None = Field(
        None,
        description="Replay this recording of live play, with no simulator.",
        exclude_if=is_absent,
    )
    tolerance: Annotated[float, Field(ge=0), NotBool] | None = Field(
        None,
        description="How far a continuous action may be from the recorded one.",
        exclude_if=is_absent,
    )

    @model_validator(mode="after")
    def _search_stands_alone(self) -> Self:
        if self.until and (self.episodes, self.keep) != (1, "all"):
            field = "keep" if self.episodes == 1 else "episodes"
            raise InvalidInputError("cannot be set together with until", field=field)
        return self

    @model_validator(mode="after")
    def _sweep_fits(self) -> Self:
        if sweep := self.sweep:
            if sweep.argument in self.env_kwargs or dict(self).get(sweep.field):
                raise InvalidInputError(f"{sweep.field} is both set and swept", field="sweep.field")
            try:
                for value in sweep.values:
                    self.conditions_at(value)
            except ValidationError as error:
                problem = from_validation(error, value_text(value)[:80])
                raise InvalidInputError(str(problem), field="sweep.values") from None
        return self

    def conditions_at(self, value: JsonValue) -> "EvalSpec":
        """How episodes are played at one of the sweep's values. Without a sweep, this spec."""
        if self.sweep is None:
            return self
        fields: dict[str, Any] = {name: getattr(self, name) for name in EvalSpec.model_fields}
        if argument := self.sweep.argument:
            fields["env_kwargs"] = self.env_kwargs | {argument: value}
        else:
            fields[self.sweep.field] = value
        return EvalSpec(**fields | {"sweep": None})

    @property
    def seeds(self) -> range:
        """The seeds to run. A search may stop before their end."""
        count = self.until.max_episodes if self.until else self.episodes
        return range(self.seed, self.seed + count)

    @property
    def keeps_one(self) -> bool:
        """Whether one episode is selected, by `keep` or by `until`."""
        return self.until is not None or self.keep != "all"


class Variant(NamedTuple):
    """A policy at one of the sweep's values. Without a sweep, the policy under its own name."""

    name: str
    policy: str
    value: JsonValue


class JobSpec(EvalSpec):
    """A job: its policies, their episodes, and the video to record."""

    policy: str = Field(description="name, name@version, name@alias, or random.")
    compare: tuple[str, ...] = Field((), description="More policies to play on the same seeds.")
    groups: dict[str, Annotated[tuple[str, ...], Field(min_length=1), CommaSeparated]] = Field(
        default_factory=dict,
        description="For each method's name, the policies of its training runs.",
        exclude_if=is_absent,
    )
    reward_model: str | None = Field(None, description="A reward model to run beside the policy.")
    video: VideoSpec | None = Field(default_factory=VideoSpec, description="null only evaluates.")

    @model_validator(mode="after")
    def _recording_stands_alone(self) -> Self:
        fields = type(self).model_fields
        given = {
            name
            for name, value in self
            if value != fields[name].get_default(call_default_factory=True)
        }
        given |= {f"gate.{name}" for name, value in self.gate or () if value is not None}
        if self.recording is None:
            for field in sorted(given & _NEED_A_RECORDING):
                raise InvalidInputError("needs a recording", field=field)
        else:
            for field in sorted(given - _NEED_A_RECORDING - _FIT_A_RECORDING):
                raise InvalidInputError("cannot be set together with recording", field=field)
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(set(self.policies)) < len(self.policies):
            raise InvalidInputError("names a policy twice", field="compare")
        if (
            self.gate
            and self.gate.max_regression is not None
            and len(self.groups or self.policies) < 2
        ):
            needed = "group" if self.groups else "policy"
            raise InvalidInputError(f"needs a second {needed}", field="gate.max_regression")
        if self.video and self.sweep and self.variant_count > MAX_SIDE_BY_SIDE:
            raise InvalidInputError(
                f"a video shows at most {MAX_SIDE_BY_SIDE} policies and values side by side, "
                "so evaluate without one",
                field="sweep.values",
            )
        if self.video and len(self.policies) > MAX_SIDE_BY_SIDE:
            raise InvalidInputError(
                f"a video shows at most {MAX_SIDE_BY_SIDE} policies side by side", field="compare"
            )
        return self

    @model_validator(mode="after")
    def _groups_fit(self) -> Self:
        runs = [run for group in self.groups.values() for run in group]
        if runs and (self.sweep or self.until):
            raise InvalidInputError("cannot be set together with sweep or until", field="groups")
        if unknown := set(runs) - set(self.policies):
            raise InvalidInputError(f"{min(unknown)} is not one of the policies", field="groups")
        if len(set(runs)) < len(runs):
            raise InvalidInputError("names a policy twice", field="groups")
        return self

    @property
    def policies(self) -> tuple[str, ...]:
        return (self.policy, *self.compare)

    @property
    def variants(self) -> list[Variant]:
        """What plays the seeds, in order: each policy, at each value of a sweep."""
        if (sweep := self.sweep) is None:
            return [Variant(policy, policy, None) for policy in self.policies]
        return [
            Variant(f"{policy} ({sweep.label(value)})", policy, value)
            for policy in self.policies
            for value in sweep.values
        ]

    @property
    def variant_count(self) -> int:
        return len(self.policies) * (len(self.sweep.values) if self.sweep else 1)

    @property
    def total_episodes(self) -> int:
        """Of all policies together. A search may play fewer."""
        return len(self.seeds) * self.variant_count

    @property
    def records_live(self) -> bool:
        """Whether every episode is recorded, and so is played only once, as it is recorded."""
        return self.video is not None and not self.keeps_one

    @property
    def final_range(self) -> range:
        """The empty range past the last episode, which stands for finishing the job."""
        return range(self.total_episodes, self.total_episodes)

    @property
    def size(self) -> JobSize:
        if self.total_episodes <= _MAX_SMALL_EPISODES:
            return "small"
        return "long" if self.records_live else "large"

    def is_searched(self, number: int) -> bool:
        """Whether the episode with this number is one of those that `until` looks at."""
        return self.until is not None and number < len(self.seeds)

    def within(self, limits: Limits) -> Self:
        """Return this spec, or refuse it if it exceeds a limit."""
        field = "until.max_episodes" if self.until else "episodes"
        what = f"{field} × {len(self.policies)} policies" if self.compare else field
        what += f" × {len(self.sweep.values)} values" if self.sweep else ""
        limits.enforce("max_policies", len(self.policies), "Policies", field="compare")
        limits.enforce("max_episodes", self.total_episodes, what, field=field)
        limits.enforce("max_episode_steps", self.max_steps or 0, "max_steps", field="max_steps")
        return self
