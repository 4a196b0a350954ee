"""Turning checkpoints into policy files. This package needs the `export` extra."""
