"""Turning checkpoints into policy files. This package needs the `export` extra."""

from rollcast_exporters.api import export_checkpoint, export_module

__all__ = ["export_checkpoint", "export_module"]
