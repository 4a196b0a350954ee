"""Stored policies, by name, version and alias."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

from rollcast.errors import InvalidInputError, NotFoundError, did_you_mean
from rollcast.policy.file import version_of_file
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.policy.session import SessionConfig
from rollcast.store.objects import ObjectStore
from rollcast.store.records import Record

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
    version: str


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
        self.set_alias(name, LATEST, version)
        return version, is_new

    def set_alias(self, name: str, alias: str, version: str) -> None:
        """Point an alias at a version, which the caller has resolved."""
        if _HEX.fullmatch(check_name(alias, "alias")):
            raise InvalidInputError(
                f"The alias {alias!r} is all hex digits, so it would read as a version.",
                field="alias",
            )
        self._objects.put(_alias_key(name, alias), _Alias(version=version).to_bytes())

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
        data = self._objects.get(f"{_version_key(name, version)}.onnx")
        if data is None:
            raise self._not_found(PolicyRef(name, version))
        return Policy(data, f"{name}@{version}", config)

    def latest(self) -> dict[str, str]:
        """Return the `latest` version of every policy, by name."""
        names = self._objects.folders("policies")
        aliases = {name: _Alias.read(self._objects, _alias_key(name, LATEST)) for name in names}
        return {name: alias.version for name, alias in aliases.items() if alias}

    def aliases(self, name: str) -> dict[str, str]:
        """Return the version that each of a policy's aliases points at."""
        keys = self._objects.keys(f"policies/{name}/aliases")
        found = {_stem(key): _Alias.read(self._objects, key) for key in keys}
        return {label: alias.version for label, alias in found.items() if alias}

    def versions(self, name: str) -> list[VersionRecord]:
        """List a policy's versions, newest first."""
        self.resolve(PolicyRef(check_name(name), LATEST))
        keys = self._objects.keys(f"policies/{name}/versions")
        records = [self.describe(name, _stem(key)) for key in keys if key.endswith(".json")]
        return sorted(records, key=lambda record: record.uploaded_at, reverse=True)

    def remove(self, name: str) -> None:
        """Remove a policy with all of its versions and aliases."""
        if not self._objects.keys(f"policies/{check_name(name)}"):
            raise self._not_found(PolicyRef(name, LATEST))
        self._objects.delete_folder(f"policies/{name}")  # Aliases sort first, so none dangles.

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
