"""a2c, acktr and ppo2 from before August 2018: a list of arrays, in order of creation."""

import numpy as np
from torch import nn

from rollcast_exporters.checkpoint import Checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks.baselines.backbones import preprocessing_for
from rollcast_exporters.importer import ImportedPolicy, build_policy
from rollcast_exporters.nn.layers import mlp_with_head
from rollcast_exporters.nn.networks import ActorCritic
from rollcast_exporters.nn.tf_param_list import ParameterList
from rollcast_exporters.preprocessing.spec import ImageInput, VectorInput


def detect(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint is a pickled list of arrays, with a critic among them."""
    content = checkpoint.content
    is_list = checkpoint.container == "pickle" and isinstance(content, list) and len(content) >= 12
    is_arrays = is_list and all(isinstance(array, np.ndarray) for array in content)
    return is_arrays and any(array.shape[1:] == (1,) for array in content)


def read(context: ExportContext) -> ImportedPolicy:
    """Import the policy, telling its layers apart by their shapes."""
    parameters = ParameterList(context.weights)
    if parameters.is_convolutional:
        network = _convolutional(parameters)
        observations = preprocessing_for(context, ImageInput(parameters.inputs, "last"))
    else:
        network = _two_towers(parameters)
        observations = preprocessing_for(context, VectorInput(parameters.inputs))

    return build_policy("a2c, acktr or ppo2", network, observations, mode="sample")


def _convolutional(parameters: ParameterList) -> ActorCritic:
    body, cell = parameters.image_body(), parameters.lstm()
    actor, critic = parameters.dense(), parameters.dense()
    if critic.out_features != 1:  # From May 2018 the critic came first.
        actor, critic = critic, actor
    return ActorCritic(body, actor, critic, cell=cell, log_std=parameters.log_std())


def _two_towers(parameters: ParameterList) -> ActorCritic:
    a, b, c, d, e, f = (parameters.dense() for _ in range(6))
    reordered = c.weight.shape == a.weight.shape  # From May 2018 both heads came last.
    actor, critic = ([a, b, f], [c, d, e]) if reordered else ([a, b, c], [d, e, f])
    towers = mlp_with_head(actor, nn.Tanh), mlp_with_head(critic, nn.Tanh)
    return ActorCritic(nn.Identity(), *towers, log_std=parameters.log_std())
