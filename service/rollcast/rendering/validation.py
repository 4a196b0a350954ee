"""Checks that need only a job's spec and its manifests, so that they can run at submission."""

from collections.abc import Mapping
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
from rollcast.video.overlays import overlay_class

_MAX_USUAL_FRAME = Size(800, 800)
_PROBE_TIMEOUT = 20


def validate_job(
    spec: JobSpec, manifests: Mapping[str, Manifest], allow_list: AllowList, limits: Limits
) -> None:
    """Refuse a job that is known to fail. `manifests` lacks only the random policy."""
    recipe = resolve_envs(spec, manifests, allow_list)[spec.policy].recipe
    video, policies = spec.video, len(spec.policies)
    # Only a frame tells its size, so one is rendered whenever the limit is in any doubt.
    if video and max(Layout(video, _MAX_USUAL_FRAME, policies).size) > limits.max_video_side:
        size = _probe_frame_size(recipe.model_dump_json(), allow_list)
        if size:  # Otherwise the job will fail too, and say why.
            Layout(video, size, policies).within(limits)


def resolve_envs(
    spec: JobSpec, manifests: Mapping[str, Manifest], allow_list: AllowList
) -> dict[str, EnvFactory]:
    """Check that a job's parts fit together, and find each policy's environment.

    The random policy has no manifest, and uses the recipe of the first that there is.
    """
    for name, manifest in manifests.items():
        if name in spec.policies:
            _check_kind(name, manifest, "policy", "policy" if name == spec.policy else "compare")
        if name == spec.reward_model:
            _check_kind(name, manifest, "reward_model", "reward_model")
    if spec.video:
        check_overlay_needs(spec.video, reward_model=bool(spec.reward_model))
    recipes = {name: manifest.environment for name, manifest in manifests.items()}
    first_recipe = next(iter(recipes.values()), Recipe())
    env_factories = {}
    for name in spec.policies:
        recipe = _with_skip_resets(recipes.get(name, first_recipe), spec.skip_resets)
        env_factories[name] = EnvFactory.resolve(recipe, allow_list, override=spec.env)
        if spec.video:
            check_side_by_side(env_factories[name], len(spec.policies))
    return env_factories


def check_overlay_needs(video: VideoSpec, **available: bool) -> None:
    """Refuse an overlay that needs something that the job lacks. Each keyword is a `Need`."""
    for name in video.overlays:
        for need in overlay_class(name).needs:
            if not available[need]:
                raise InvalidInputError(
                    f"The overlay {name} needs a job with a {need.replace('_', ' ')}.",
                    field="video.overlays",
                )


def check_side_by_side(env_factory: EnvFactory, policies: int) -> None:
    """Refuse a video of more policies than a process can have copies of this environment."""
    if env_factory.backend.max_envs < policies:
        raise InvalidInputError(
            f"A process can run only one {env_factory.id}, so it cannot be recorded side by "
            "side. It can be compared without a video.",
            field="compare",
        )


def _check_kind(name: str, manifest: Manifest, wanted: Kind, field: str) -> None:
    if manifest.kind != wanted:
        found, needed = (kind.replace("_", " ") for kind in (manifest.kind, wanted))
        raise InvalidInputError(f"{field}: {name} is a {found}, not a {needed}.", field=field)


def _with_skip_resets(recipe: Recipe, count: int) -> Recipe:
    if not count:
        return recipe
    return recipe.model_copy(update={"wrappers": (*recipe.wrappers, SkipResets(count=count))})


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
        capture = FrameCapture(env, "frame")
        env.reset(seed=0)
    return Size.of(capture.drain()[0].image)
