"""Aliases, and the history of how they moved."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from rollcast.errors import UnavailableError
from rollcast.store.objects import ObjectStore, stem
from rollcast.store.records import Listing, Record, UnreadableError
from rollcast.utils.model import FrozenModel, is_absent

_MAX_WAIT_SECONDS = 20
_POLL_INTERVAL = 0.05

Action = Literal["upload", "move", "split", "rollback", "remove"]
Version = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


class Target(FrozenModel):
    """What an alias means: one version, or several with their weights."""

    version: str = Field(pattern="^[0-9A-Fa-f]+$")
    """In a split, the primary version: the one that is used where only one can be, as in a job."""
    weights: dict[Version, PositiveFloat] = Field(default_factory=dict, exclude_if=is_absent)

    @model_validator(mode="after")
    def _split_has_the_version(self) -> Self:
        if self.weights and self.version not in self.weights:
            raise ValueError("version has no weight")
        return self

    @property
    def versions(self) -> list[str]:
        """`version`, and then the others of a split."""
        return list(dict.fromkeys([self.version, *self.weights]))

    @property
    def etag(self) -> str:
        """The version. A split adds a hash of its weights."""
        digest = sha256(repr(sorted(self.weights.items())).encode()).hexdigest()
        return f"{self.version}-{digest[:8]}" if self.weights else self.version


class Alias(Target, Record):
    """An alias as it is stored."""

    withdrawn: tuple[Version, ...] = Field((), exclude_if=is_absent)
    """Agents that are on one of these versions move without waiting for their reset."""


class Cause(FrozenModel):
    """What moved an alias, and with which right."""

    action: Action = "move"
    right: Literal["admin", "manage", "open", "command_line"] = "command_line"
    forced: bool = False
    note: str = ""


class Change(Cause, Record):
    """One entry in a name's history."""

    number: int
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    alias: str
    before: Alias | None
    after: Alias | None
    abandoned: bool = Field(False, exclude_if=lambda flag: not flag)
    """Its alias was never written."""


class AliasStore:
    """Reads and moves aliases.

    A change first takes its name's next number in the history. Only one writer can, so changes
    happen one at a time, even on a store that cannot compare and swap.
    """

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects

    def get(self, name: str, alias: str) -> Alias | None:
        return Alias.read(self._objects, _alias_key(name, alias))

    def exists(self, name: str, alias: str) -> bool:
        return self._objects.size(_alias_key(name, alias)) is not None

    def of_policy(self, name: str) -> Listing[Alias]:
        keys = self._objects.keys(f"policies/{name}/aliases")
        return Alias.read_all(self._objects, {stem(key): key for key in keys})

    def of_policies(self, names: list[str], alias: str) -> Listing[Alias]:
        return Alias.read_all(self._objects, {name: _alias_key(name, alias) for name in names})

    def history(self, name: str, limit: int | None = None) -> Listing[Change]:
        """Return a name's last changes, newest first."""
        keys = [_change_key(name, number) for number in self._numbers(name)[::-1][:limit]]
        found, unreadable = Change.read_all(self._objects, {stem(key): key for key in keys})
        return Listing({key: each for key, each in found.items() if not each.abandoned}, unreadable)

    def update(
        self, name: str, alias: str, decide: Callable[[Alias | None], Alias | None], cause: Cause
    ) -> Change:
        """Replace an alias with what `decide` makes of it. None is a missing or damaged one.

        A change that leaves the alias as it was is not stored, and has the number 0.
        """
        while True:
            number, before = self._next_number(name), self._readable(name, alias)
            after = decide(before)
            change = Change(**dict(cause), number=number, alias=alias, before=before, after=after)
            if after and after == before:
                return change.model_copy(update={"number": 0})
            if self._objects.create(_change_key(name, number), change.to_bytes()):
                break
        try:
            if after:
                self._objects.put(_alias_key(name, alias), after.to_bytes())
            else:
                self._objects.delete(_alias_key(name, alias))
        except UnavailableError:
            with suppress(UnavailableError):  # The next writer would do it, but only after a wait.
                if self._is_pending(name, change):
                    self._abandon(name, change)
            raise
        return change

    def erase(self, name: str, change: Change) -> None:
        """Delete what a change wrote while its policy was being removed."""
        self._objects.delete(_alias_key(name, change.alias), _change_key(name, change.number))

    def _next_number(self, name: str) -> int:
        """Return the next change's number, once the last one is written or has timed out."""
        deadlines: dict[int, float] = {}
        while number := max(self._numbers(name), default=0):
            last = None
            with suppress(UnreadableError):
                last = Change.read(self._objects, _change_key(name, number))
            if not (last and self._is_pending(name, last)):
                break
            deadline = deadlines.setdefault(number, time.monotonic() + _MAX_WAIT_SECONDS)
            if time.monotonic() > deadline:
                self._abandon(name, last)
            time.sleep(_POLL_INTERVAL)
        return number + 1

    def _is_pending(self, name: str, change: Change) -> bool:
        is_change = change.before != change.after and not change.abandoned
        with suppress(UnreadableError):  # A damaged alias is no sign of a write to come.
            return is_change and self.get(name, change.alias) == change.before
        return False

    def _abandon(self, name: str, change: Change) -> None:
        abandoned = change.model_copy(update={"abandoned": True})
        self._objects.put(_change_key(name, change.number), abandoned.to_bytes())

    def _readable(self, name: str, alias: str) -> Alias | None:
        with suppress(UnreadableError):
            return self.get(name, alias)
        return None

    def _numbers(self, name: str) -> list[int]:
        stems = map(stem, self._objects.keys(f"policies/{name}/history"))
        return [int(each) for each in stems if each.isdecimal()]


def _alias_key(name: str, alias: str) -> str:
    return f"policies/{name}/aliases/{alias}.json"


def _change_key(name: str, number: int) -> str:
    return f"policies/{name}/history/{number:010}.json"
