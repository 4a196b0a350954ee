"""Stored policies, by name, version and alias."""

import logging
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import Field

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
from rollcast.store.objects import ObjectStore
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


class _Alias(Record):
    version: str = Field(pattern=f"^{_HEX.pattern}$")


def check_name(name: str, field: str = "policy") -> str:
    """Return a policy's or an alias's name, or raise `InvalidInputError` if it is not valid."""
    if not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{name[:80]!r} is not a valid {field} name. Use up to 64 letters, digits, dots, "
            "dashes and underscores, starting with a letter or a digit.",
            field=field,
        )
    return name


class PolicyStore:
    """The policies in a store. A version never changes, and an alias moves between versions."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects

    def add(self, name: str, file: Path, manifest: Manifest) -> tuple[str, bool]:
        """Store a validated file as `latest`. Return its version, and whether that is new."""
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
        self.set_alias(name, LATEST, version)
        return version, is_new

    def add_from_command_line(self, name: str, file: Path, manifest: Manifest) -> str:
        """Store a file that `serve` was given, unless it was given the same one last time.

        A restart then undoes no upload or rollback. Return the file's version.
        """
        version, key = version_of_file(file), f"policies/{check_name(name)}/served.json"
        try:
            if _Alias.read(self._objects, key) == _Alias(version=version):
                if self.resolve(PolicyRef(name, LATEST)) == version:
                    self._read_file(name, version)
                return version
        except UnreadableError as error:
            log.warning("%s Storing %s as %s@latest.", error, file, name)
        except NotFoundError:
            pass
        try:
            self.add(name, file, manifest)
            self._objects.put(key, _Alias(version=version).to_bytes())
        except UnavailableError:  # A full disk does not matter if there was nothing to change.
            with suppress(NotFoundError):
                if self.resolve(PolicyRef(name, LATEST)) == version:
                    return version
            raise
        return version

    def set_alias(self, name: str, alias: str, version: str) -> None:
        """Point an alias at a version, which the caller has resolved."""
        if _HEX.fullmatch(check_name(alias, "alias")):
            raise InvalidInputError(
                f"The alias {alias!r} is all hex digits, so it would read as a version.",
                field="alias",
            )
        files = [f"{_version_key(name, version)}.{suffix}" for suffix in ("json", "onnx")]
        if None not in map(self._objects.size, files):
            self._objects.put(_alias_key(name, alias), _Alias(version=version).to_bytes())
            if None not in map(self._objects.size, files):  # A removal may be under way.
                return
            self._objects.delete(_alias_key(name, alias))
        self._objects.delete(*files)
        raise ConflictError(f"{name}@{version} has been removed meanwhile. Upload it again.")

    def remove_alias(self, name: str, alias: str) -> None:
        """Remove an alias, even one that cannot be read. Its version stays."""
        if alias == LATEST:
            raise InvalidInputError("latest goes only with its policy.", field="alias")
        key = _alias_key(check_name(name), check_name(alias, "alias"))
        if self._objects.size(key) is None:
            raise self._not_found(PolicyRef(name, alias))
        self._objects.delete(key)

    def resolve(self, reference: PolicyRef) -> str:
        """Return the version that a reference means now, or raise `NotFoundError`."""
        name, label = reference
        if reference.is_version:
            if self._objects.size(f"{_version_key(name, label)}.json") is not None:
                return label
        elif alias := _Alias.read(self._objects, _alias_key(name, label)):
            return alias.version
        raise self._not_found(reference)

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
        """Return the `latest` version of every policy, by name."""
        keys = {name: _alias_key(name, LATEST) for name in self._objects.folders("policies")}
        return self._read_aliases(keys)

    def aliases(self, name: str) -> Listing[str]:
        """Return the version that each of a policy's aliases points at."""
        keys = self._objects.keys(f"policies/{name}/aliases")
        return self._read_aliases({_stem(key): key for key in keys})

    def versions(self, name: str) -> Listing[VersionRecord]:
        """Return a policy's versions, in no order."""
        with suppress(UnreadableError):
            self.resolve(PolicyRef(check_name(name), LATEST))
        keys = self._objects.keys(f"policies/{name}/versions")
        return VersionRecord.read_all(
            self._objects, {_stem(key): key for key in keys if key.endswith(".json")}
        )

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

    def _read_aliases(self, keys: dict[str, str]) -> Listing[str]:
        found, unreadable = _Alias.read_all(self._objects, keys)
        return Listing({label: alias.version for label, alias in found.items()}, unreadable)

    def _not_found(self, reference: PolicyRef) -> NotFoundError:
        name, label = reference
        names = self._objects.folders("policies")
        if name in names and label != LATEST:
            kind = "version" if reference.is_version else "alias"
            return NotFoundError(f"The policy {name!r} has no {kind} {label!r}.", field="policy")
        hint = did_you_mean(name, set(names) - {name}) or " Upload it with `rollcast push`."
        return NotFoundError(f"There is no policy {name!r}.{hint}", field="policy")


def _version_key(name: str, version: str) -> str:
    return f"policies/{name}/versions/{version}"


def _alias_key(name: str, alias: str) -> str:
    return f"policies/{name}/aliases/{alias}.json"


def _stem(key: str) -> str:
    return key.rpartition("/")[2].removesuffix(".json")
