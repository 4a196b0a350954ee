"""The Pong agent of greydanus/baby-a3c, from its state dict.

rollcast export model.80.tar -o pong.onnx --module examples.own_networks.baby_a3c:Network
"""

import torch
from torch import nn
from torch.nn import functional


class Network(nn.Module):
    """It takes no arguments, so Rollcast loads the checkpoint into it by its layers' names."""

    recipe = {"id": "Pong-v4"}  # noqa: RUF012
    pipeline = (
        {"step": "crop", "top": 35, "bottom": 195},
        {"step": "gray", "weights": [1 / 3, 1 / 3, 1 / 3]},
        # The scipy.misc.imresize of its day did these two unasked. Without them it scores -21.
        {"step": "stretch"},
        {"step": "to_bytes", "rounding": "nearest"},
        {"step": "resize", "height": 80, "width": 80, "method": "pillow_bilinear"},
        {"step": "transpose", "axes": [2, 0, 1]},
    )
    state_size = 256
    default_mode = "sample"

    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2, self.conv3, self.conv4 = (
            nn.Conv2d(channels, 32, 3, stride=2, padding=1) for channels in (1, 32, 32, 32)
        )
        self.gru = nn.GRUCell(800, self.state_size)
        self.actor_linear = nn.Linear(self.state_size, 6)
        self.critic_linear = nn.Linear(self.state_size, 1)

    def forward(self, frame: torch.Tensor, state: torch.Tensor) -> dict[str, torch.Tensor]:
        x = frame / 255
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            x = functional.elu(convolution(x))
        state = self.gru(x.flatten(1), state)
        return {
            "logits": self.actor_linear(state),
            "value": self.critic_linear(state),
            "next_state": state,
        }
