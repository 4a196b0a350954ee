"""What can be settled, or refused, from a job's specification and its manifests alone."""

from collections.abc import Collection, Mapping

from rollcast.envs.factory import EnvFactory
from rollcast.errors import InvalidInputError
from rollcast.policy.manifest import Kind, Manifest
from rollcast.policy.recipe import Recipe, SkipResets
from rollcast.rendering.spec import JobSpec
from rollcast.settings import AllowList


def plan_environments(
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
