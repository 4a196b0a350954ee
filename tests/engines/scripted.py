"""A server whose faults are chosen by the policy's name. Its action counts that name's requests."""

import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from http import HTTPStatus

import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from rollcast_client.tensors import write_tensor
from rollcast_client.types import PROTOBUF_PROTOCOL
from rollcast_client.v1 import policy_pb2 as pb

STATE = bytes(range(1, 33))
NUMBER = [{"name": "observation", "dtype": pb.DATA_TYPE_FLOAT32, "shape": [1]}]
TEXT = [
    {"name": "order", "dtype": pb.DATA_TYPE_STRING},
    {"name": "tokens", "dtype": pb.DATA_TYPE_INT32, "shape": [-1]},
]


@contextmanager
def scripted_server():
    """Yield its address, and the requests that it has had, by policy."""
    requests = defaultdict(list)

    def handle(socket):
        with suppress(ConnectionClosed):
            for message in socket:
                request = pb.ActRequest.FromString(message)
                requests[request.policy].append(request)
                count = sum(not each.describe for each in requests[request.policy])
                for response in _responses(request, count):
                    is_raw = isinstance(response, bytes)
                    socket.send(response if is_raw else response.SerializeToString())

    def turn_away(socket, request):
        is_busy = request.path.startswith("/busy")
        return socket.respond(HTTPStatus.SERVICE_UNAVAILABLE, "Busy.") if is_busy else None

    options = {"subprotocols": [PROTOBUF_PROTOCOL], "process_request": turn_away}
    with serve(handle, "127.0.0.1", 0, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}", requests


def _responses(request, count):
    match request.policy, count:
        case "garbage", _:
            return [b"\x0a\x7f"]
        case _ if request.describe:
            return [_info(request.policy)]
        case "overloaded", 1 | 2:
            return [pb.ActResponse(error={"code": "RESOURCE_EXHAUSTED", "reason": "OVERLOADED"})]
        case "refuses", 1:
            return [pb.ActResponse(error={"code": "INVALID_ARGUMENT", "message": "It changed."})]
        case "silent" | "answers-once", 2:
            return []
        case "slow", 2:
            time.sleep(0.5)
        case "drains", 1:
            draining = pb.ActResponse(error={"code": "UNAVAILABLE"})
            write_tensor(draining.draining.agents.add(agent_ids=[1]).state, _states(1))
            return [_actions(request, count), draining]
    return [_actions(request, count)]


def _info(policy):
    info = pb.PolicyInfo(
        name=policy,
        observations=TEXT if policy == "text" else NUMBER,
        action={"name": "action", "dtype": pb.DATA_TYPE_INT64},
        state_bytes=len(STATE),
        manifest_json="{}",
        max_message_bytes=1 << 20,
        max_agents=100,
    )
    return pb.ActResponse(info=info)


def _actions(request, count):
    response = pb.ActResponse()
    rows = len(request.agent_ids) or len(request.packed_agent_ids) // 8
    write_tensor(response.actions, np.full(rows, count))
    if request.return_state:
        write_tensor(response.state, _states(rows))
    return response


def _states(rows):
    return np.tile(np.frombuffer(STATE, np.uint8), (rows, 1))
