"""The kinds of video file, as FFmpeg settings."""

from typing import NamedTuple

from rollcast.video.options import FormatName


class Format(NamedTuple):
    container: str
    codec: str
    pixels: str
    codec_options: dict[str, str]
    container_options: dict[str, str]


FORMATS: dict[FormatName, Format] = {
    "mp4": Format(
        "mp4",
        "libx264",
        "yuv420p",
        {"preset": "ultrafast", "qp": "20"},
        {"movflags": "+faststart"},
    ),
    "webm": Format(
        "webm",
        "libvpx-vp9",
        "yuv420p",
        {"deadline": "realtime", "cpu-used": "6", "crf": "20", "b": "0", "g": "240"},
        {},
    ),
    "mkv": Format("matroska", "ffv1", "bgr0", {}, {}),
    # A GIF's palette depends on all of its pictures, so this is a lossless draft for `gif.py`.
    "gif": Format("matroska", "libx264rgb", "rgb24", {"preset": "ultrafast", "qp": "0"}, {}),
}
