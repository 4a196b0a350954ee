"""Reading a checkpoint as an export does, without the seconds that converting it takes."""

import torch

from rollcast.settings import DEFAULT_CHECKPOINT_BYTES
from rollcast_exporters.checkpoint import Checkpoint, open_checkpoint
from rollcast_exporters.context import ExportContext
from rollcast_exporters.frameworks import detect, torch_module
from rollcast_exporters.locate import locate


def opened(path):
    return open_checkpoint(locate(path), DEFAULT_CHECKPOINT_BYTES)


def read(source, *, env=None, framework=None, module=None, **settings):
    """The imported policy and its provenance, for a path or an opened checkpoint."""
    checkpoint = source if isinstance(source, Checkpoint) else opened(source)
    importer = torch_module.importer_for(module) if module else detect(checkpoint, framework)
    context = ExportContext(checkpoint, env, settings)
    imported = importer.read(context)
    context.check_all_read()
    return imported, context.provenance(importer.name, imported.algorithm)


@torch.no_grad()
def outputs(imported, observations):
    found = imported.network({"observation": torch.as_tensor(observations)}, None)
    return {name: each.numpy() for name, each in found.items()}
