"""The request path with no transport: a handler over a real store in a folder."""

import numpy as np
from prometheus_client import CollectorRegistry

from rollcast.policy.session import SessionConfig
from rollcast.serving.cache import PolicyCache
from rollcast.serving.handler import InferenceHandler, SessionState
from rollcast.serving.messages import ActRequest, Tensor
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.state import SessionAgents
from rollcast.settings import Limits
from rollcast.store.store import Store
from tests.support import policies


class Serving:
    def __init__(self, folder, **limits):
        self.folder, self.store = folder, Store(folder / "data").policies
        self.registry = CollectorRegistry()
        metrics = ActMetrics(self.registry)
        self.cache = PolicyCache(self.store, SessionConfig(), Limits(**limits), metrics)
        self.handler = InferenceHandler(self.cache)

    def store_policy(self, name, data):
        (file,) = policies.saved(self.folder, upload=data)
        return self.store.add(name, file, policies.load(data).manifest)[0]

    async def upload(self, name, data):
        version = self.store_policy(name, data)
        await self.cache.refresh()
        return version

    async def act(self, session, policy, observations, **fields):
        return await self.handler.infer(request(policy, observations, **fields), session)

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"rollcast_act_{name}", labels)


def session():
    return SessionState(SessionAgents)


def tensor(array):
    if isinstance(array, Tensor):
        return array
    array = np.float32(array) if isinstance(array, list) else array
    return Tensor(array.dtype, array.shape, array.tobytes())


def request(policy, observations, **fields):
    if not isinstance(observations, dict):
        observations = {"observation": observations}
    for name in fields.keys() & {"agent_ids", "seed", "leave", "reset"}:
        fields[name] = np.array(fields[name], bool if name == "reset" else np.uint64)
    for name in fields.keys() & {"state", "mask"}:
        fields[name] = None if fields[name] is None else tensor(fields[name])
    return ActRequest(policy, {k: tensor(v) for k, v in observations.items()}, **fields)


def actions(response):
    return response.actions.ravel().tolist()
