"""JSON records in the store, each carrying its format version."""

import json
from typing import ClassVar, Generic, NamedTuple, Self, TypeVar

from rollcast.errors import RollcastError, format_error
from rollcast.store.objects import ObjectStore
from rollcast.utils.model import FrozenModel

FORMAT_VERSION = 1

Item = TypeVar("Item")


class UnreadableError(RollcastError):
    """A record is damaged, or is of a later format."""


class Listing(NamedTuple, Generic[Item]):
    """Items by name, and for those that cannot be read, the reason."""

    found: dict[str, Item]
    unreadable: dict[str, str]


class Record(FrozenModel):
    """The base class of the JSON documents in the store."""

    newest_format: ClassVar[int] = FORMAT_VERSION

    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, objects: ObjectStore, key: str) -> Self | None:
        """Read a record, or return None if it is missing. Raise `UnreadableError` if it is bad."""
        data = objects.get(key)
        return None if data is None else cls.parse(data, key)

    @classmethod
    def read_all(cls, objects: ObjectStore, keys: dict[str, str]) -> Listing[Self]:
        """Read the record at each name's key, so that a bad one does not spoil the rest."""
        listing = Listing[Self]({}, {})
        for name, key in keys.items():
            try:
                if record := cls.read(objects, key):
                    listing.found[name] = record
            except UnreadableError as error:
                listing.unreadable[name] = str(error)
        return listing

    @classmethod
    def parse(cls, data: bytes, key: str) -> Self:
        """Parse a record, ignoring any fields that a later release has added."""
        try:
            document = json.loads(data)
            if (found := document["format_version"]) > cls.newest_format:
                raise UnreadableError(
                    f"{key} in the store has format {found}, and this Rollcast reads up to "
                    f"{cls.newest_format}. Upgrade Rollcast."
                )
            return cls.model_validate(document, extra="ignore")
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UnreadableError(
                f"{key} in the store is damaged: {format_error(error)}"
            ) from error

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()
