"""The bodies of the routes under /policies."""

from datetime import datetime
from operator import not_
from typing import Annotated, Self

from pydantic import Field, model_validator

from rollcast.errors import InvalidInputError
from rollcast.policy.manifest import Manifest
from rollcast.store.aliases import Cause, Target
from rollcast.utils.model import FrozenModel, NotBool

_MAX_SPLIT_VERSIONS = 16

Weight = Annotated[float, Field(ge=0, le=1e9), NotBool]


class VersionEntry(FrozenModel):
    """One stored version of a policy."""

    version: str
    uploaded_at: datetime
    size: int


class PolicyEntry(FrozenModel):
    """A name, and the version that it means now."""

    name: str
    version: str


class ListedPolicy(PolicyEntry):
    """A listed name. If it has no `latest` that can be read, `error` says why."""

    error: str | None = Field(None, exclude_if=not_)


class _WithAliases(FrozenModel):
    aliases: dict[str, str]
    splits: dict[str, dict[str, float]] = Field(
        default_factory=dict, exclude_if=not_, description="The weights of each split alias."
    )
    unreadable: dict[str, str] = Field(
        default_factory=dict,
        exclude_if=not_,
        description="The aliases and versions that cannot be read, each with the reason.",
    )


class PolicyDetail(_WithAliases, PolicyEntry, VersionEntry):
    """A version with its manifest, and the aliases of its name."""

    manifest: Manifest
    etag: str = Field(description="Of the alias that was asked for or moved, for If-Match.")
    warnings: list[str] = Field(default_factory=list, exclude_if=not_)


class PolicyList(FrozenModel):
    """Every policy on the server."""

    policies: list[ListedPolicy]


class VersionList(_WithAliases):
    """A name's versions, newest first, and its aliases."""

    versions: list[VersionEntry]


class Move(FrozenModel):
    """What every move of an alias may say. For a rollback, each field is optional."""

    version: str | None = Field(None, description="A version, or an alias that means one.")
    force: bool = Field(False, description="Also move agents mid-episode, and reset them.")
    note: str = Field("", max_length=500, description="For the history.")


class AliasTarget(Move):
    """The version that an alias is to mean, or the weight of each."""

    weights: dict[str, Weight] | None = Field(None, min_length=1, max_length=_MAX_SPLIT_VERSIONS)
    check_spaces: bool | None = Field(
        None, description="Refuse other spaces, unless forced. By default, only for weights."
    )

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.version is None) == (self.weights is None):
            raise InvalidInputError("give either version or weights", field="version")
        return self


class HistoryEntry(Cause):
    """One move of an alias. `before` or `after` is null where it did not exist."""

    number: int
    at: datetime
    alias: str
    before: Target | None
    after: Target | None


class History(FrozenModel):
    """A name's changes, newest first."""

    history: list[HistoryEntry]
    unreadable: dict[str, str] = Field(default_factory=dict, exclude_if=not_)
