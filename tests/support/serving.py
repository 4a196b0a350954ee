"""The request path with no transport: a handler over a real store in a folder."""

import numpy as np
from prometheus_client import CollectorRegistry

from rollcast.policy.session import SessionConfig
from rollcast.serving.cache import PolicyCache
from rollcast.serving.handler import InferenceHandler, SessionState
from rollcast.serving.messages import ActRequest, Tensor
from rollcast.serving.metrics import ActMetrics
from rollcast.serving.recorder import Recorder
from rollcast.serving.state import SessionAgents
from rollcast.settings import Limits, RecordingSettings
from rollcast.store.aliases import Cause
from rollcast.store.rollouts import Rollout
from rollcast.store.store import Store
from tests.support import policies


class Serving:
    def __init__(self, folder, recording=None, **limits):
        self.folder, whole = folder, Store(folder / "data")
        self.store, self.recordings, self.stats = whole.policies, whole.recordings, whole.stats
        self.registry = CollectorRegistry()
        metrics = ActMetrics(self.registry)
        self.recorder = recording and Recorder(
            self.recordings, RecordingSettings(**recording), metrics
        )
        self.cache = PolicyCache(
            self.store, SessionConfig(), Limits(**limits), metrics, self.recorder
        )
        self.handler = InferenceHandler(self.cache)

    def store_policy(self, name, data):
        (file,) = policies.saved(self.folder, upload=data)
        return self.store.add(name, file, policies.load(data).manifest)[0]

    async def upload(self, name, data):
        version = self.store_policy(name, data)
        await self.cache.refresh()
        return version

    async def split(self, name, weights):
        Rollout(self.store, name, "latest", Cause(action="split")).split(weights)
        await self.cache.refresh()

    async def force(self, name, version):
        Rollout(self.store, name, "latest", Cause(forced=True)).point(version)
        await self.cache.refresh()

    async def act(self, session, policy, observations, **fields):
        return await self.handler.infer(request(policy, observations, **fields), session)

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"rollcast_act_{name}", labels)

    def of_version(self, metric, name, version):
        labels = {"policy": name, "version": version}
        return self.registry.get_sample_value(f"rollcast_version_{metric}", labels)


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
    for name in fields.keys() & {"rewards", "leave_rewards"}:
        fields[name] = None if fields[name] is None else np.array(fields[name], float)
    for name in fields.keys() & {"state", "mask"}:
        fields[name] = None if fields[name] is None else tensor(fields[name])
    return ActRequest(policy, {k: tensor(v) for k, v in observations.items()}, **fields)


def actions(response):
    return response.actions.ravel().tolist()
