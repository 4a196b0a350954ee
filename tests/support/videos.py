import io
from typing import NamedTuple

import av
import numpy as np


class Video(NamedTuple):
    frames: int
    seconds: float
    codec: str
    pixel_format: str
    pictures: list


def decode(source, *, keep_every=1):
    with av.open(io.BytesIO(source) if isinstance(source, bytes) else str(source)) as container:
        stream, pictures, frames = container.streams.video[0], [], 0
        for frames, frame in enumerate(container.decode(stream), 1):
            if (frames - 1) % keep_every == 0:
                pictures.append(frame.to_ndarray(format="rgb24"))
        seconds = container.duration / av.time_base
        return Video(frames, seconds, stream.codec_context.name, frame.format.name, pictures)


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((np.asarray(first, float) - second) ** 2))


def shows_motion(pictures):
    return all(p.std() > 2 for p in pictures) and any((p != pictures[0]).any() for p in pictures)
