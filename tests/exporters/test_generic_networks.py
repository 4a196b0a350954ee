"""Random networks, saved in the usual ways, are imported rightly or refused."""

import random
from collections import OrderedDict

import torch
from torch import nn

from rollcast.errors import InvalidInputError
from rollcast_client.types import OBSERVATION
from rollcast_exporters.checkpoint import open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks import generic
from rollcast_exporters.nn.layers import activation_named

CASES = 60


class Network(nn.Module):
    def __init__(self, pick, inputs, outputs, head):
        super().__init__()
        self.settings = {"activation": pick(["relu", "tanh", "elu", "leaky_relu:0.1"])}
        norm, steps, width = pick([None, nn.LayerNorm, nn.BatchNorm1d]), OrderedDict(), inputs
        for index in range(1, pick([2, 3, 4])):
            steps[f"fc{index}"] = nn.Linear(width, width := pick([16, 16, 12]))
            if norm:
                steps[f"bn{index}"] = norm(width)
                self.settings["norm_order"] = "before_activation"
            steps[f"act{index}"] = activation_named(self.settings["activation"])()
        self.body = pick([nn.Sequential(steps), nn.Sequential(*steps.values())])
        self.head_name = head
        setattr(self, head, nn.Linear(width, outputs))
        if head in ("advantage", "fc_pi"):
            self.value = nn.Linear(width, 1)
        if head == "mean_linear":
            self.log_std_linear = nn.Linear(width, outputs)
        for tensor in self.state_dict().values():
            if tensor.ndim == 1:
                tensor.uniform_(0.2, 1)

    def forward(self, x):
        x = self.body(x)
        y = getattr(self, self.head_name)(x)
        return y - y.mean(1, True) + self.value(x) if self.head_name == "advantage" else y


def saved(pick, network):
    weights = network.state_dict()
    optimiser = {"state": {0: {"exp_avg": torch.ones(4, 4)}}, "param_groups": []}
    return pick(
        [
            weights,
            network,
            dict(sorted(weights.items())),
            {f"module.{name}": tensor for name, tensor in weights.items()},
            {"target_net": weights.copy(), "policy_net": weights, "optimizer": optimiser},
            {"model": weights, "scores": torch.ones(5)},
        ]
    )


def test_a_random_network_is_right_or_refused_and_most_are_right(tmp_path):
    path, refused = tmp_path / "agent.pt", []
    for seed in range(CASES):
        torch.manual_seed(seed)
        pick = random.Random(seed).choice
        head = pick(["out", "advantage", "fc_pi", "mu", "mean_linear"])
        is_continuous = head in ("mu", "mean_linear")
        env, inputs, outputs = ("Pendulum-v1", 3, 1) if is_continuous else ("Acrobot-v1", 6, 3)
        network = Network(pick, inputs, outputs, head).eval()
        squash = pick(["tanh", "none"])
        settings = network.settings | {"squash": squash, "action_scale": "bounds"}
        torch.save(saved(pick, network), path)
        context = ExportContext(open_checkpoint(path, 10**7), env, settings)
        try:
            imported = generic.IMPORTER.read(context)
            context.check_all_read()
        except InvalidInputError as error:
            refused.append(str(error)[:400])
            continue
        x = torch.randn(8, inputs)
        name, got = next(iter(imported.network({OBSERVATION: x}, None).items()))
        expected = network(x)
        if is_continuous and squash == "none":
            expected = 2 * expected
        elif name == "action":
            expected = 2 * expected.tanh()
        torch.testing.assert_close(got, expected, atol=1e-5, rtol=1e-4, msg=f"seed {seed}")
    assert len(refused) <= CASES // 10, refused
