import numpy as np
import torch

from rollcast import Policy
from rollcast.envs.factory import EnvFactory
from rollcast.rollout.runner import EpisodeRunner
from rollcast.settings import AllowList
from rollcast_exporters import export_checkpoint
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks import detect
from rollcast_exporters.onnx.convert import PolicyGraph


def exported(checkpoint, folder, **options):
    export_checkpoint(checkpoint, folder / "policy.onnx", **options)
    return Policy.load(folder / "policy.onnx")


def outputs_of(path, observations, env, settings):
    """What the imported network gives, with its greedy action, before any conversion to ONNX."""
    context = ExportContext(open_checkpoint(path, 1 << 24), env, settings)
    imported = detect(context.checkpoint).read(context)
    context.check_all_read()
    with torch.no_grad():
        return PolicyGraph(imported).eval().decide({"observation": observations}, None, None)


def returns(policy, seeds, mode=None, max_steps=10**6):
    runner = EpisodeRunner(
        policy, EnvFactory.resolve(policy.manifest.environment, AllowList()), mode, max_steps
    )
    return np.array([episode.episode_return for episode in runner.run(seeds)])


def assumed(policy):
    return {each.key: each.value for each in policy.manifest.provenance.assumed}
