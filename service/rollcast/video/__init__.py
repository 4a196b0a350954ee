"""Encoding pictures into video files."""
