"""Torch layers and networks that are built from saved arrays."""
