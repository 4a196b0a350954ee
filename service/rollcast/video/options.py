"""A video's options. `--help` loads this module, so it imports nothing heavy."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from unicodedata import normalize

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rollcast.errors import InvalidInputError
from rollcast.utils.model import (
    CaseInsensitive,
    CommaSeparated,
    Count,
    FrozenModel,
    NotBool,
    is_absent,
)
from rollcast.video.overlays import OVERLAYS

FormatName = Literal["mp4", "webm", "gif", "mkv", "png"]
ThemeName = Literal["dark", "light"]

if TYPE_CHECKING:
    OverlayName = str
else:
    OverlayName = Literal[*OVERLAYS]


def _resolve_alias(name: Any) -> Any:
    return "mkv" if name == "ffv1" else name


def _on_one_line(text: str) -> str:
    return " ".join(normalize("NFC", text).split())


def _on_or_off(value: Any) -> Any:
    """YAML reads a bare `on` as true."""
    return ("on" if value else "off") if isinstance(value, bool) else value


_Step = Annotated[int, Field(ge=0, lt=2**31), NotBool]
_Text = Annotated[str, Field(max_length=200), AfterValidator(_on_one_line)]
_Names = Annotated[tuple[_Text, ...], Field(max_length=4096), CommaSeparated]


class VideoSpec(FrozenModel):
    """How a video is recorded: its format, overlays, size, timing, clip and labels."""

    format: Annotated[FormatName, BeforeValidator(_resolve_alias), CaseInsensitive] = Field(
        "mp4", description="The kind of file. mkv is lossless, and png is a row of stills."
    )
    capture: Annotated[Literal["frame", "step"], CaseInsensitive] = Field(
        "frame", description="Record every simulator frame, or one per decision."
    )
    per_episode: bool = Field(False, description="Make one video per episode.")
    overlays: Annotated[
        tuple[Annotated[OverlayName, CaseInsensitive], ...],
        CommaSeparated,
        AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    ] = Field((), description=f"Panels beside the game: {', '.join(OVERLAYS)}.")
    scale: Count = Field(1, description="Enlarge by this whole number, keeping pixels crisp.")
    width: Count | None = Field(None, description="Fit the game to this many pixels across.")
    height: Count | None = Field(None, description="Fit the game to this many pixels down.")
    speed: Annotated[float, Field(ge=0.01, le=1000), NotBool] = Field(
        1, description="Play this many times faster than the simulator's clock."
    )
    fps: Annotated[float, Field(ge=0.1, le=1000), NotBool] | None = Field(
        None, description="Show this many frames per second, whatever simulated time they cover."
    )
    pause: Annotated[float, Field(ge=0.001, le=10), NotBool] | None = Field(
        None, description="Show one frame per decision, for this many seconds."
    )
    hold: Annotated[float, Field(ge=0, le=60), NotBool] = Field(
        0, description="Stay on each episode's last frame for this many seconds."
    )
    # A job is stored without the newer fields that it does not use, so that older workers run it.
    enlarge: bool = Field(
        False,
        description="Make the game fill most of the picture. With overlays and no size, it does.",
        exclude_if=lambda is_on: not is_on,
    )
    start_step: _Step | None = Field(
        None, description="The first step to show.", exclude_if=is_absent
    )
    end_step: _Step | None = Field(None, description="The last step to show.", exclude_if=is_absent)
    around: Annotated[
        Literal["life_lost", "reward", "value_drop", "end"] | None, CaseInsensitive
    ] = Field(
        None, description="Show the first such event within those steps.", exclude_if=is_absent
    )
    around_seconds: Annotated[float, Field(gt=0, le=3600), NotBool] | None = Field(
        None,
        description="How long before and after the event. By default 2.5.",
        exclude_if=is_absent,
    )
    stills: Annotated[Count, Field(le=32)] | None = Field(
        None, description="How many stills a png has. By default 6.", exclude_if=is_absent
    )
    theme: Annotated[ThemeName, CaseInsensitive] = Field(
        "dark", description="The colours around the game.", exclude_if=lambda name: name == "dark"
    )
    title: _Text | None = Field(None, description="A line above the video.", exclude_if=is_absent)
    action_names: _Names = Field((), description="A name per action.", exclude_if=is_absent)
    feature_names: _Names = Field(
        (), description="A name per element of a vector observation.", exclude_if=is_absent
    )
    deflicker: Annotated[
        Literal["auto", "on", "off"], BeforeValidator(_on_or_off), CaseInsensitive
    ] = Field(
        "auto",
        description="Merge each frame with the one before, for sprites that flicker.",
        exclude_if=lambda mode: mode == "auto",
    )

    @model_validator(mode="before")
    @classmethod
    def _overlays_enlarge_the_game(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("overlays"):
            has_size = any(values.get(name) is not None for name in ("scale", "width", "height"))
            return {"enlarge": not has_size} | values
        return values

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        timings = {"speed": self.speed != 1, "fps": self.fps, "pause": self.pause}
        sizes = {"scale": self.scale != 1, "width" if self.width else "height": self.is_fitted}
        sizes["enlarge"] = self.enlarge
        for exclusive in (timings, sizes):
            if len(given := [name for name, is_set in exclusive.items() if is_set]) > 1:
                raise InvalidInputError(f"cannot be set together with {given[0]}", field=given[1])
        if self.format == "png":
            for name in filter((times := timings | {"hold": self.hold}).get, times):
                raise InvalidInputError("does not apply to a row of stills", field=name)
        return self

    @model_validator(mode="after")
    def _clip_is_complete(self) -> Self:
        if self.end_step is not None and self.end_step < (self.start_step or 0):
            raise InvalidInputError("cannot be before start_step", field="end_step")
        if self.around_seconds and not self.around:
            raise InvalidInputError("needs an event in around", field="around_seconds")
        return self

    def as_request(self) -> dict[str, Any]:
        """The fields that differ from their defaults, for a server of any release."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        if self.overlays and not fields.pop("enlarge", False):
            fields["scale"] = self.scale
        return fields

    @property
    def is_clip(self) -> bool:
        """Whether only part of each episode is shown."""
        has_steps = self.start_step is not None or self.end_step is not None
        return has_steps or self.around is not None or self.format == "png"

    @property
    def is_fitted(self) -> bool:
        """Whether `width` or `height` sets the size, in place of `scale`."""
        return bool(self.width or self.height)

    @property
    def fixed_rate(self) -> float | None:
        """The frames per second that `fps` or `pause` sets, in place of simulated time."""
        return 1 / self.pause if self.pause else self.fps
