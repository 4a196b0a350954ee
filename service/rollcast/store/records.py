"""JSON records in the store, each carrying its format version."""

import json
from typing import ClassVar, Self

from rollcast.errors import RollcastError, format_error
from rollcast.store.objects import ObjectStore
from rollcast.utils.model import FrozenModel

FORMAT_VERSION = 1


class UnreadableError(RollcastError):
    """A record is damaged, or is of a later format."""


class Record(FrozenModel):
    """The base class of the JSON documents in the store."""

    newest_format: ClassVar[int] = FORMAT_VERSION

    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, objects: ObjectStore, key: str) -> Self | None:
        """Read a record, or return None if it is missing. Raise `UnreadableError` if it is bad."""
        data = objects.get(key)
        if data is None:
            return None
        try:
            document = json.loads(data)
            if (found := document["format_version"]) > cls.newest_format:
                raise UnreadableError(
                    f"{key} in the store has format {found}, and this Rollcast reads up to "
                    f"{cls.newest_format}. Upgrade Rollcast."
                )
            return cls.model_validate(document)
        except (ValueError, KeyError, TypeError) as error:
            raise UnreadableError(
                f"{key} in the store is damaged: {format_error(error)}"
            ) from error

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()
