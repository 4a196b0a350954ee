"""Finding today's environment for the one that an agent was trained in."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import gymnasium as gym
import yaml

from rollcast.envs.backends.base import Env, EnvBackend
from rollcast.envs.backends.gymnasium import is_mujoco
from rollcast.envs.factory import EnvFactory, UnknownEnvironmentError
from rollcast.envs.labels import action_names
from rollcast.envs.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.errors import InvalidInputError, MissingPackageError, RollcastError, format_error
from rollcast.policy.recipe import (
    PadObservation,
    PreventStuck,
    RandomActions,
    Recipe,
    ScaleReward,
    Wrapper,
)
from rollcast.policy.spaces import ActionSpace, Space
from rollcast.policy.transforms import Transform, ZeroIndices
from rollcast_exporters.context import ExportContext

_CONTACT_FORCES = 84
_HUMANOID_INPUTS = 376
_NO_ENVIRONMENT = "none"
_HUB_FOLDER = re.compile(r"models--.+?--(?P<repo>.+)")  # A repository in the Hub's cache.


@dataclass(frozen=True)
class EnvInfo:
    """A recipe and, if its environment could be made here, what that showed."""

    recipe: Recipe
    steps: tuple[Transform, ...] = ()
    """What makes today's observations look like those of training."""
    observation_space: Space | None = None
    action_space: ActionSpace | None = None
    action_names: tuple[str, ...] | None = None
    max_steps: int | None = None


def guess_env_id(context: ExportContext) -> str | None:
    """An id in the name of the checkpoint, its folder or its Hub repository."""
    return _guess(
        context, lambda name: re.findall(r"(?=((?<![A-Za-z0-9])[A-Za-z][\w-]*?-v\d+))", name)
    )


def guess_atari_id(context: ExportContext, suffix: str) -> str | None:
    """The id for a game's name in the checkpoint's, as in `DQN-Breakout.npz`."""
    games = {
        env_id.removesuffix("-v4").lower(): env_id[:-3]
        for env_id in gym.registry
        if env_id.endswith("-v4")
    }
    return _guess(
        context,
        lambda name: [games[w] + suffix for w in re.findall("[a-z]+", name.lower()) if w in games],
    )


def _guess(context: ExportContext, candidates_in: Callable[[str], list[str]]) -> str | None:
    if context.function:
        return context.function_env.recipe.id
    # A link may be better named than its target, as in the Hub's cache, or worse.
    paths = context.checkpoint.path.absolute(), context.checkpoint.path.resolve()
    names = [part for path in paths for part in (path.name, path.parent.name)]
    names += [found["repo"] for part in paths[0].parts if (found := _HUB_FOLDER.fullmatch(part))]
    for name in names:
        spellings = (prefix + found for found in candidates_in(name) for prefix in ("", "ALE/"))
        if env_id := next((each for each in spellings if _is_known(context, each)), None):
            if context.env:
                return env_id
            assumed = context.assume("env", env_id, f"it is in the name {name!r}")
            return None if assumed == _NO_ENVIRONMENT else assumed
    return None


def backend_of(context: ExportContext, trained_on: str | None) -> EnvBackend | None:
    """The backend of the user's --env, or else of `trained_on`; None if there is none here."""
    factory = _find(context, trained_on)
    return factory.backend if factory else None


def is_on_mujoco(context: ExportContext) -> bool:
    """Whether the user's --env, or else the id in the checkpoint's name, is a MuJoCo task."""
    factory = _find(context, guess_env_id(context))
    return factory is not None and is_mujoco(factory.id)


def resolve_env(context: ExportContext, recipe: Recipe) -> EnvInfo:
    """Apply the user's settings to a recipe, and inspect its environment if it is installed.

    `recipe.id` is the id of training, if that is known. The user's --env replaces it.
    """
    if context.function:
        return _function_info(context, context.function, recipe)
    wanted, recipe = context.env or recipe.id, _with_user_settings(context, recipe)
    outermost = _setting_wrappers(context)
    try:
        factory = context.resolve(recipe, context.env)
    except (InvalidInputError, MissingPackageError) as error:
        is_users = context.env or error.field in ("env_kwargs", "env_wrappers")
        if is_users and isinstance(error, InvalidInputError):
            raise
        _record_failure(context, wanted, error)
        return EnvInfo(_with_wrappers(_unresolved(context, recipe, wanted), outermost))
    if factory.id not in (wanted, str(wanted).rpartition(":")[2]):
        context.note(f"{wanted} is retired; {factory.id} behaves most like it.")
    recipe, steps = _contact_forces(context, recipe.id or str(wanted), factory.recipe)
    recipe = _with_wrappers(recipe, outermost)
    try:
        env = replace(factory, recipe=recipe).make()
    except MissingPackageError as error:
        _record_failure(context, wanted, error)
        return EnvInfo(recipe, steps)
    return _inspect(env, recipe, steps)


def changes_observations(context: ExportContext, recipe: Recipe) -> bool:
    """Whether the user's wrappers give the environment another observation space."""
    if not context.env_wrappers:
        return False
    try:
        wrapped = context.resolve(recipe, context.env)
        bare = replace(wrapped, recipe=wrapped.recipe.model_copy(update={"wrappers": ()}))
        with closing(wrapped.make()) as outer, closing(bare.make()) as inner:
            return outer.observation_space != inner.observation_space
    except RollcastError:  # They may need what the inference adds. If not, it fails again later.
        return False


def _function_info(context: ExportContext, factory: EnvFactory, trained: Recipe) -> EnvInfo:
    recipe = context.function_env.recipe
    if trained.arguments or trained.max_steps or trained.wrappers or trained.atari:
        context.note(
            f"{factory.id} makes the whole environment, so the arguments, step limit and "
            "wrappers that the checkpoint names are not added to it."
        )
    return _inspect(factory.make(), recipe, _contact_forces(context, trained.id or "", recipe)[1])


def _inspect(env: Env, recipe: Recipe, steps: tuple[Transform, ...]) -> EnvInfo:
    with closing(env):
        return EnvInfo(
            recipe,
            steps,
            from_gymnasium(env.observation_space),
            action_space_from_gymnasium(env.action_space),
            action_names(env),
            env.spec.max_episode_steps if env.spec else None,
        )


def _find(context: ExportContext, trained_on: str | None) -> EnvFactory | None:
    if context.function:
        trained_on = context.function_env.recipe.id
    try:
        return EnvFactory.resolve(Recipe(id=trained_on), context.allow_list, override=context.env)
    except (InvalidInputError, MissingPackageError):
        return None


def _is_known(context: ExportContext, env_id: str) -> bool:
    try:
        EnvFactory.resolve(Recipe(id=env_id), context.allow_list)
    except MissingPackageError:
        return True
    except InvalidInputError:
        return False
    return True


def _setting_wrappers(context: ExportContext) -> list[Wrapper]:
    wrappers: list[Wrapper] = []
    if probability := context.setting("random_actions", 0.0):
        wrappers.append(RandomActions(probability=probability))
    if context.setting("prevent_stuck", False):
        wrappers.append(PreventStuck())
    if (factor := context.setting("reward_scale", 1.0)) != 1:
        wrappers.append(ScaleReward(factor=factor))
    return wrappers


def _with_wrappers(recipe: Recipe, wrappers: Sequence[Wrapper]) -> Recipe:
    return Recipe.model_validate(dict(recipe) | {"wrappers": (*recipe.wrappers, *wrappers)})


def _unresolved(context: ExportContext, recipe: Recipe, env_id: str | None) -> Recipe:
    """The recipe with the user's arguments and wrappers, where its environment is not here."""
    if context.env_kwargs or context.env_wrappers:
        context.note("No environment was made, so env_kwargs and env_wrappers are unchecked.")
    arguments = recipe.arguments | context.env_kwargs
    limit = (
        arguments.pop("max_episode_steps") if "max_episode_steps" in context.env_kwargs else None
    )
    changes = {"id": env_id, "arguments": arguments, "max_steps": limit or recipe.max_steps}
    added = [each for each in context.env_wrappers if each not in recipe.wrappers]
    return _with_wrappers(recipe.model_copy(update=changes), added)


def _with_user_settings(context: ExportContext, recipe: Recipe) -> Recipe:
    """The recipe with the settings `max_steps` and `env.NAME` applied."""
    arguments = dict(recipe.arguments)
    for key in context.overrides:
        if key.startswith("env."):
            if (name := key.removeprefix("env.")) in context.env_kwargs:
                raise InvalidInputError(f"{name} is given twice: in env_kwargs and as --set {key}.")
            try:
                arguments[name] = yaml.safe_load(context.setting(key, ""))
            except yaml.YAMLError as error:
                raise InvalidInputError(
                    f"--set {key} is neither YAML nor JSON: {format_error(error)}"
                ) from None
    max_steps = context.setting("max_steps", recipe.max_steps or 0) or None
    return Recipe(
        id=recipe.id,
        arguments=arguments,
        max_steps=max_steps,
        atari=recipe.atari,
        wrappers=recipe.wrappers,
    )


def _record_failure(context: ExportContext, env_id: str | None, error: RollcastError) -> None:
    context.env_failure = _why_not_played(env_id, error)
    context.note(context.env_failure)


def _why_not_played(env_id: str | None, error: RollcastError) -> str:
    if env_id is None:
        return "The checkpoint names no environment. The policy serves; to render it, give --env."
    if isinstance(error, UnknownEnvironmentError):
        return f"{env_id} is not installed here. The policy serves; to render it, install that."
    return str(error)


def _contact_forces(
    context: ExportContext, trained_on: str, recipe: Recipe
) -> tuple[Recipe, tuple[Transform, ...]]:
    """The recipe and steps for an Ant or Humanoid agent that was trained under mujoco-py 2.

    It reported every contact force as zero, so agents never learned to read them.
    """
    old = re.fullmatch(r"(Ant|Humanoid|HumanoidStandup)-v[123]", trained_on)
    if not old or recipe.id != f"{old[1]}-v4":
        return recipe, ()
    reason = f"{trained_on} read zero for them under mujoco-py 2"
    zero = context.assume("contact_forces", "zero", reason, choices=("zero", "real")) == "zero"
    if old[1] != "Ant":
        forces = tuple(range(_HUMANOID_INPUTS - _CONTACT_FORCES, _HUMANOID_INPUTS))
        return recipe, (ZeroIndices(indices=forces),) if zero else ()
    if zero:
        wrappers = (PadObservation(zeros=_CONTACT_FORCES), *recipe.wrappers)
        return recipe.model_copy(update={"wrappers": wrappers}), ()
    arguments = recipe.arguments | {"use_contact_forces": True}
    return recipe.model_copy(update={"arguments": arguments}), ()
