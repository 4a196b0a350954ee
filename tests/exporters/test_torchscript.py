"""TorchScript, which is exported only where the user allows it."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from rollcast import RollcastError
from rollcast.cli import local as commands
from rollcast.local import run
from rollcast_exporters import export_checkpoint
from tests.support.exporting import exported

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
X = torch.randn(6, 4, generator=torch.Generator().manual_seed(0)) * 3


class Actor(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.body, self.critic = nn.Linear(8, 2), nn.Linear(4, 8), nn.Linear(8, 1)
        self.mean = nn.Buffer(torch.arange(4.0))

    def forward(self, x):
        features = nn.functional.elu(self.body(x.view(x.size(0), -1) - self.mean))
        return 2 * self.head(features).tanh(), self.critic(features)


class Noisy(nn.Linear):
    def forward(self, x):
        mean = x @ self.weight.T
        return mean + torch.randn_like(mean)


class Remembering(nn.Linear):
    def forward(self, x):
        self.bias.data.add_(1)
        return x @ self.weight.T + self.bias


@pytest.fixture
def file(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2), nn.Softmax(-1))
    torch.jit.trace(module, X[:1]).save(tmp_path / "traced.pt")
    return tmp_path / "traced.pt"


def test_it_is_never_loaded_without_the_flag(file, tmp_path, monkeypatch):
    monkeypatch.delattr(torch.jit, "load")
    for framework in (None, "torchscript"):
        with pytest.raises(RollcastError, match="give --allow-torchscript"):
            export_checkpoint(file, tmp_path / "policy.onnx", framework=framework)
    with pytest.raises(RollcastError, match="give --allow-torchscript"):
        run.evaluate([file], env="CartPole-v1")


def test_a_scripted_actor_is_checked_against_the_original(tmp_path):
    torch.manual_seed(0)
    torch.jit.script(module := Actor()).save(tmp_path / "actor.pt")
    settings = {"value_output": "output_1"}
    policy = exported(tmp_path / "actor.pt", tmp_path, allow_torchscript=True, settings=settings)
    assert policy.manifest.checked.compared_with == "original_file"
    agent = policy.agent(outputs=["value"])
    for row in X:
        action, value = (each.detach()[0] for each in module(row[None]))
        np.testing.assert_allclose(agent.act(row.numpy()), action, atol=1e-5)
        np.testing.assert_allclose(agent.outputs["value"], value[0], atol=1e-5)


def test_evaluate_plays_a_traced_policy_with_the_flag(file):
    arguments = [str(file), "--env", "CartPole-v1", "--episodes", "1", "--allow-torchscript"]
    result = CliRunner().invoke(commands.evaluate, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0
    assert '"traced"' in result.stdout


@pytest.mark.parametrize("kind", [Noisy, Remembering])
def test_a_module_that_samples_or_remembers_is_refused(kind, tmp_path):
    torch.jit.script(kind(4, 2)).save(tmp_path / "odd.pt")
    with pytest.raises(RollcastError, match="samples, or keeps a memory"):
        export_checkpoint(tmp_path / "odd.pt", tmp_path / "policy.onnx", allow_torchscript=True)
