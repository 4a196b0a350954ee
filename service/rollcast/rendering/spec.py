"""What a job asks for. The HTTP body and the flags of `rollcast render` both come from here."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rollcast.errors import InvalidInputError
from rollcast.settings import Limits
from rollcast.utils.model import CaseInsensitive, Count, FrozenModel, NotBool
from rollcast.video.options import VideoSpec

RANDOM = "random"
"""The built-in policy, unless the user has one of that name."""

MAX_SIDE_BY_SIDE = 4
_MAX_SMALL_EPISODES = 10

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

    @model_validator(mode="after")
    def _search_stands_alone(self) -> Self:
        if self.until and (self.episodes, self.keep) != (1, "all"):
            field = "keep" if self.episodes == 1 else "episodes"
            raise InvalidInputError("cannot be set together with until", field=field)
        return self

    @property
    def seeds(self) -> range:
        """The seeds to run. A search may stop before their end."""
        count = self.until.max_episodes if self.until else self.episodes
        return range(self.seed, self.seed + count)

    @property
    def keeps_one(self) -> bool:
        """Whether one episode is selected, by `keep` or by `until`."""
        return self.until is not None or self.keep != "all"


class JobSpec(EvalSpec):
    """A job: its policies, their episodes, and the video to record."""

    policy: str = Field(description="name, name@version, name@alias, or random.")
    compare: Annotated[tuple[str, ...], Field(max_length=255)] = Field(
        (), description="More policies to play on the same seeds."
    )
    reward_model: str | None = Field(None, description="A reward model to run beside the policy.")
    video: VideoSpec | None = Field(default_factory=VideoSpec, description="null only evaluates.")

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if len(set(self.policies)) < len(self.policies):
            raise InvalidInputError("names a policy twice", field="compare")
        if self.video and len(self.policies) > MAX_SIDE_BY_SIDE:
            raise InvalidInputError(
                f"a video shows at most {MAX_SIDE_BY_SIDE} policies side by side", field="compare"
            )
        return self

    @property
    def policies(self) -> tuple[str, ...]:
        return (self.policy, *self.compare)

    @property
    def total_episodes(self) -> int:
        """Of all policies together. A search may play fewer."""
        return len(self.seeds) * len(self.policies)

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
        limits.enforce("max_episodes", self.total_episodes, what, field=field)
        limits.enforce("max_episode_steps", self.max_steps or 0, "max_steps", field="max_steps")
        return self
