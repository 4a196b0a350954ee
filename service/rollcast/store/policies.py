"""Policy files by name and version. Versions never change; aliases move."""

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
    """`name`, `name@alias` or `name@version`."""

    name: str
    label: str

    @classmethod
    def parse(cls, text: str) -> Self:
        name, at, label = text.partition("@")
        return cls(check_name(name), check_name(label) if at else LATEST)

    @property
    def is_version(self) -> bool:
        return _HEX.fullmatch(self.label) is not None


class Version(Record):
    version: str
    uploaded_at: datetime
    size: int
    manifest: Manifest


class _Alias(Record):
    version: str


def check_name(name: str, field: str = "policy") -> str:
    if not _NAME.fullmatch(name):
        raise InvalidInputError(
            f"{name[:80]!r} is not a valid {field} name. Use up to 64 letters, digits, dots, "
            "dashes and underscores, starting with a letter or a digit.",
            field=field,
        )
    return name


class PolicyStore:
    def __init__(self, blobs: ObjectStore) -> None:
        self._blobs = blobs

    def add(self, name: str, file: Path, manifest: Manifest) -> tuple[str, bool]:
        """Store a file that is known to run, as `latest`. Gives its version, and if it is new."""
        version, size = version_of_file(file), file.stat().st_size
        record = Version(
            version=version, uploaded_at=datetime.now(UTC), size=size, manifest=manifest
        )
        key = _version_key(check_name(name), version)
        self._blobs.put(f"{key}.onnx", file)
        is_new = self._blobs.create(f"{key}.json", record.to_bytes())
        self.set_alias(name, LATEST, version)
        return version, is_new

    def set_alias(self, name: str, alias: str, version: str) -> None:
        if _HEX.fullmatch(check_name(alias, "alias")):
            raise InvalidInputError(
                f"The alias {alias!r} is all hex digits, so it would read as a version.",
                field="alias",
            )
        self._blobs.put(_alias_key(name, alias), _Alias(version=version).to_bytes())

    def resolve(self, reference: PolicyRef) -> str:
        name, label = reference
        if reference.is_version:
            if self._blobs.size(f"{_version_key(name, label)}.json") is not None:
                return label
        elif alias := _Alias.read(self._blobs, _alias_key(name, label)):
            return alias.version
        raise self._not_found(reference)

    def describe(self, name: str, version: str) -> Version:
        record = Version.read(self._blobs, f"{_version_key(name, version)}.json")
        if record is None:
            raise self._not_found(PolicyRef(name, version))
        return record

    def load(self, name: str, version: str, compute: SessionConfig = SessionConfig()) -> Policy:
        data = self._blobs.get(f"{_version_key(name, version)}.onnx")
        if data is None:
            raise self._not_found(PolicyRef(name, version))
        return Policy(data, f"{name}@{version}", compute)

    def latest(self) -> dict[str, str]:
        """Every name, with the version that it means now."""
        names = self._blobs.folders("policies")
        aliases = {name: _Alias.read(self._blobs, _alias_key(name, LATEST)) for name in names}
        return {name: alias.version for name, alias in aliases.items() if alias}

    def aliases(self, name: str) -> dict[str, str]:
        keys = self._blobs.keys(f"policies/{name}/aliases")
        found = {_stem(key): _Alias.read(self._blobs, key) for key in keys}
        return {label: alias.version for label, alias in found.items() if alias}

    def versions(self, name: str) -> list[Version]:
        """Newest first."""
        self.resolve(PolicyRef(check_name(name), LATEST))
        keys = self._blobs.keys(f"policies/{name}/versions")
        records = [self.describe(name, _stem(key)) for key in keys if key.endswith(".json")]
        return sorted(records, key=lambda record: record.uploaded_at, reverse=True)

    def remove(self, name: str) -> None:
        if not self._blobs.keys(f"policies/{check_name(name)}"):
            raise self._not_found(PolicyRef(name, LATEST))
        self._blobs.delete_folder(f"policies/{name}")  # Aliases go first, so none ever dangles.

    def _not_found(self, reference: PolicyRef) -> NotFoundError:
        name, label = reference
        names = self._blobs.folders("policies")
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
