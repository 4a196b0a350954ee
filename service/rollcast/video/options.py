"""A video's options. `--help` loads this module, so it imports nothing heavy."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rollcast.errors import InvalidInputError
from rollcast.utils.model import CaseInsensitive, CommaSeparated, Count, FrozenModel, NotBool
from rollcast.video.overlays import OVERLAYS

FormatName = Literal["mp4", "webm", "gif", "mkv"]

if TYPE_CHECKING:
    OverlayName = str
else:
    OverlayName = Literal[*OVERLAYS]


def _resolve_alias(name: Any) -> Any:
    return "mkv" if name == "ffv1" else name


class VideoSpec(FrozenModel):
    """How a video is recorded: its format, overlays, size and timing."""

    format: Annotated[FormatName, BeforeValidator(_resolve_alias), CaseInsensitive] = Field(
        "mp4", description="The kind of file. mkv holds FFV1, which is lossless."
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

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        timings = {"speed": self.speed != 1, "fps": self.fps, "pause": self.pause}
        sizes = {"scale": self.scale != 1, "width" if self.width else "height": self.is_fitted}
        for exclusive in (timings, sizes):
            if len(given := [name for name, is_set in exclusive.items() if is_set]) > 1:
                raise InvalidInputError(f"cannot be set together with {given[0]}", field=given[1])
        return self

    @property
    def is_fitted(self) -> bool:
        """Whether `width` or `height` sets the size, in place of `scale`."""
        return bool(self.width or self.height)

    @property
    def fixed_rate(self) -> float | None:
        """The frames per second that `fps` or `pause` sets, in place of simulated time."""
        return 1 / self.pause if self.pause else self.fps
