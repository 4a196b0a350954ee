"""Finding today's environment for the one that an agent was trained in."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from rollcast.episodes.environments import Environment, UnknownEnvironmentError
from rollcast.episodes.families.atari import Atari
from rollcast.episodes.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.errors import InvalidInputError, MissingPackageError, RollcastError
from rollcast.policy.recipe import PadObservation, Recipe
from rollcast.policy.spaces import ActionSpace, Space
from rollcast.policy.steps import Step, Zero
from rollcast_exporters.context import Context

_CONTACT_FORCES = 84
_HUMANOID_INPUTS = 376
_NO_ENVIRONMENT = "none"


@dataclass(frozen=True)
class Scene:
    """A recipe and, if its environment could be made here, what that showed."""

    recipe: Recipe
    steps: tuple[Step, ...] = ()
    """What makes today's observations look like those of training."""
    observation_space: Space | None = None
    action_space: ActionSpace | None = None
    action_names: tuple[str, ...] | None = None
    max_steps: int | None = None


def guess_env_id(context: Context, names: Sequence[str] = ()) -> str | None:
    """An id in `names` or in the checkpoint's own name, where many training scripts put it."""
    path = context.checkpoint.path.resolve()
    for name in (*names, path.name, path.parent.name):
        for candidate in re.findall(r"(?=((?<![A-Za-z0-9])[A-Za-z][\w-]*?-v\d+))", name):
            if _find(context, candidate) or _find(context, f"ALE/{candidate}"):
                found = candidate if _find(context, candidate) else f"ALE/{candidate}"
                if context.env:
                    return found
                assumed = context.assume("env", found, f"it is in the name {name!r}")
                return None if assumed == _NO_ENVIRONMENT else assumed
    return None


def is_atari(context: Context, trained_on: str | None) -> bool:
    environment = _find(context, context.env or trained_on)
    return environment is not None and isinstance(environment.family, Atari)


def set_scene(context: Context, recipe: Recipe) -> Scene:
    """`recipe.id` is the id of training, if that is known. The user's --env replaces it."""
    wanted = context.env or recipe.id
    try:
        environment = Environment.find(recipe, context.trust, override=context.env)
    except InvalidInputError as error:
        if context.env:
            raise
        context.note(_why_not_played(wanted, error))
        return Scene(recipe)
    if environment.id != wanted:
        context.note(f"{wanted} is retired; {environment.id} behaves most like it.")
    recipe, steps = _contact_forces(context, recipe.id or str(wanted), environment.recipe)
    try:
        env = Environment.find(recipe, context.trust).make()
    except MissingPackageError as error:
        context.note(_why_not_played(wanted, error))
        return Scene(recipe, steps)
    with closing(env):
        meanings = getattr(env.unwrapped, "get_action_meanings", None)
        return Scene(
            recipe,
            steps,
            from_gymnasium(env.observation_space),
            action_space_from_gymnasium(env.action_space),
            tuple(meanings()) if meanings else None,
            env.spec.max_episode_steps if env.spec else None,
        )


def _find(context: Context, env_id: str | None) -> Environment | None:
    try:
        return Environment.find(Recipe(id=env_id), context.trust)
    except (InvalidInputError, MissingPackageError):
        return None


def _why_not_played(env_id: str | None, error: RollcastError) -> str:
    if env_id is None:
        return "The checkpoint names no environment. The policy serves; to render it, give --env."
    if isinstance(error, UnknownEnvironmentError):
        return f"{env_id} is not installed here. The policy serves; it renders where that is."
    return str(error)


def _contact_forces(
    context: Context, trained_on: str, recipe: Recipe
) -> tuple[Recipe, tuple[Step, ...]]:
    """mujoco-py 2 reported every contact force as zero, so agents never learned to read them."""
    old = re.fullmatch(r"(Ant|Humanoid|HumanoidStandup)-v[123]", trained_on)
    if not old or recipe.id != f"{old[1]}-v4":
        return recipe, ()
    reason = f"{trained_on} read zero for them under mujoco-py 2"
    zero = context.assume("contact_forces", "zero", reason, choices=("zero", "real")) == "zero"
    if old[1] != "Ant":
        forces = tuple(range(_HUMANOID_INPUTS - _CONTACT_FORCES, _HUMANOID_INPUTS))
        return recipe, (Zero(indices=forces),) if zero else ()
    if zero:
        wrappers = (PadObservation(zeros=_CONTACT_FORCES), *recipe.wrappers)
        return recipe.model_copy(update={"wrappers": wrappers}), ()
    arguments = recipe.arguments | {"use_contact_forces": True}
    return recipe.model_copy(update={"arguments": arguments}), ()
