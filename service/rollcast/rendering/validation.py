"""Checks that need only a job's spec and its manifests, so that they can run at submission."""

from collections.abc import Collection, Mapping
from functools import lru_cache

from rollcast.envs.capture import FrameCapture
from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError
from rollcast.policy.manifest import Kind, Manifest
from rollcast.policy.recipe import Recipe, SkipResets
from rollcast.rendering.spec import JobSpec
from rollcast.settings import AllowList, Limits
from rollcast.utils.process import run_in_subprocess
from rollcast.video.layout import Layout, Size
from rollcast.video.options import VideoSpec


def validate_job(
    spec: JobSpec, manifests: Mapping[str, Manifest], allow_list: AllowList, limits: Limits
) -> None:
    """Refuse a job that is known to fail. `manifests` lacks only the random policy."""
    env_factories = resolve_envs(spec, manifests, allow_list)
    _check_video_size(spec, env_factories[spec.policy], allow_list, limits)


def resolve_envs(
    spec: JobSpec, manifests: Mapping[str, Manifest], allow_list: AllowList
) -> dict[str, EnvFactory]:
    """Where each policy plays. One with no manifest is random, and borrows the first recipe."""
    for name, manifest in manifests.items():
        if name in spec.policies:
            _check_kind(name, manifest, "policy", "policy" if name == spec.policy else "compare")
        if name == spec.reward_model:
            _check_kind(name, manifest, "reward_model", "reward_model")
    recipes = {name: manifest.environment for name, manifest in manifests.items()}
    borrowed = next(iter(recipes.values()), Recipe())
    environments = {
        name: EnvFactory.resolve(
            _skipping(recipes.get(name, borrowed), spec), allow_list, override=spec.env
        )
        for name in spec.policies
    }
    if spec.video:
        check_side_by_side(environments.values())
    return environments


def check_side_by_side(environments: Collection[EnvFactory]) -> None:
    for environment in environments:
        if environment.backend.max_envs < len(environments):
            raise InvalidInputError(
                f"A process can run only one {environment.id}, so it cannot be filmed side by "
                "side. It can be compared without a video.",
                field="compare",
            )


def _check_kind(name: str, manifest: Manifest, wanted: Kind, field: str) -> None:
    if manifest.kind != wanted:
        found, needed = (kind.replace("_", " ") for kind in (manifest.kind, wanted))
        raise InvalidInputError(f"{field}: {name} is a {found}, not a {needed}.", field=field)


def _skipping(recipe: Recipe, spec: JobSpec) -> Recipe:
    if not spec.skip_resets:
        return recipe
    wrappers = (*recipe.wrappers, SkipResets(count=spec.skip_resets))
    return recipe.model_copy(update={"wrappers": wrappers})


_MAX_USUAL_FRAME = Size(800, 800)
_PROBE_TIMEOUT = 20


def checked_layout(video: VideoSpec, picture: Size, policies: int, limits: Limits) -> Layout:
    layout = Layout(video, picture, policies)
    field = "video.scale"
    if video.is_fitted:
        field = "video.width" if (video.width or 0) >= (video.height or 0) else "video.height"
    what = f"{field} makes the video {layout.size.width:,}×{layout.size.height:,}. Its longer side"
    limits.enforce("max_video_side", max(layout.size), what, field=field)
    return layout


def _check_video_size(
    spec: JobSpec, env_factory: EnvFactory, allow_list: AllowList, limits: Limits
) -> None:
    """Only a frame tells its size, so one is rendered whenever the limit is in any doubt."""
    video, policies = spec.video, len(spec.policies)
    if video and max(Layout(video, _MAX_USUAL_FRAME, policies).size) > limits.max_video_side:
        size = _probe_frame_size(env_factory.recipe.model_dump_json(), allow_list)
        if size:  # Otherwise the job will fail too, and say why.
            checked_layout(video, size, policies, limits)


@lru_cache(256)
def _probe_frame_size(recipe_json: str, allow_list: AllowList) -> Size | None:
    """Render in a subprocess, because a simulator may crash or hang, and a server must not."""
    try:
        return run_in_subprocess(_frame_size, recipe_json, allow_list, timeout=_PROBE_TIMEOUT)
    except (Exception, SystemExit):
        return None


def _frame_size(recipe_json: str, allow_list: AllowList) -> Size:
    recipe = Recipe.model_validate_json(recipe_json)
    with EnvFactory.resolve(recipe, allow_list).make("rgb_array") as env:
        camera = FrameCapture(env, "frame")
        env.reset(seed=0)
    return Size(*camera.take()[0].picture.shape[1::-1])
