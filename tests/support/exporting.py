import numpy as np

from rollcast import Policy
from rollcast.envs.factory import Environment
from rollcast.rollout.runner import Player
from rollcast.settings import Trust
from rollcast_exporters import export_checkpoint


def exported(checkpoint, folder, **options):
    export_checkpoint(checkpoint, folder / "policy.onnx", **options)
    return Policy.load(folder / "policy.onnx")


def returns(policy, seeds, mode=None, max_steps=10**6):
    player = Player(policy, Environment.find(policy.manifest.environment, Trust()), mode, max_steps)
    return np.array([episode.score for episode in player.play(seeds)])


def assumed(policy):
    return {each.key: each.value for each in policy.manifest.provenance.assumed}
