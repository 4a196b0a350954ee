"""How a video should look. It is part of a job's specification, so it imports nothing heavy."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rollcast.errors import InvalidInputError
from rollcast.utils.model import CaseInsensitive, CommaSeparated, Count, FrozenModel, NotBool

FormatName = Literal["mp4", "webm", "gif", "mkv"]
OverlayName = Literal[
    "score", "actions", "value", "reward", "predicted_reward", "observation", "mission"
]


def _by_container(name: Any) -> Any:
    return "mkv" if name == "ffv1" else name


class VideoSpec(FrozenModel):
    format: Annotated[FormatName, BeforeValidator(_by_container), CaseInsensitive] = Field(
        "mp4", description="The kind of file. mkv holds FFV1, which is lossless."
    )
    capture: Annotated[Literal["frame", "step"], CaseInsensitive] = Field(
        "frame", description="Film every simulator frame, or one a decision."
    )
    per_episode: bool = Field(False, description="Make one video an episode.")
    overlays: Annotated[
        tuple[Annotated[OverlayName, CaseInsensitive], ...],
        CommaSeparated,
        AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    ] = Field((), description=f"Panels beside the game: {', '.join(get_args(OverlayName))}.")
    scale: Count = Field(1, description="Enlarge by this whole number, keeping pixels crisp.")
    width: Count | None = Field(None, description="Fit the game to this many pixels across.")
    height: Count | None = Field(None, description="Fit the game to this many pixels down.")
    speed: Annotated[float, Field(ge=0.01, le=1000), NotBool] = Field(
        1, description="Play this many times faster than the simulator's clock."
    )
    fps: Annotated[float, Field(ge=0.1, le=1000), NotBool] | None = Field(
        None, description="Show this many pictures a second, whatever time they stand for."
    )
    pause: Annotated[float, Field(ge=0.001, le=10), NotBool] | None = Field(
        None, description="Show one picture a decision, for this many seconds."
    )
    hold: Annotated[float, Field(ge=0, le=60), NotBool] = Field(
        0, description="Stay on each episode's last picture for this many seconds."
    )

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        timings = {"speed": self.speed != 1, "fps": self.fps, "pause": self.pause}
        sizes = {"scale": self.scale != 1, "width" if self.width else "height": self.is_fitted}
        for rivals in (timings, sizes):
            if len(given := [name for name, is_set in rivals.items() if is_set]) > 1:
                raise InvalidInputError(f"cannot be set together with {given[0]}", field=given[1])
        return self

    @property
    def is_fitted(self) -> bool:
        return bool(self.width or self.height)

    @property
    def fixed_rate(self) -> float | None:
        """Pictures a second, where simulated time is not what counts."""
        return 1 / self.pause if self.pause else self.fps
