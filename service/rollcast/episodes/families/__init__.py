"""Kinds of simulator. A new kind is one module with a `Family`, listed in `environments.py`."""
