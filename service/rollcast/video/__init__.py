"""From pictures to video files: timing, layout, overlays and encoding."""
