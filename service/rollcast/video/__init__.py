"""Turning episodes into video files: overlays, layout, timing and encoding."""
