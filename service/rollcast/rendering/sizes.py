"""Holding a video to the limit on its size.

Run as a module, it prints the size of the pictures of the recipe on its standard input.
"""

import subprocess
import sys
from contextlib import redirect_stdout
from functools import lru_cache

from rollcast.envs.capture import FrameCapture
from rollcast.envs.factory import EnvFactory
from rollcast.policy.recipe import Recipe
from rollcast.rendering.spec import JobSpec
from rollcast.settings import AllowList, Limits
from rollcast.video.layout import Layout, Size
from rollcast.video.options import VideoSpec

_LARGEST_USUAL_PICTURE = Size(800, 800)
_SECONDS_TO_LOOK = 20


def checked_layout(video: VideoSpec, picture: Size, policies: int, limits: Limits) -> Layout:
    layout = Layout(video, picture, policies)
    field = "video.scale"
    if video.is_fitted:
        field = "video.width" if (video.width or 0) >= (video.height or 0) else "video.height"
    what = f"{field} makes the video {layout.size.width:,}×{layout.size.height:,}. Its longer side"
    limits.enforce("max_video_side", max(layout.size), what, field=field)
    return layout


def check_size_ahead(
    spec: JobSpec, environment: EnvFactory, allow_list: AllowList, limits: Limits
) -> None:
    """Only a picture tells its size, so one is taken wherever the limit is in any doubt."""
    video, policies = spec.video, len(spec.policies)
    if not video:
        return
    if max(Layout(video, _LARGEST_USUAL_PICTURE, policies).size) > limits.max_video_side:
        picture = _look(environment.recipe.model_dump_json(), allow_list.model_dump_json())
        if picture:  # Otherwise the job will fail too, and say why.
            checked_layout(video, picture, policies, limits)


@lru_cache(256)
def _look(recipe: str, allow_list: str) -> Size | None:
    """In a process of its own: a simulator may crash, and a server must not."""
    command = [sys.executable, "-P", "-m", __name__, allow_list]
    try:
        printed = subprocess.check_output(
            command, input=recipe, text=True, stderr=subprocess.DEVNULL, timeout=_SECONDS_TO_LOOK
        )
        return Size(*map(int, printed.splitlines()[-1].split()))
    except (subprocess.SubprocessError, ValueError, TypeError):
        return None


def _picture_size(recipe: Recipe, allow_list: AllowList) -> Size:
    with (
        redirect_stdout(sys.stderr),
        EnvFactory.resolve(recipe, allow_list).make("rgb_array") as env,
    ):
        camera = FrameCapture(env, "frame")
        env.reset(seed=0)
    return Size(*camera.take()[0].picture.shape[1::-1])


if __name__ == "__main__":
    given = Recipe.model_validate_json(sys.stdin.read()), AllowList.model_validate_json(sys.argv[1])
    print(*_picture_size(*given))
