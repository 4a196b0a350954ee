import io
from typing import NamedTuple

import av
import numpy as np


class Video(NamedTuple):
    frames: int
    seconds: float
    codec: str
    pixel_format: str
    images: list
    times: list


def decode(source, *, keep_every=1):
    with av.open(io.BytesIO(source) if isinstance(source, bytes) else str(source)) as container:
        stream, images, times = container.streams.video[0], [], []
        for frame in container.decode(stream):
            if len(times) % keep_every == 0:
                images.append(frame.to_ndarray(format="rgb24"))
            times.append(frame.time)
        seconds, codec = container.duration / av.time_base, stream.codec_context.name
        return Video(len(times), seconds, codec, frame.format.name, images, times)


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((np.asarray(first, float) - second) ** 2))


def shows_motion(images):
    """None is blank, and one differs from the first by more than compression would make it."""
    changes = (np.abs(image - images[0].astype(int)).max() for image in images)
    return all(image.std() > 2 for image in images) and max(changes) > 40
