"""Stored policies, by name, version and alias."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from rollcast.errors import (
    ConflictError,
    InvalidInputError,
    NotFoundError,
    UnavailableError,
    did_you_mean,
)
from rollcast.policy.file import version_of, version_of_file
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.policy.session import SessionConfig
from rollcast.store.aliases import Alias, AliasStore, Cause, Target
from rollcast.store.objects import ObjectStore, stem
from rollcast.store.records import Listing, Record, UnreadableError

log = logging.getLogger(__name__)

LATEST = "latest"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_HEX = re.compile(r"[0-9A-Fa-f]+")


class PolicyRef(NamedTuple):
    """A reference to a stored policy: `name`, `name@alias` or `name@version`."""

    name: str
    label: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a reference, in which a bare name means `name@latest`."""
        name, at, label = text.partition("@")
        return cls(check_name(name), check_name(label) if at else LATEST)

    @property
    def is_version(self) -> bool:
        """Whether the label is a version. Versions are hex digits, which no alias may be."""
        return _HEX.fullmatch(self.label) is not None


class VersionRecord(Record):
    """What is known about a stored version without loading its file.

    It is of format 2 if its manifest is, so that an older Rollcast does not call it damaged.
    """

    newest_format = 2

    version: str
    uploaded_at: datetime
    size: int
    manifest: Manifest


def check_name(name: str, field: str = "policy") -> str:
    """Return a policy's or an alias's name, or raise `InvalidInputError` if it is not valid."""
    if not _NAME.fullmatch(name):
        hint = " Leave out the @: an alias is given by itself, as --alias." * ("@" in name)
        raise InvalidInputError(
            f"{name[:80]!r} is not a valid {field} name. Use up to 64 letters, digits, dots, "
            f"dashes and underscores, starting with a letter or a digit.{hint}",
            field=field,
        )
    return name


def check_alias(alias: str) -> str:
    """Return the name of an alias that may be set, or raise `InvalidInputError`."""
    if _HEX.fullmatch(check_name(alias, "alias")):
        raise InvalidInputError(
            f"The alias {alias!r} is all hex digits, so it would read as a version.", field="alias"
        )
    return alias


class PolicyStore:
    """The policies in a store. A version never changes, and an alias moves between versions."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects, self.aliases = objects, AliasStore(objects)

    def add(self, name: str, file: Path, manifest: Manifest) -> tuple[str, bool]:
        """Store a validated file as `latest`. Return its version, and whether that is new."""
        version, is_new = self.add_version(name, file, manifest)
        self.set_alias(name, LATEST, version, Cause(action="upload"))
        return version, is_new

    def add_version(self, name: str, file: Path, manifest: Manifest) -> tuple[str, bool]:
        """Store a validated file, as `add` does, but move no alias."""
        version, size = version_of_file(file), file.stat().st_size
        record = VersionRecord(
            format_version=manifest.format_version,
            version=version,
            uploaded_at=datetime.now(UTC),
            size=size,
            manifest=manifest,
        )
        key = _version_key(check_name(name), version)
        self._objects.put(f"{key}.onnx", file)
        is_new = self._objects.create(f"{key}.json", record.to_bytes())
        try:
            self.describe(name, version)
        except UnreadableError:  # Uploading the file again repairs its record.
            self._objects.put(f"{key}.json", record.to_bytes())
        return version, is_new

    def add_from_command_line(self, name: str, file: Path, manifest: Manifest) -> str:
        """Store a file that `serve` was given, unless it was given the same one last time.

        A restart then undoes no upload or rollback. Return the file's version.
        """
        version, key = version_of_file(file), f"policies/{check_name(name)}/served.json"
        try:
            if Alias.read(self._objects, key) == Alias(version=version):
                if self.resolve(PolicyRef(name, LATEST)) == version:
                    self._read_file(name, version)
                return version
        except UnreadableError as error:
            log.warning("%s Storing %s as %s@latest.", error, file, name)
        except NotFoundError:
            pass
        try:
            self.add(name, file, manifest)
            self._objects.put(key, Alias(version=version).to_bytes())
        except UnavailableError:  # A full disk does not matter if there was nothing to change.
            with suppress(NotFoundError):
                if self.resolve(PolicyRef(name, LATEST)) == version:
                    return version
            raise
        return version

    def set_alias(self, name: str, alias: str, version: str, cause: Cause = Cause()) -> None:
        """Point an alias at a version, which the caller has resolved."""
        self.move_alias(name, check_alias(alias), lambda _: Target(version=version), cause)

    def move_alias(
        self, name: str, alias: str, choose: Callable[[Alias | None], Target], cause: Cause
    ) -> Target:
        """Point an alias at what `choose` makes of it. Forcing withdraws all other versions."""

        def decide(before: Alias | None) -> Alias:
            target = choose(before)
            self._check_present(name, target)
            withdrawn = set(before.withdrawn if before else ())
            if cause.forced:
                withdrawn = set(self._version_keys(name))
            return Alias(**dict(target), withdrawn=tuple(sorted(withdrawn - {*target.versions})))

        change = self.aliases.update(name, alias, decide, cause)
        assert change.after
        try:
            self._check_present(name, change.after)  # A removal may be under way.
        except ConflictError:
            self.aliases.erase(name, change)
            raise
        return change.after

    def remove_alias(
        self,
        name: str,
        alias: str,
        cause: Cause = Cause(action="remove"),
        check: Callable[[Alias | None], None] = lambda current: None,
    ) -> None:
        """Remove an alias, even one that cannot be read, unless `check` raises."""
        if alias == LATEST:
            raise InvalidInputError(
                "The alias latest can be removed only by removing its policy.", field="alias"
            )
        if not self.aliases.exists(check_name(name), check_name(alias, "alias")):
            raise self._not_found(PolicyRef(name, alias))
        self.aliases.update(name, alias, check, cause)

    def target(self, reference: PolicyRef) -> Alias:
        """Return what a reference means now, or raise `NotFoundError`."""
        name, label = reference
        if reference.is_version:
            if self._objects.size(f"{_version_key(name, label)}.json") is not None:
                return Alias(version=label)
        elif alias := self.aliases.get(name, label):
            return alias
        raise self._not_found(reference)

    def resolve(self, reference: PolicyRef) -> str:
        """Return the one version that a reference means now, or raise `NotFoundError`."""
        return self.target(reference).version

    def describe(self, name: str, version: str) -> VersionRecord:
        """Return a version's record, or raise `NotFoundError`."""
        record = VersionRecord.read(self._objects, f"{_version_key(name, version)}.json")
        if record is None:
            raise self._not_found(PolicyRef(name, version))
        return record

    def load(self, name: str, version: str, config: SessionConfig = SessionConfig()) -> Policy:
        """Load a version's file, or raise `NotFoundError`."""
        return Policy(self._read_file(name, version), f"{name}@{version}", config)

    def latest(self) -> Listing[str]:
        """Return every policy's `latest` version. One that is only staged counts as unreadable."""
        names = self._objects.folders("policies")
        found, reasons = self.aliases.of_policies(names, LATEST)
        for name in set(names) - found.keys() - reasons.keys():
            if staged := self.aliases.of_policy(name).found:
                reasons[name] = _not_live(name, min(staged))
        return Listing({name: alias.version for name, alias in found.items()}, reasons)

    def versions(self, name: str) -> Listing[VersionRecord]:
        """Return a policy's versions, in no order."""
        self.check_exists(name)
        return VersionRecord.read_all(self._objects, self._version_keys(name))

    def check_exists(self, name: str) -> None:
        """Raise `NotFoundError` unless the name has an alias."""
        if not any(self.aliases.of_policy(check_name(name))):
            raise self._not_found(PolicyRef(name, LATEST))

    def remove(self, name: str) -> None:
        """Remove a policy with all of its versions and aliases."""
        if not self._objects.keys(folder := f"policies/{check_name(name)}"):
            raise self._not_found(PolicyRef(name, LATEST))
        # Aliases sort first, so none dangles. An upload may add one meanwhile, hence the loop.
        while self._objects.keys(folder):
            self._objects.delete_folder(folder)

    def _read_file(self, name: str, version: str) -> bytes:
        data = self._objects.get(key := f"{_version_key(name, version)}.onnx")
        if data is None:
            raise self._not_found(PolicyRef(name, version))
        if (found := version_of(data)) != version:
            raise UnreadableError(
                f"{key} in the store is damaged: its hash is {found}. Upload the file again."
            )
        return data

    def _version_keys(self, name: str) -> dict[str, str]:
        keys = self._objects.keys(f"policies/{name}/versions")
        return {stem(key): key for key in keys if key.endswith(".json")}

    def _check_present(self, name: str, target: Target) -> None:
        for version in target.versions:
            files = [f"{_version_key(name, version)}.{suffix}" for suffix in ("json", "onnx")]
            if None in map(self._objects.size, files):
                self._objects.delete(*files)
                raise ConflictError(
                    f"{name}@{version} has been removed meanwhile. Upload it again."
                )

    def _not_found(self, reference: PolicyRef) -> NotFoundError:
        name, label = reference
        names = self._objects.folders("policies")
        if name in names and label != LATEST:
            kind = "version" if reference.is_version else "alias"
            return NotFoundError(f"The policy {name!r} has no {kind} {label!r}.", field="policy")
        if name in names and (staged := self.aliases.of_policy(name).found):
            return NotFoundError(_not_live(name, min(staged)), field="policy")
        hint = did_you_mean(name, set(names) - {name}) or " Upload it with `rollcast push`."
        return NotFoundError(f"There is no policy {name!r}.{hint}", field="policy")


def _version_key(name: str, version: str) -> str:
    return f"policies/{name}/versions/{version}"


def _not_live(name: str, alias: str) -> str:
    return (
        f"The policy {name!r} is only staged, and has no latest version. "
        f"Ask for {name}@{alias}, or run `rollcast policies promote {name}@{alias}`."
    )
