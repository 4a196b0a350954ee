"""Converting between the protocol's plain messages and those of `serving`."""

import numpy as np

from rollcast.api.open_inference.messages import (
    InferRequest,
    InferResponse,
    OutputTensor,
    check_known,
)
from rollcast.api.open_inference.signature import Signature
from rollcast.api.open_inference.tensors import TEXT, datatype_of
from rollcast.errors import InvalidInputError
from rollcast.serving.messages import ActRequest, ActResponse, Tensor
from rollcast_client.types import OUTPUTS, Array
from rollcast_client.validation import as_unsigned

# The inputs with one number per agent: the kinds of dtype that each takes, and what they are.
_COLUMNS = {
    "reset": ("b", "BOOL"),
    "seed": ("iu", "an integer"),
    "agent_ids": ("iu", "an integer"),
    "reward": ("fiu", "a number"),
}


def to_act_request(policy: str, request: InferRequest, signature: Signature) -> ActRequest:
    """Sort the inputs into observations and the rest. The handler checks their shapes."""
    parameters, inputs, names = request.parameters, dict(request.inputs), signature.names
    preprocessed, skip_invalid = (
        parameters.get(k, False) for k in ("preprocessed", "skip_invalid")
    )
    known = signature.preprocessed_inputs if preprocessed else signature.inputs
    check_known(inputs, known, "input")
    check_known(request.outputs, signature.outputs, "output")
    if skip_invalid and request.outputs and "skipped" not in request.outputs:
        raise InvalidInputError(
            "With skip_invalid, ask for the output 'skipped' too. It says which actions to ignore.",
            field="outputs",
        )
    given = {role: inputs.pop(name) for role, name in names.items() if name in inputs}
    columns = {role: _column(given[role], role, names[role]) for role in _COLUMNS if role in given}
    if "seed" in parameters:
        if "seed" in columns:
            raise InvalidInputError("Give seed as an input or a parameter, not both.", field="seed")
        columns["seed"] = as_unsigned([parameters["seed"]], "seed")
    return ActRequest(
        policy,
        {name: _tensor(array) for name, array in inputs.items()},
        agent_ids=columns.get("agent_ids"),
        reset=columns.get("reset"),
        seed=columns.get("seed"),
        rewards=columns.get("reward"),
        mask=_tensor(given["mask"]) if "mask" in given else None,
        state=_tensor(given["state"]) if "state" in given else None,
        mode=parameters.get("mode"),
        outputs=[name for name in request.outputs if name in OUTPUTS],
        preprocessed=preprocessed,
        upgrade=parameters.get("upgrade", False),
        skip_invalid=skip_invalid,
    )


def to_infer_response(
    name: str, request: InferRequest, asked: ActRequest, answer: ActResponse
) -> InferResponse:
    """Pick the outputs that the request wants. Each has a row per agent."""
    assert answer.actions is not None
    assert answer.state is not None
    count = len(answer.actions)
    arrays = {"action": answer.actions, "state": answer.state, **answer.outputs}
    wanted = request.outputs or dict.fromkeys(
        [*arrays, "version", "moved", "skipped"], request.is_binary
    )
    if "version" in wanted:
        arrays["version"] = np.array(answer.versions or [answer.version] * count, TEXT)
    if "moved" in wanted:
        ids = np.arange(count, dtype=np.uint64) if asked.agent_ids is None else asked.agent_ids
        arrays["moved"] = (
            np.zeros(count, bool) if answer.moved is None else np.isin(ids, answer.moved)
        )
    if "skipped" in wanted:
        arrays["skipped"] = reasons = np.full(count, "", TEXT)
        for each in answer.skipped:
            reasons[each.row] = each.message
    outputs = [OutputTensor(key, arrays[key], is_binary) for key, is_binary in wanted.items()]
    return InferResponse(name, answer.version, request.id, outputs)


def _tensor(array: Array) -> Tensor:
    if array.dtype == TEXT:
        return Tensor(shape=array.shape, strings=array.tolist())
    return Tensor(array.dtype, array.shape, array.reshape(-1).view(np.uint8).data)


def _column(array: Array, role: str, name: str) -> Array:
    kinds, each = _COLUMNS[role]
    if array.dtype.kind not in kinds or array.shape[1:] not in ((), (1,)):
        raise InvalidInputError(
            f"The input {name!r} needs {each} for each agent, but is "
            f"{datatype_of(array.dtype)} of shape {list(array.shape)}.",
            field=name,
        )
    if role == "reward":
        return array.ravel().astype(np.float64)
    return array.ravel() if role == "reset" else as_unsigned(array, name)
