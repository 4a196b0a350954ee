"""The protocol's plain request and response, which REST and gRPC both convert to and from."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rollcast.api.open_inference.extensions import UNSUPPORTED
from rollcast.errors import InvalidInputError, did_you_mean
from rollcast_client.types import Array

BINARY_SIZE, BINARY_OUTPUT, BINARY_OUTPUTS = "binary_data_size", "binary_data", "binary_data_output"

REQUEST_PARAMETERS = {
    "mode": str,
    "seed": int,
    "preprocessed": bool,
    "upgrade": bool,
    "skip_invalid": bool,
    BINARY_OUTPUTS: bool,
}
INPUT_PARAMETERS = {BINARY_SIZE: int}

_TYPE_NAMES = {str: "a string", int: "an integer", bool: "true or false"}
_MAX_TENSORS = 1024


class InferRequest(NamedTuple):
    """A request whose tensors are whole, but have not yet been compared with a policy."""

    model_name: str
    model_version: str
    id: str
    parameters: dict[str, Any]
    inputs: dict[str, Array]
    outputs: dict[str, bool]
    """The outputs that it names, and whether each is wanted as bytes. Empty means all."""
    is_binary: bool
    """Whether outputs are wanted as bytes, unless they say otherwise."""


class OutputTensor(NamedTuple):
    """One output of a response."""

    name: str
    array: Array
    is_binary: bool


class InferResponse(NamedTuple):
    """The outputs for a request, in the order that it asked for them."""

    model_name: str
    model_version: str
    id: str
    outputs: list[OutputTensor]


def check_parameters(given: Mapping[str, Any], known: Mapping[str, type], owner: str) -> None:
    """Refuse a parameter that would have no effect. `owner` says whose they are."""
    for name, value in given.items():
        if type(value) is known.get(name):
            continue
        if name in known:
            fault = f"must be {_TYPE_NAMES[known[name]]}."
        elif extension := next((each for each in UNSUPPORTED if name in each.parameters), None):
            fault = f"is refused. {extension.refusal}"
        else:
            fault = f"does not exist. It takes: {list(known)}.{did_you_mean(name[:80], known)}"
        raise InvalidInputError(
            f"The parameter {name[:80]!r} of {owner} {fault}", field="parameters"
        )


def check_distinct(tensors: Sequence[Any], kind: str) -> None:
    """Refuse inputs or outputs that share a name, or are so many that reading them is slow."""
    if len(tensors) > _MAX_TENSORS:
        raise InvalidInputError(
            f"A request may have {_MAX_TENSORS:,} {kind}s, not {len(tensors):,}.", field=f"{kind}s"
        )
    seen = set()
    for name in (each.name for each in tensors):
        if name in seen:
            raise InvalidInputError(f"The {kind} {name[:80]!r} comes twice.", field=f"{kind}s")
        seen.add(name)


def check_known(names: Collection[str], known: Collection[str], kind: str) -> None:
    """Refuse an input or an output that the policy does not have."""
    for name in names:
        if name not in known:
            raise InvalidInputError(
                f"This policy has no {kind} {name[:80]!r}. It has: {list(known)}."
                + did_you_mean(name[:80], known),
                field=f"{kind}s",
            )
