"""What an operator decides. Each field becomes a flag and a ROLLCAST_* variable."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, PositiveInt

from rollcast.errors import LimitError, TooLargeError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
DEFAULT_CHECKPOINT_BYTES = 4 * GIB

Port = Annotated[int, Field(ge=0, le=65535)]


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


def _split_at_commas(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
        return tuple(part.strip() for item in items for part in item.split(",") if part.strip())
    return value


AnyCase = BeforeValidator(_lower)
Number = BeforeValidator(_not_a_flag)
Listed = BeforeValidator(_split_at_commas)
Count = Annotated[int, Field(ge=1, lt=2**31), Number]


class Model(BaseModel):
    """Immutable plain data that refuses unknown fields."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
    )


def variable_for(setting: str) -> str:
    return f"ROLLCAST_{setting.upper()}"


def as_variables(*groups: Model) -> dict[str, str]:
    """The environment that gives a child process these settings."""
    return {
        variable_for(name): shlex.join(map(str, value)) if isinstance(value, tuple) else str(value)
        for group in groups
        for name, value in group
        if value is not None
    }


class Trust(Model):
    """Requests and files only name things. This is the code and data that they may name."""

    allow_module: tuple[str, ...] = Field((), description="Import this module for its classes.")
    allow_folder: tuple[Path, ...] = Field((), description="Let environments read files in here.")

    def with_own_env(self, env: str | None) -> "Trust":
        """Whoever types an environment on their own machine allows the file or module in it."""
        module, _, name = (env or "").rpartition(":")
        return Trust(
            allow_module=(*self.allow_module, *filter(None, [module])),
            allow_folder=(*self.allow_folder, *([Path(name)] if Path(name).is_file() else [])),
        )


class Backing(Model):
    data: Path = Field(Path("rollcast-data"), description="The folder for policies and jobs.")
    redis_url: str | None = Field(None, description="The queue. Without one, serve runs its own.")


class Serving(Model):
    host: str = Field("127.0.0.1", description="The address to listen on.")
    grpc_port: Port = Field(50051, description="0 takes any free port.")
    http_port: Port = Field(8000, description="0 takes any free port.")
    workers: NonNegativeInt = Field(1, description="How many render workers to run here.")
    token: str | None = Field(None, description="Require this bearer token.", repr=False)
    no_token: bool = Field(False, description="Listen beyond loopback even without a token.")


class Limits(Model):
    max_policy_bytes: PositiveInt = Field(512 * MIB, description="Largest policy upload.")
    max_message_bytes: PositiveInt = Field(64 * MIB, description="Largest Act message.")
    max_agents: PositiveInt = Field(16_384, description="Most agents in one Act message.")
    max_state_bytes: PositiveInt = Field(GIB, description="Most agent state that streams hold.")
    max_job_bytes: PositiveInt = Field(64 * KIB, description="Largest job body.")
    max_episodes: PositiveInt = Field(10_000, description="Most episodes in one job.")
    max_episode_steps: PositiveInt = Field(1_000_000, description="Most steps in one episode.")
    max_job_seconds: PositiveInt = Field(3600, description="Longest that a job may run.")
    max_queued_jobs: PositiveInt = Field(10_000, description="Most jobs waiting for a worker.")
    max_video_side: PositiveInt = Field(4096, description="Longest side of a video, in pixels.")

    def enforce(self, limit: str, amount: int, what: str, *, field: str | None = None) -> None:
        allowed: int = getattr(self, limit)
        if amount > allowed:
            flag = "--" + limit.replace("_", "-")
            raise (LimitError if field else TooLargeError)(
                f"{what}: {amount:,} is over the limit of {allowed:,} ({flag}).", field=field
            )
