"""Runs in tritonclient's own environment, and makes the calls that arrive pickled on stdin."""

import copyreg
import pickle
import sys

import numpy as np
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


def infer(client, transport, model, inputs, outputs=(), output_options=None, **options):
    module = tritonclient.grpc if transport == "grpc" else tritonclient.http
    form = {} if transport == "grpc" else {"binary_data": transport == "binary"}
    tensors = []
    for name, array in inputs.items():
        tensors.append(module.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)))
        tensors[-1].set_data_from_numpy(array, **form)
    wanted = [module.InferRequestedOutput(name, **form, **output_options or {}) for name in outputs]
    result = client.infer(model, tensors, outputs=wanted or None, **options)
    response = result.get_response(**({"as_json": True} if transport == "grpc" else {}))
    return response | {each["name"]: result.as_numpy(each["name"]) for each in response["outputs"]}


def call(transport, address, method, arguments, options):
    module = tritonclient.grpc if transport == "grpc" else tritonclient.http
    with module.InferenceServerClient(address) as client:
        if method == "infer":
            return infer(client, transport, *arguments, **options)
        if transport == "grpc" and method.startswith("get_"):
            options["as_json"] = True
        return getattr(client, method)(*arguments, **options)


if __name__ == "__main__":
    # The tests may have an older NumPy, which cannot read this one's own pickles.
    copyreg.pickle(np.ndarray, lambda array: (np.array, (array.tolist(), array.dtype.str)))
    while sys.stdin.buffer.peek(1):
        try:
            outcome = call(*pickle.load(sys.stdin.buffer)), None
        except InferenceServerException as error:
            outcome = None, str(error)
        pickle.dump(outcome, sys.stdout.buffer)
        sys.stdout.flush()
