"""The CartPole agent of uidilr/gail_ppo_tf, from a TensorFlow 1 checkpoint, with no TensorFlow.

rollcast export model.ckpt -o cartpole.onnx --env CartPole-v0 \\
    --module examples.own_networks.tf1_cartpole:build
"""

import torch
from torch import nn


def build(weights: dict[str, torch.Tensor]) -> nn.Module:
    """It takes an argument, so Rollcast hands it every array in the checkpoint."""

    def dense(name: str) -> nn.Linear:
        kernel = weights[f"policy/policy_net/{name}/kernel"]  # TensorFlow's are [in, out].
        layer = nn.Linear(*kernel.shape)
        layer.load_state_dict(
            {"weight": kernel.T, "bias": weights[f"policy/policy_net/{name}/bias"]}
        )
        return layer

    hidden = [part for name in ("dense", "dense_1", "dense_2") for part in (dense(name), nn.Tanh())]
    return nn.Sequential(*hidden, dense("dense_3"))  # One tensor, for discrete actions: logits.
