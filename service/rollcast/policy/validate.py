"""Trying an uploaded policy file in a subprocess, where it can crash, hang or swell harmlessly."""

import resource
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from pathlib import Path

from rollcast.errors import InvalidInputError, RollcastError
from rollcast.policy.file import operators_in, parse_model
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.settings import MIB, AllowList
from rollcast.utils.process import run_in_subprocess

_LABEL = "The upload"
_TIMEOUT = 60
# Loading holds several copies of the weights. A graph that needs more makes up data of its own.
_BASE_BYTES, _COPIES = 768 * MIB, 6


def validate_in_subprocess(file: Path, allow_list: AllowList) -> Manifest:
    """Return the manifest of a file that loads and runs, or raise the reason why it does not."""
    try:
        return run_in_subprocess(_validate, file, allow_list, timeout=_TIMEOUT)
    except RollcastError as error:
        raise InvalidInputError(str(error)) from None
    except TimeoutError:
        raise InvalidInputError(f"{_LABEL} took over {_TIMEOUT} seconds to load and run.") from None
    except (BrokenExecutor, MemoryError):
        raise InvalidInputError(
            f"{_LABEL} crashed the process that tried it. "
            "Its graph is damaged, or needs far more memory than its size suggests."
        ) from None


def _validate(file: Path, allow_list: AllowList) -> Manifest:
    max_bytes = _BASE_BYTES + _COPIES * file.stat().st_size
    with suppress(ValueError):  # The system's own limit is lower.
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
    data = file.read_bytes()
    if "Loop" in operators_in(parse_model(data, _LABEL)) and not allow_list.allow_loops:
        raise InvalidInputError(
            f"{_LABEL} has a Loop, which some input could keep running for ever (--allow-loops)."
        )
    return Policy(data, _LABEL).manifest
