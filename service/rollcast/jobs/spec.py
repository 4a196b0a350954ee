"""What a job asks for. The HTTP body and the flags of `rollcast render` both come from here."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from rollcast.settings import Limits, Model


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


AnyCase = BeforeValidator(_lower)
Number = BeforeValidator(_not_a_flag)
Count = Annotated[int, Field(ge=1), Number]


class VideoSpec(Model):
    format: Annotated[Literal["mp4"], AnyCase] = Field("mp4", description="The kind of file.")
    capture: Annotated[Literal["frame", "step"], AnyCase] = Field(
        "frame", description="Film every simulator frame, or one a decision."
    )
    scale: Count = Field(1, description="Enlarge by this whole number, keeping pixels crisp.")


class PlaySpec(Model):
    seed: Annotated[int, Field(ge=0, lt=2**63), Number] = Field(
        0, description="Episode i is played with seed + i."
    )
    episodes: Count = Field(1, description="How many episodes to play.")
    mode: Annotated[Literal["greedy", "sample"] | None, AnyCase] = Field(
        None, description="How to choose actions. By default, as the policy's framework did."
    )
    max_steps: Count | None = Field(None, description="Stop an episode after this many decisions.")
    env: str | None = Field(None, description="An environment id in place of the policy's own.")

    def within(self, limits: Limits) -> Self:
        limits.enforce("max_episodes", self.episodes, "episodes", field="episodes")
        limits.enforce("max_episode_steps", self.max_steps or 0, "max_steps", field="max_steps")
        return self


class JobSpec(PlaySpec):
    policy: str = Field(description="name, name@version or name@alias.")
    video: VideoSpec | None = Field(default_factory=VideoSpec, description="null only evaluates.")
