"""What an operator decides. Each field becomes a flag and a ROLLCAST_* variable."""

import ast
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal
from urllib.parse import unquote

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from rollcast.errors import LimitError, TooLargeError
from rollcast.utils.logs import start_logging
from rollcast.utils.model import CaseInsensitive, CommaSeparated, FrozenModel

if TYPE_CHECKING:
    from rollcast.policy.recipe import CustomWrapper

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
DEFAULT_CHECKPOINT_BYTES = 4 * GIB

Device = Literal["auto", "cpu", "cuda"]
Port = Annotated[int, Field(ge=0, le=65535)]
Tokens = Annotated[tuple[str, ...], CommaSeparated]


def variable_for(setting: str) -> str:
    """The environment variable of a setting."""
    return f"ROLLCAST_{setting.upper()}"


def as_variables(*groups: FrozenModel) -> dict[str, str]:
    """The environment that gives a child process these settings."""
    return {
        variable_for(name): shlex.join(map(str, value)) if isinstance(value, tuple) else str(value)
        for group in groups
        for name, value in group
        if value is not None
    }


class AllowList(FrozenModel):
    """The code and the files that requests and policy files may name."""

    allow_module: tuple[str, ...] = Field((), description="Import this module for its classes.")
    allow_folder: tuple[Path, ...] = Field((), description="Let environments read files in here.")
    allow_loops: bool = Field(False, description="Accept uploads whose graph has a Loop.")

    _own_texts: frozenset[str] = frozenset()  # Not a field, so that no flag or variable sets it.

    def with_own_env(
        self,
        env: str | Callable[..., object] | None,
        wrappers: Sequence["str | CustomWrapper"] = (),
        kwargs: Mapping[str, JsonValue] = {},
    ) -> "AllowList":
        """Allow the environment, wrappers and arguments that the user gave on their own machine."""
        module, _, name = (env if isinstance(env, str) else "").rpartition(":")
        calls = [str(wrapper).strip().partition(":") for wrapper in wrappers]
        modules = (*self.allow_module, module, *(call[0] for call in calls))
        allowed = AllowList(
            allow_loops=self.allow_loops,
            allow_module=tuple(dict.fromkeys(filter(None, modules))),
            allow_folder=(*self.allow_folder, *([Path(name)] if Path(name).is_file() else [])),
        )
        allowed._own_texts = self._own_texts | {
            node.value
            for source in (repr(dict(kwargs)), *(call[2] for call in calls))
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Constant) and isinstance(node.value, str)
        }
        return allowed

    def is_own(self, text: str) -> bool:
        """Whether the user gave exactly this text as an argument, whatever it may name."""
        return text in self._own_texts


class StorageSettings(FrozenModel):
    """Where the store and the queue are."""

    data: str = Field(
        "rollcast-data", description="The store: a folder, or a URL such as s3://bucket/prefix."
    )
    redis_url: str | None = Field(
        None, description="The queue. Without one, serve runs its own.", repr=False
    )
    redis_password: str | None = Field(None, description="In place of one in the URL.", repr=False)

    @property
    def secrets(self) -> list[str]:
        credentials = (self.redis_url or "").partition("://")[2].rpartition("@")[0]
        in_url = credentials.partition(":")[2]
        return [in_url, unquote(in_url), (self.redis_password or "").strip()]


class ServerSettings(FrozenModel):
    """A server's role, ports and processes."""

    role: Annotated[Literal["all", "act", "api"], CaseInsensitive] = Field(
        "all", description="Serve only actions, or only policies and jobs."
    )
    host: str = Field("127.0.0.1", description="The address to listen on.")
    grpc_port: Port = Field(50051, description="0 takes any free port.")
    http_port: Port = Field(8000, description="0 takes any free port.")
    workers: NonNegativeInt = Field(1, description="Render workers to run, in the role all.")
    preload: Annotated[tuple[str, ...], CommaSeparated] = Field(
        (), description="Load this stored policy before listening: a name, or name@alias."
    )
    processes: PositiveInt = Field(1, description="How many processes share the gRPC port.")
    device: Annotated[Device, CaseInsensitive] = Field(
        "auto", description="Where Act runs its networks."
    )
    threads: PositiveInt | None = Field(
        None, description="Threads for one network. By default they follow the CPU quota."
    )
    drain_seconds: NonNegativeFloat = Field(8, description="How long SIGTERM waits for work.")
    max_connection_seconds: PositiveFloat | None = Field(
        None, description="Drain streams at this age, so that new replicas get their share."
    )
    keep_jobs_days: Annotated[float, Field(gt=0, le=20_000)] | None = Field(
        None, description="Remove ended jobs, with their videos, at this age. By default, never."
    )


class RecordingSettings(FrozenModel):
    """How much live play is recorded, and how much of that is kept."""

    record: Annotated[float, Field(ge=0, le=1)] = Field(
        0, description="Record this share of agents' episodes, such as 0.01."
    )
    keep_recordings: PositiveInt = Field(10_000, description="Past this many, remove the oldest.")
    keep_recordings_bytes: PositiveInt = Field(
        GIB, description="Past this size, remove the oldest."
    )
    keep_recordings_days: Annotated[float, Field(gt=0, le=20_000)] = Field(
        7, description="Remove recordings at this age."
    )
    max_recording_bytes: PositiveInt = Field(
        256 * MIB, description="Stop recording an episode at this size, before compression."
    )


class SecuritySettings(FrozenModel):
    """Tokens, TLS and allowed origins."""

    token: str | None = Field(None, description="A bearer token with every right.", repr=False)
    act_token: Tokens = Field((), description="A token that may act.", repr=False)
    render_token: Tokens = Field((), description="A token that may run jobs.", repr=False)
    manage_token: Tokens = Field((), description="A token that may change policies.", repr=False)
    no_token: bool = Field(False, description="Listen beyond loopback even without a token.")
    tls_cert: Path | None = Field(None, description="A PEM certificate chain for both ports.")
    tls_key: Path | None = Field(None, description="The certificate's private key.")
    allow_origin: Annotated[tuple[str, ...], CommaSeparated] = Field(
        (), description="Let web pages from here call the server, such as https://game.example."
    )


class LogSettings(FrozenModel):
    """How much is logged, and in which format."""

    log_format: Annotated[Literal["text", "json"], CaseInsensitive] = Field(
        "text", description="json is one object per line."
    )
    log_level: Annotated[Literal["debug", "info", "warning", "error"], CaseInsensitive] = Field(
        "info", description="debug also logs requests that only read."
    )


class Limits(FrozenModel):
    """The limits past which input is refused."""

    max_policy_bytes: PositiveInt = Field(512 * MIB, description="Largest policy upload.")
    max_message_bytes: PositiveInt = Field(64 * MIB, description="Largest Act message.")
    max_agents: PositiveInt = Field(16_384, description="Most agents in one Act message.")
    max_streams: PositiveInt = Field(10_000, description="Most open streams in one process.")
    max_silent_seconds: PositiveFloat = Field(
        3600, description="How long a stream is kept whose caller answers no ping."
    )
    max_state_bytes: PositiveInt = Field(GIB, description="Most agent state that streams hold.")
    max_wait_seconds: PositiveFloat = Field(1, description="Most work that waits for a policy.")
    max_waiting_bytes: PositiveInt = Field(
        256 * MIB, description="Most bytes that wait for a policy."
    )
    max_loaded_policies: PositiveInt = Field(32, description="Most versions that stay loaded.")
    max_loaded_bytes: PositiveInt = Field(2 * GIB, description="Most bytes of loaded files.")
    max_graph_bytes: PositiveInt = Field(2 * GIB, description="Most working memory of networks.")
    max_job_bytes: PositiveInt = Field(64 * KIB, description="Largest job body.")
    max_policies: PositiveInt = Field(256, description="Most policies in one job.")
    max_episodes: PositiveInt = Field(10_000, description="Most episodes of a job's policies.")
    max_episode_steps: PositiveInt = Field(1_000_000, description="Most steps in one episode.")
    max_job_seconds: PositiveInt = Field(3600, description="Longest that a job may run.")
    max_queued_jobs: PositiveInt = Field(10_000, description="Most jobs with work in the queue.")
    max_video_side: PositiveInt = Field(4096, description="Longest side of a video, in pixels.")

    def enforce(self, limit: str, amount: int, what: str, *, field: str | None = None) -> None:
        """Refuse an `amount` over the named limit, with an error that names its flag."""
        allowed: int = getattr(self, limit)
        if amount > allowed:
            flag = "--" + limit.replace("_", "-")
            error = TooLargeError(
                f"{what}: {amount:,} is over the limit of {allowed:,} ({flag}).", field=field
            )
            if field:  # Over HTTP, a field that is too large is invalid input.
                error.http_status = LimitError.http_status
            raise error


class BenchSettings(FrozenModel):
    """The game that `rollcast bench` imitates."""

    agents: PositiveInt = Field(1, description="Agents in each message.")
    hz: NonNegativeFloat = Field(60, description="Ticks per second. 0 is as fast as possible.")
    seconds: PositiveFloat = Field(5, description="How long to measure.", allow_inf_nan=False)
    mode: Annotated[Literal["greedy", "sample"] | None, CaseInsensitive] = Field(
        None, description="How actions are chosen. By default, as the policy says."
    )


class Settings(FrozenModel):
    """All the settings of one server."""

    server: ServerSettings
    security: SecuritySettings
    recording: RecordingSettings
    storage: StorageSettings
    allow_list: AllowList
    limits: Limits
    logging: LogSettings

    def start_logging(self) -> None:
        security = self.security
        tokens = (
            security.token,
            *security.act_token,
            *security.render_token,
            *security.manage_token,
        )
        secrets = [*(token.strip() for token in tokens if token), *self.storage.secrets]
        start_logging(self.logging.log_format, self.logging.log_level, secrets)
