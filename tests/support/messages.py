"""Raw gRPC messages, as a client in another language would send them."""

from queue import SimpleQueue

import numpy as np

from rollcast_client.tensors import read_tensor, write_tensor
from rollcast_client.v1 import policy_pb2 as pb


def tensor(array):
    write_tensor(made := pb.Tensor(), np.asarray(array))
    return made


def request(policy, observations, **fields):
    given = observations if isinstance(observations, pb.Tensor) else tensor(observations)
    return pb.ActRequest(policy=policy, observations={"observation": given}, **fields)


def ones(count=1):
    return np.ones((count, 1), np.float32)


def actions(response):
    assert not response.HasField("error"), response.error
    return read_tensor(response.actions).ravel().tolist()


class RawStream:
    def __init__(self, stub):
        self._requests = SimpleQueue()
        self.responses = stub.ActStream(iter(self._requests.get, None))

    def __call__(self, message):
        self._requests.put(message)
        return next(self.responses)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._requests.put(None)


class BytesStub:
    """Sends whatever bytes it is given."""

    def __init__(self, channel):
        service, read = "/rollcast.v1.PolicyService", pb.ActResponse.FromString
        self.Act = channel.unary_unary(f"{service}/Act", response_deserializer=read)
        self.ActStream = channel.stream_stream(f"{service}/ActStream", response_deserializer=read)
