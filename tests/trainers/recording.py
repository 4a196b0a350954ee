"""What the recording scripts share. It runs beside a trainer, so it does not import Rollcast."""

import json

import numpy as np
import torch

STEPS = 12


def episode(*shape, scale=2.0):
    """Seeded observations, one row a step."""
    return np.random.default_rng(0).normal(0, scale, (STEPS, *shape)).astype(np.float32)


def randomize(module, scale=0.5):
    """Give a module seeded random parameters. Buffers, such as statistics, stay as they are."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.copy_(scale * torch.randn(parameter.shape, generator=generator))


def save_case(
    folder,
    *,
    framework,
    observations,
    actions,
    values=None,
    checkpoint="run",
    env=None,
    settings=None,
):
    """Write what a case's export must give, and how to export it.

    `checkpoint` is the file or folder that a user would name, relative to `folder`. `actions` are
    those that the environment gets, after any clipping and rescaling.
    """
    case = {
        "framework": framework,
        "checkpoint": checkpoint,
        "env": env,
        "settings": settings or {},
    }
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")
    arrays = {"observations": observations, "actions": actions, "values": values}
    present = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
    np.savez_compressed(folder / "reference.npz", **present)
