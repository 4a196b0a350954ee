"""A policy file as a model of Triton's Python back end: one ONNX Runtime call a batch.

Run in Triton's own environment, it turns the arrays on its standard input into requests.
"""

import os
import pickle
import site
import sys
from pathlib import Path

if packages := os.environ.get("TRITON_PACKAGES"):
    site.addsitedir(packages)

import numpy as np
import onnxruntime


class TritonPythonModel:
    def initialize(self, arguments):
        import triton_python_backend_utils

        self.triton = triton_python_backend_utils
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"), options)

    def execute(self, requests):
        triton = self.triton
        parts = [triton.get_input_tensor_by_name(r, "observation").as_numpy() for r in requests]
        batch = parts[0] if len(parts) == 1 else np.concatenate(parts)
        (actions,) = self.session.run(["action"], {"observation": batch})
        responses, end = [], 0
        for part in parts:
            start, end = end, end + len(part)
            own = triton.Tensor("action", actions[start:end, None])
            responses.append(triton.InferenceResponse([own]))
        return responses


if __name__ == "__main__":
    from tritonclient.grpc import service_pb2
    from tritonclient.utils import np_to_triton_dtype

    dtype, shape, callers = pickle.load(sys.stdin.buffer)
    datatype = np_to_triton_dtype(np.dtype(dtype))
    fields = {
        "model_name": sys.argv[1],
        "inputs": [{"name": "observation", "datatype": datatype, "shape": shape}],
    }

    def encode(data):
        return service_pb2.ModelInferRequest(
            **fields, raw_input_contents=[data]
        ).SerializeToString()

    pickle.dump([list(map(encode, own)) for own in callers], sys.stdout.buffer)
