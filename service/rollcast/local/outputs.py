"""The files that a caller asks a job for. Help lists them, so this imports nothing heavy."""

from pathlib import Path
from typing import get_args

from pydantic import Field

from rollcast.errors import InvalidInputError
from rollcast.local.options import validate
from rollcast.utils.model import FrozenModel
from rollcast.video.options import FormatName, VideoSpec


class TableOutputs(FrozenModel):
    """Where to write a job's steps, episodes and summaries."""

    trace: Path | None = Field(None, description="Write every step here, for `rollcast replay`.")
    csv: Path | None = Field(None, description="Write one row per episode here.")
    summary_csv: Path | None = Field(None, description="Write one row per policy here.")


class VideoOutputs(FrozenModel):
    """Where to write a job's video and its poster."""

    output: Path | None = Field(None, description="The video to write. Its suffix sets the format.")
    poster: Path | None = Field(None, description="Write the video's middle frame here, as PNG.")

    def set_format(self, video: VideoSpec) -> VideoSpec:
        """Check both files' suffixes, and return `video` in the format that `output` names."""
        if self.poster and self.poster.suffix.lower() != ".png":
            raise InvalidInputError(f"--poster writes a PNG, so {self.poster} should end in .png.")
        if self.output is None:
            return video
        suffix = self.output.suffix.lower().removeprefix(".")
        allowed = [video.format] if "format" in video.model_fields_set else get_args(FormatName)
        if suffix not in allowed:
            raise InvalidInputError(
                f"The suffix of {self.output} sets the format. Use .{', .'.join(allowed)}."
            )
        if self.poster and suffix == "png":
            raise InvalidInputError(f"{self.output} is a row of stills, which has no --poster.")
        return validate(VideoSpec, dict(video) | {"format": suffix})


def video_path(target: Path, seed: int, video_count: int) -> Path:
    """Return `target`, with the seed added to its name if the job made several videos."""
    return target.with_stem(f"{target.stem}-{seed}") if video_count > 1 else target
