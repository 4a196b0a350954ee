"""Jobs run in this process, as `rollcast render` runs them."""

from rollcast.rendering.run import RunContext, run_job
from rollcast.rendering.spec import JobSpec
from rollcast.settings import AllowList, Limits
from tests.support import policies
from tests.support.videos import decode

OWN = AllowList(allow_module=("tests.support.own_environments",))
RANDOM_POLE = {"policy": "random", "env": "CartPole-v1"}


def run(folder, files=None, *, limits=Limits(), **spec):
    """`files` is one policy's bytes, or several by name."""
    named = {"test": files} if isinstance(files, bytes) else files or {}
    loaded = {name: policies.load(data) for name, data in named.items()}
    return run_job(JobSpec(**{"policy": "test"} | spec), loaded, RunContext(folder, OWN, limits))


def evaluate(folder, files=None, **spec):
    return run(folder, files, video=None, **spec)


def render(folder, files=None, **spec):
    result = run(folder, files, **spec)
    return result, decode(folder / result.videos[0].url)


def episode_returns(result):
    return [episode.episode_return for episode in result.episodes]
