"""Trying a policy file in a process of its own, where it can crash, hang or swell harmlessly.

Run as a module, it prints the file's manifest, or why it is refused.
"""

import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rollcast.errors import InvalidInputError, RollcastError
from rollcast.policy.file import operators_in, parse_model
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.settings import MIB, AllowList

_LABEL = "The upload"
_SECONDS = 60
# Loading holds several copies of the weights. A graph that needs more makes up data of its own.
_BASE_BYTES, _COPIES = 768 * MIB, 6
_REFUSED = 3


def validate_in_subprocess(file: Path, allow_list: AllowList) -> Manifest:
    command = [sys.executable, "-P", "-m", __name__, str(file), allow_list.model_dump_json()]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise InvalidInputError(f"{_LABEL} took over {_SECONDS} seconds to load and run.") from None
    if done.returncode == _REFUSED:
        raise InvalidInputError(done.stdout.strip())
    if done.returncode:
        raise InvalidInputError(
            f"{_LABEL} crashed the process that tried it (status {done.returncode}). "
            "Its graph is damaged, or needs far more memory than its size suggests."
        )
    return Manifest.model_validate_json(done.stdout)


def _try(file: Path, allow_list: AllowList) -> Manifest:
    most = _BASE_BYTES + _COPIES * file.stat().st_size
    with suppress(ValueError):  # The system's own limit is lower.
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    data = file.read_bytes()
    if "Loop" in operators_in(parse_model(data, _LABEL)) and not allow_list.allow_loops:
        raise InvalidInputError(
            f"{_LABEL} has a Loop, which some input could keep running for ever (--allow-loops)."
        )
    return Policy(data, _LABEL).manifest


if __name__ == "__main__":
    try:
        print(_try(Path(sys.argv[1]), AllowList.model_validate_json(sys.argv[2])).model_dump_json())
    except RollcastError as error:
        print(error)
        sys.exit(_REFUSED)
