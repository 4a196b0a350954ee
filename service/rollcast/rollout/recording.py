"""A recording: one agent's episode of live play, and its .npz file."""

import zipfile
import zlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field

from rollcast.errors import InvalidInputError, format_error
from rollcast.utils.model import FrozenModel
from rollcast_client.types import OBSERVATION, Array

FORMAT_VERSION = 1

EndedBy = Literal["reset", "leave", "moved"]

_OBSERVATIONS = "observations"


class RecordingInfo(FrozenModel):
    """Whose episode a recording holds, and how much of it."""

    id: str
    policy: str
    version: str
    agent_id: int = Field(ge=0, lt=2**64)
    seed: int = Field(ge=0, lt=2**64, description="The game's, or else one that the server drew.")
    first_decision: int = Field(
        ge=0, lt=2**32, description="The agent's decisions before this episode."
    )
    started_at: datetime
    preprocessed: bool
    steps: int
    ended_by: EndedBy | None = Field(description="null while it goes on, or if it was cut short.")
    episode_return: float | None = Field(description="So far. null if the game reports none.")

    @property
    def reference(self) -> str:
        """The version that played, as `name@version`."""
        return f"{self.policy}@{self.version}"


@dataclass(frozen=True)
class Recording:
    """An episode's arrays, each with one row per decision."""

    info: RecordingInfo
    columns: dict[str, Array]

    @property
    def observations(self) -> dict[str, Array]:
        """By the names that the policy knows them by."""
        return {
            name.partition("/")[2] or OBSERVATION: column
            for name, column in self.columns.items()
            if is_observation(name)
        }

    def first(self, steps: int) -> "Recording":
        """The recording up to this many steps."""
        if steps >= self.info.steps:
            return self
        info = self.info.model_copy(update={"steps": steps, "ended_by": None})
        return Recording(info, {name: column[:steps] for name, column in self.columns.items()})

    def save(self, path: Path) -> None:
        """Write the columns, and each field of `info` that has a value as a scalar."""
        facts = {"format_version": FORMAT_VERSION} | self.info.model_dump(
            mode="json", exclude_none=True
        )
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, array in (facts | self.columns).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read what `save` wrote."""
        try:
            with np.load(path) as archive:
                arrays = dict(archive)
            if (found := arrays["format_version"].item()) > FORMAT_VERSION:
                raise InvalidInputError(
                    f"{path} has recording format {found}, and this Rollcast reads up to "
                    f"{FORMAT_VERSION}. Upgrade Rollcast."
                )
            facts = {name: array.item() for name, array in arrays.items() if not array.ndim}
            absent = {"ended_by": None, "episode_return": None}
            info = RecordingInfo.model_validate(absent | facts, extra="ignore")
            columns = {name: array for name, array in arrays.items() if array.ndim}
            for name in ("actions", "rewards", "sampled", "seconds", *columns):
                if not 0 < info.steps == len(columns[name]):
                    raise ValueError(f"{name} has not one row for each of {info.steps} steps")
        except InvalidInputError:
            raise
        except OSError as error:
            raise InvalidInputError(f"Cannot read {path}: {error.strerror or error}.") from None
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InvalidInputError(
                f"{path} is not a Rollcast recording, or is damaged. {format_error(error)}"
            ) from None
        return cls(info, columns)


def observation_column(key: str) -> str:
    """The column that holds the observations of this name."""
    return _OBSERVATIONS if key == OBSERVATION else f"{_OBSERVATIONS}/{key}"


def is_observation(column: str) -> bool:
    return column.partition("/")[0] == _OBSERVATIONS
