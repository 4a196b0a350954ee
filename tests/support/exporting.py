import numpy as np

from rollcast import Policy
from rollcast.envs.factory import EnvFactory
from rollcast.rollout.runner import EpisodeRunner
from rollcast.settings import AllowList
from rollcast_exporters import export_checkpoint


def exported(checkpoint, folder, **options):
    export_checkpoint(checkpoint, folder / "policy.onnx", **options)
    return Policy.load(folder / "policy.onnx")


def returns(policy, seeds, mode=None, max_steps=10**6):
    runner = EpisodeRunner(
        policy, EnvFactory.resolve(policy.manifest.environment, AllowList()), mode, max_steps
    )
    return np.array([episode.episode_return for episode in runner.run(seeds)])


def assumed(policy):
    return {each.key: each.value for each in policy.manifest.provenance.assumed}
