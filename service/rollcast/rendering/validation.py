"""Checks that need only a job's spec and its manifests, so that they can run at submission."""

import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from rollcast.envs.capture import FrameCapture
from rollcast.envs.factory import EnvFactory, EnvFunction
from rollcast.errors import InvalidInputError, TooLargeError
from rollcast.policy.manifest import Kind, Manifest
from rollcast.policy.recipe import (
    ActionDelay,
    CustomWrapper,
    ObservationNoise,
    Recipe,
    SkipResets,
    Wrapper,
)
from rollcast.rendering.spec import EvalSpec, JobSpec, Variant
from rollcast.settings import AllowList, Limits
from rollcast.utils.process import run_in_subprocess
from rollcast.video.layout import Size, choose_layout
from rollcast.video.live_play import ManifestEnv
from rollcast.video.names import Names
from rollcast.video.options import VideoSpec
from rollcast.video.overlays import overlay_class

_EXTREME_FRAMES = (Size(800, 800), Size(800, 100), Size(100, 800))
_PROBE_TIMEOUT = 20
_NEEDS = {"reward_model": "a job with a reward model", "policy": "the policy's network"}

_probing = threading.Lock()  # A burst of submissions must not start a process each.


class _Probe(NamedTuple):
    """What an environment tells only once it is made. It is empty if it cannot be made here."""

    misfit: InvalidInputError | None = None
    frame: Size | None = None


def validate_job(
    spec: JobSpec, manifests: Mapping[str, Manifest], allow_list: AllowList, limits: Limits
) -> None:
    """Refuse a job that is known to fail. `manifests` lacks only the random policy."""
    video, count = spec.video, spec.variant_count
    shown = [manifests.get(variant.policy) for variant in spec.variants]
    may_be_too_large = video is not None and not all(
        _fits(video, frame, shown, limits) for frame in _EXTREME_FRAMES
    )
    factories = resolve_envs(spec, spec.variants, manifests, allow_list)
    # Each probe starts a process, so a sweep is tried only at its first value.
    for name, policy, value in spec.variants[:: count // len(spec.policies)]:
        factory, conditions = factories[name], spec.conditions_at(value)
        # A policy fits the environment that it was exported with, so only another is in doubt.
        is_changed = bool(spec.env or conditions.env_kwargs or spec.env_wrappers)
        doubted = [policy] if is_changed and policy in manifests else []
        doubted += filter(None, [spec.reward_model])
        renders = may_be_too_large and policy == spec.policy
        if not (doubted or renders or conditions.env_kwargs):
            continue
        documents = tuple(manifests[each].model_dump_json() for each in doubted)
        recipe = factory.recipe.model_dump_json()
        with _probing:
            misfit, frame = _probe(recipe, factory.env_kwargs, documents, renders, allow_list)
        if misfit:
            raise InvalidInputError(str(misfit), field=misfit.field)
        if video and frame:
            choose_layout(video, frame, shown, limits)


def _fits(video: VideoSpec, frame: Size, manifests: list[Manifest | None], limits: Limits) -> bool:
    try:
        choose_layout(video, frame, manifests, limits)
    except TooLargeError:
        return False
    return True


def resolve_envs(
    spec: JobSpec,
    variants: Sequence[Variant],
    manifests: Mapping[str, Manifest],
    allow_list: AllowList,
    env_function: EnvFunction | None = None,
) -> dict[str, EnvFactory]:
    """Check that a job's parts fit together, and find these variants' environments.

    The random policy has no manifest, and uses the recipe of the first that there is.
    """
    for name, manifest in manifests.items():
        if name in spec.policies:
            check_kind(name, manifest, "policy", "policy" if name == spec.policy else "compare")
        if name == spec.reward_model:
            check_kind(name, manifest, "reward_model", "reward_model")
    if spec.video:
        has_policy = (
            any(name in manifests for name in spec.policies) or len(variants) < spec.variant_count
        )
        check_video(spec.video, reward_model=bool(spec.reward_model), policy=has_policy)
        if spec.video.action_names or spec.video.feature_names:
            for manifest in filter(None, map(manifests.get, spec.policies)):
                Names.of(ManifestEnv(manifest), manifest, spec.video)
    recipes = {name: manifest.environment for name, manifest in manifests.items()}
    first_recipe = next(iter(recipes.values()), Recipe())
    env_factories = {}
    for name, policy, value in variants:
        conditions = spec.conditions_at(value)
        env_factories[name] = EnvFactory.resolve(
            recipes.get(policy, first_recipe),
            allow_list,
            override=env_function or spec.env,
            kwargs=conditions.env_kwargs,
            wrappers=_wrappers(conditions),
        )
        if spec.video:
            check_side_by_side(env_factories[name], spec.variant_count)
    return env_factories


def check_video(video: VideoSpec, policy_hint: str = "", **available: bool) -> None:
    """Refuse options that do not fit the format, or need what the job lacks, as keywords say."""
    if video.stills and video.format != "png":
        raise InvalidInputError("video.stills: Only a png has stills.", field="video.stills")
    for name in video.overlays:
        for need in overlay_class(name).needs:
            if not available[need]:
                raise InvalidInputError(
                    f"The overlay {name} needs {_NEEDS[need]}.{policy_hint * (need == 'policy')}",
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


def check_kind(name: str, manifest: Manifest, wanted: Kind, field: str) -> None:
    """Refuse a reward model where a policy is needed, and the reverse."""
    if manifest.kind != wanted:
        found, needed = (kind.replace("_", " ") for kind in (manifest.kind, wanted))
        raise InvalidInputError(f"{field}: {name} is a {found}, not a {needed}.", field=field)


def _wrappers(spec: EvalSpec) -> list[Wrapper]:
    """The wrappers that a job adds. The trace keeps them in its recipe, so a replay has them."""
    wrappers: list[Wrapper] = [CustomWrapper.parse(text) for text in spec.env_wrappers]
    if spec.skip_resets:
        wrappers.append(SkipResets(count=spec.skip_resets))
    if spec.action_delay:
        wrappers.append(ActionDelay(decisions=spec.action_delay))
    if spec.observation_noise:
        wrappers.append(ObservationNoise(std=spec.observation_noise))
    return wrappers


@lru_cache(256)
def _probe(*arguments: Hashable) -> _Probe:
    """Work in a subprocess, because a simulator may crash or hang, and a server must not."""
    try:
        return run_in_subprocess(_make_env, *arguments, timeout=_PROBE_TIMEOUT)
    except (Exception, SystemExit):  # A worker may have what it takes, or else will say why not.
        return _Probe()


def _make_env(
    recipe: str,
    env_kwargs: frozenset[str],
    manifests: tuple[str, ...],
    renders: bool,
    allow_list: AllowList,
) -> _Probe:
    factory = EnvFactory.resolve(Recipe.model_validate_json(recipe), allow_list)
    try:
        env = replace(factory, env_kwargs=env_kwargs).make("rgb_array" if renders else None)
    except InvalidInputError as error:  # Any other failure may be this machine's alone.
        return _Probe(misfit=error if error.field in ("env_kwargs", "env_wrappers") else None)
    with env:
        try:
            for manifest in manifests:
                factory.check_spaces(env, Manifest.model_validate_json(manifest))
        except InvalidInputError as error:
            return _Probe(misfit=error)
        if not renders:
            return _Probe()
        capture = FrameCapture(env, "frame")
        env.reset(seed=0)
    return _Probe(frame=Size.of(capture.drain()[0].image))
