"""Turning checkpoints into policy files. This package needs the `export` extra."""

from rollcast_exporters.export import export_checkpoint, export_model, export_module
from rollcast_exporters.locate import checkpoints_in

__all__ = ["checkpoints_in", "export_checkpoint", "export_model", "export_module"]
