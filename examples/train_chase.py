"""Train the chase policy that `rollcast demo` serves, and export it. It takes under a minute.

The dynamics are differentiable, so the distance to the target is back-propagated through them.

python examples/train_chase.py service/rollcast/bundled/chase.onnx
"""

import sys

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn

import rollcast

UPDATES, BATCH, STEPS = 250, 256, 60
NOISE = 0.3


class Chaser(nn.Module):
    """From (target x - x, target y - y, velocity x, velocity y) to an acceleration."""

    observation_space = Box(-np.inf, np.inf, (4,), np.float32)
    action_space = Box(-1, 1, (2,), np.float32)
    default_mode = "sample"

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 32), nn.Tanh(), nn.Linear(32, 2), nn.Tanh())

    def forward(self, observation: torch.Tensor) -> dict[str, torch.Tensor]:
        mean = self.layers(observation)
        return {"mean": mean, "log_std": torch.full_like(mean, np.log(NOISE))}


def mean_cost(network: Chaser) -> torch.Tensor:
    """The distance to the target, plus the effort, over a second of play from random starts."""
    offset = torch.randn(BATCH, 2) * 1.5 * torch.rand(BATCH, 1)
    velocity = 2 * torch.rand(BATCH, 2) - 1
    cost = torch.zeros(())
    for _ in range(STEPS):
        mean = network(torch.cat([offset, velocity], dim=1))["mean"]
        action = (mean + NOISE * torch.randn_like(mean)).clamp(-1, 1)
        velocity = 0.9 * velocity + 0.1 * action
        offset = offset - velocity / 60
        # Without a cost for effort, agents would run only along diagonals, which are fastest.
        cost = cost + offset.norm(dim=1).mean() + 0.15 * mean.square().sum(dim=1).mean()
    return cost / STEPS


def main(output: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = Chaser()
    optimizer = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, UPDATES)
    for update in range(UPDATES):
        cost = mean_cost(network)
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        schedule.step()
        if update % 50 == 0:
            print(f"After {update} updates the cost is {cost.item():.3f}", flush=True)
    rollcast.export(network, output)


if __name__ == "__main__":
    main(sys.argv[1])
