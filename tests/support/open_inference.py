"""A small client of the Open Inference Protocol, for each way that tensors can travel."""

import json

import grpc
import numpy as np

from rollcast.api.open_inference.v2 import open_inference_pb2 as pb
from tests.support import policies

TRANSPORTS = ["json", "binary", "raw", "typed"]
JSON_LENGTH = "Inference-Header-Content-Length"
TYPES = {
    "BOOL": ("?", "bool_contents"),
    "UINT8": ("u1", "uint_contents"),
    "UINT64": ("u8", "uint64_contents"),
    "INT8": ("i1", "int_contents"),
    "INT32": ("i4", "int_contents"),
    "INT64": ("i8", "int64_contents"),
    "FP16": ("f2", None),
    "FP32": ("f4", "fp32_contents"),
    "FP64": ("f8", "fp64_contents"),
    "BYTES": ("O", "bytes_contents"),
}
_CHOICES = {bool: "bool_param", int: "int64_param", str: "string_param", float: "double_param"}


class RefusedError(Exception):
    """Its text is the HTTP or gRPC status, and then the server's message."""


def rpc(server, method, request=None, token=None, **options):
    request = getattr(pb, f"{method}Request")() if request is None else request
    message = request if isinstance(request, bytes) else request.SerializeToString()
    metadata = [("authorization", f"Bearer {token}")] if token else []
    with grpc.insecure_channel(server.grpc, [("grpc.max_receive_message_length", -1)]) as channel:
        call = channel.unary_unary(f"/inference.GRPCInferenceService/{method}")
        try:
            answer = call(message, metadata=metadata, timeout=60, **options)
        except grpc.RpcError as error:
            raise RefusedError(f"{error.code().name} {error.details()}") from None
    return getattr(pb, f"{method}Response").FromString(answer)


def as_parameters(**values):
    return {key: pb.InferParameter(**{_CHOICES[type(v)]: v}) for key, v in values.items()}


def post(server, model, body, binary=b"", headers=None):
    """Return the response's JSON and the bytes after it."""
    text = json.dumps(body).encode()
    headers = ({JSON_LENGTH: str(len(text))} if binary else {}) | (headers or {})
    path = f"/v2/models/{model.replace('@', '/versions/')}/infer"
    response = server.http.post(path, content=text + binary, headers=headers)
    if response.is_error:
        assert list(response.json()) == ["error"]
        raise RefusedError(f"{response.status_code} {response.json()['error']}")
    end = int(response.headers.get(JSON_LENGTH, len(response.content)))
    return json.loads(response.content[:end]), response.content[end:]


def infer(server, transport, model, inputs, outputs=(), **parameters):
    """The outputs by name, and `model_version`. They must come in the form that the inputs had."""
    send = _over_rest if transport in ("json", "binary") else _over_grpc
    return send(server, transport in ("binary", "raw"), model, inputs, outputs, parameters)


def quest():
    """Takes a Dict with the keys `state` and `mission`. Its action is `state` plus the word ids."""
    vector = {"type": "box", "shape": [1]}
    tokenize = {"step": "tokenize", "vocabulary": ["go", "left", "right"]}
    return policies.build(
        """(float[n,1] position, int64[n,words] words) => (float[n,1] action) {
            ids = Cast<to=1>(words)
            total = ReduceSum(ids, one)
            action = Add(position, total)
        }""",
        {"one": [1]},
        observation_space={
            "type": "dict",
            "spaces": {"state": vector, "mission": {"type": "text"}},
        },
        action_space=vector,
        choice={"rule": "deterministic"},
        pipeline=[
            {"name": "position", "keys": ["state"]},
            {"name": "words", "keys": ["mission"], "steps": [tokenize]},
        ],
    )


def _over_rest(server, is_binary, model, inputs, outputs, parameters):
    tensors = [
        _declared(name, array)
        | (
            {"parameters": {"binary_data_size": len(_raw(array))}}
            if is_binary
            else {"data": array.ravel().tolist()}
        )
        for name, array in inputs.items()
    ]
    body = {
        "inputs": tensors,
        "outputs": [{"name": name} for name in outputs],
        "parameters": parameters | {"binary_data_output": is_binary},
    }
    binary = b"".join(map(_raw, inputs.values())) if is_binary else b""
    response, rest = post(server, model, body, binary)
    found = {"model_version": response["model_version"]}
    for each in response["outputs"]:
        size = each["parameters"]["binary_data_size"] if is_binary else 0
        elements, rest = rest[:size] if is_binary else each["data"], rest[size:]
        found[each["name"]] = _array(elements, each["datatype"], each["shape"])
    assert not rest
    return found


def _over_grpc(server, is_raw, model, inputs, outputs, parameters):
    name, _, version = model.partition("@")
    request = pb.ModelInferRequest(
        model_name=name,
        model_version=version,
        outputs=[{"name": each} for each in outputs],
        parameters=as_parameters(**parameters),
    )
    for name, array in inputs.items():
        tensor = request.inputs.add(**_declared(name, array))
        if is_raw:
            request.raw_input_contents.append(_raw(array))
        else:
            values = [v.encode() if isinstance(v, str) else v for v in array.ravel().tolist()]
            getattr(tensor.contents, TYPES[tensor.datatype][1]).extend(values)
    response = rpc(server, "ModelInfer", request)
    found = {"model_version": response.model_version}
    for index, each in enumerate(response.outputs):
        typed = getattr(each.contents, TYPES[each.datatype][1])
        listed = [v.decode() if isinstance(v, bytes) else v for v in typed]
        elements = response.raw_output_contents[index] if is_raw else listed
        found[each.name] = _array(elements, each.datatype, each.shape)
    return found


def _declared(name, array):
    (datatype,) = (key for key, (dtype, _) in TYPES.items() if array.dtype == dtype)
    return {"name": name, "datatype": datatype, "shape": array.shape}


def _raw(array):
    if array.dtype != object:
        return array.tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, array))


def _array(elements, datatype, shape):
    if isinstance(elements, bytes) and datatype == "BYTES":
        data, elements = elements, []
        while data:
            end = 4 + int.from_bytes(data[:4], "little")
            elements.append(data[4:end].decode())
            data = data[end:]
    read = np.frombuffer if isinstance(elements, bytes) else np.array
    return read(elements, TYPES[datatype][0]).reshape(shape)
