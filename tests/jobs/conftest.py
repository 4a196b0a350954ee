"""A real store folder and a real Redis server, with no Rollcast server or worker process."""

import pytest

from rollcast import Policy
from rollcast.jobs.connection import connect
from rollcast.jobs.manager import JobManager
from rollcast.jobs.queue import JobQueue
from rollcast.rendering.spec import JobSpec
from rollcast.settings import Limits, StorageSettings
from rollcast.store.store import Store
from tests.jobs.manual_worker import ManualWorker
from tests.support import policies
from tests.support.jobs import OWN

SHORT = {"policy": "cartpole", "max_steps": 5}


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def store(data):
    store = Store(data)
    store.policies.add("cartpole", policies.CARTPOLE, Policy.load(policies.CARTPOLE).manifest)
    return store


@pytest.fixture
def upload(store, tmp_path):
    """Stores a policy's bytes under a name, and returns its version."""

    def add(name, content):
        (file,) = policies.saved(tmp_path, **{name: content})
        return store.policies.add(name, file, policies.load(content).manifest)[0]

    return add


@pytest.fixture
def connection(redis):
    with connect(StorageSettings(redis_url=redis.url), retries=0) as connected:
        yield connected


@pytest.fixture
def queue(connection):
    return JobQueue(connection)


@pytest.fixture
def manager(store, queue):
    return JobManager(store, queue, OWN, Limits())


@pytest.fixture
def submit(manager):
    """Submits a short job, and returns its id."""
    return lambda **spec: manager.submit(JobSpec(**SHORT | spec)).id


@pytest.fixture
def worker(data, redis, store, tmp_path):
    return ManualWorker(StorageSettings(data=str(data), redis_url=redis.url), tmp_path)
