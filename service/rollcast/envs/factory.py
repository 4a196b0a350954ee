"""Building the environment that a recipe describes."""

import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import gymnasium as gym
from pydantic import JsonValue, ValidationError

from rollcast.envs.allow_list import (
    check_arguments,
    check_path,
    check_wrapper,
    import_allowed,
    without_module,
    wrapper_class,
)
from rollcast.envs.backends.atari import AtariBackend, is_rom_file
from rollcast.envs.backends.base import Env, EnvBackend, FrameHook, deduplicate_mujoco_warnings
from rollcast.envs.backends.dm_control import DmControlBackend
from rollcast.envs.backends.function import FunctionBackend
from rollcast.envs.backends.gymnasium import GymnasiumBackend
from rollcast.envs.backends.minigrid import MiniGridBackend
from rollcast.envs.backends.old_gym import OldGymBackend, old_gym_registry
from rollcast.envs.backends.retro import RetroBackend
from rollcast.envs.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.envs.wrappers import wrap
from rollcast.errors import (
    InvalidInputError,
    RollcastError,
    did_you_mean,
    format_error,
    from_validation,
)
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.policy.recipe import (
    MAX_WRAPPERS,
    CustomWrapper,
    EnvKwargs,
    EnvWrappers,
    Recipe,
    Wrapper,
)
from rollcast.policy.spaces import branches, leaves
from rollcast.settings import AllowList
from rollcast.utils.model import FrozenModel

log = logging.getLogger(__name__)

EnvFunction = Callable[..., Env]

BACKENDS: tuple[EnvBackend, ...] = (
    AtariBackend(),
    OldGymBackend(),  # A fork of gym-minigrid has MiniGrid's ids, and other layouts.
    MiniGridBackend(),
    DmControlBackend(),
    RetroBackend(),
    GymnasiumBackend(),
)


class UnknownEnvironmentError(InvalidInputError):
    """The recipe names no environment, or one that no backend has."""


@dataclass(frozen=True)
class EnvFactory:
    """Makes copies of the environment that a resolved and allowed recipe describes."""

    id: str
    """The environment's id, or the name of the function that makes it."""
    recipe: Recipe
    """What is run, with every override. It has no id if a function makes the environment."""
    backend: EnvBackend
    env_kwargs: frozenset[str] = frozenset()
    """The names of the arguments that the caller gave, so that an error can name their field."""

    @classmethod
    def resolve(
        cls,
        recipe: Recipe,
        allow_list: AllowList,
        *,
        override: str | EnvFunction | None = None,
        kwargs: Mapping[str, JsonValue] = {},
        wrappers: Sequence[Wrapper] = (),
    ) -> Self:
        """Check a recipe against the allow list, and find its backend.

        An id as `override` replaces the recipe's id, and a function replaces the whole recipe.
        `kwargs` go over the recipe's arguments. `wrappers` go outside its wrappers, but a custom
        wrapper that the recipe already has only gets their arguments.
        """
        if "render_mode" in kwargs:
            raise InvalidInputError(
                "render_mode cannot be an environment argument: Rollcast sets it for a video.",
                field="env_kwargs",
            )
        import_allowed(allow_list)
        backend: EnvBackend
        if override is None or isinstance(override, str):
            name, backend = _find_backend(override or recipe.id, allow_list)
            recipe = _with_kwargs(recipe.model_copy(update={"id": name}), kwargs, allow_list)
        else:
            backend = FunctionBackend(override)
            name, recipe = backend.name, Recipe(arguments=dict(kwargs))
        return cls(name, _with_wrappers(recipe, wrappers, allow_list), backend, frozenset(kwargs))

    def make(self, render_mode: str | None = None) -> Env:
        """Build a new environment, with the recipe's step limit and wrappers."""
        recipe = self.recipe.model_copy(deep=True)  # An environment may change its arguments.
        deduplicate_mujoco_warnings()
        try:
            with ExitStack() as on_failure:
                env = self.backend.make(self.id, recipe, render_mode)
                on_failure.callback(env.close)
                if render_mode and not env.has_wrapper_attr("on_frame"):
                    env = FrameHook(env)
                if recipe.max_steps:
                    env = gym.wrappers.TimeLimit(env, recipe.max_steps)
                for wrapper in recipe.wrappers:
                    env = wrap(env, wrapper)
                on_failure.pop_all()
        except RollcastError as error:
            if (error.field or "").partition(".")[0] in self.env_kwargs:
                error.field = "env_kwargs"
            raise
        except Exception as error:
            raise self._explain(error) from error
        return env

    def _explain(self, error: Exception) -> InvalidInputError:
        """Say why the environment's own code failed to make it."""
        # Gymnasium appends all of the arguments to a TypeError.
        reason = format_error(error).partition(" was raised from the environment creator")[0]
        for name in self.recipe.arguments:
            if re.search(f"unexpected keyword argument '{re.escape(name)}'|takes no arg", reason):
                known = [n for n in self.backend.argument_names(self.id) if n != "render_mode"]
                hint = did_you_mean(name, known) or (f" It has {', '.join(known)}." * bool(known))
                return InvalidInputError(
                    f"{self.id} has no argument {name!r}.{hint}",
                    field="env_kwargs" if name in self.env_kwargs else "env",
                )
        return InvalidInputError(f"Cannot make the environment {self.id}: {reason}", field="env")

    def check_spaces(self, env: Env, manifest: Manifest) -> None:
        """Refuse an environment whose observations or actions are not the policy's."""
        emitted, observed = from_gymnasium(env.observation_space), manifest.observation_space
        accepted, chosen = action_space_from_gymnasium(env.action_space), manifest.action_space
        shapes = {key: leaf.spec.shape for key, leaf in leaves(emitted).items()}
        same_shape = accepted.spec.shape == chosen.spec.shape
        is_policy, kind = manifest.kind == "policy", manifest.kind.replace("_", " ")
        if any(shapes.get(key) != leaf.spec.shape for key, leaf in leaves(observed).items()):
            problem = f"it emits {emitted}, and the {kind} observes {observed}"
        elif is_policy and not (same_shape and branches(accepted) == branches(chosen)):
            problem = f"it takes {accepted}, and the policy chooses from {chosen}"
        else:
            return
        raise InvalidInputError(
            f"{self.id} does not fit the {kind}: {problem}.",
            field="env" if is_policy else manifest.kind,
        )


def _find_backend(wanted: str | None, allow_list: AllowList) -> tuple[str, EnvBackend]:
    if not wanted:
        raise UnknownEnvironmentError(
            "The policy names no environment. Give one with --env, or `env` in Python or a job.",
            field="env",
        )
    wanted = without_module(wanted, allow_list)
    if is_rom_file(wanted):
        check_path(wanted, "The environment", allow_list)
    for backend in BACKENDS:
        if current := backend.resolve_id(wanted):
            return current, backend
    known = [*gym.registry, *old_gym_registry()]
    hint = did_you_mean(wanted, known) + " If it is your own, use --allow-module."
    raise UnknownEnvironmentError(f"There is no environment {wanted!r}.{hint}", field="env")


def _with_kwargs(recipe: Recipe, kwargs: Mapping[str, JsonValue], allow_list: AllowList) -> Recipe:
    check_arguments(kwargs, allow_list, field="env_kwargs")
    given = dict(kwargs)
    # `gymnasium.make` takes this one for itself, and a recipe has a field for it.
    limit = given.pop("max_episode_steps", recipe.max_steps)
    if "max_episode_steps" in kwargs and not (type(limit) is int and limit > 0):
        raise InvalidInputError(
            f"max_episode_steps must be a positive integer, not {limit!r}.", field="env_kwargs"
        )
    arguments = recipe.arguments | given
    if mode := arguments.pop("render_mode", None):
        log.warning("The recipe's render_mode %r is not used: Rollcast sets it for a video.", mode)
    check_arguments(arguments, allow_list)
    return recipe.model_copy(update={"arguments": arguments, "max_steps": limit})


def _with_wrappers(recipe: Recipe, added: Sequence[Wrapper], allow_list: AllowList) -> Recipe:
    def class_of(wrapper: Wrapper) -> type | None:
        """Compare classes and not entry points, because a class can have several."""
        if not isinstance(wrapper, CustomWrapper):
            return None
        check_wrapper(wrapper.model_copy(update={"arguments": {}}), allow_list)
        return wrapper_class(wrapper)

    wrappers = list(recipe.wrappers)
    replaceable = [class_of(wrapper) for wrapper in wrappers]
    for wrapper in added:
        if isinstance(wrapper, CustomWrapper) and (cls := class_of(wrapper)) in replaceable:
            index = replaceable.index(cls)
            old, replaceable[index] = wrappers[index], None
            assert isinstance(old, CustomWrapper)
            arguments = old.arguments | wrapper.arguments
            wrappers[index] = wrapper.model_copy(update={"arguments": arguments})
        else:
            wrappers.append(wrapper)
    for wrapper in wrappers:
        if isinstance(wrapper, CustomWrapper):
            check_wrapper(wrapper, allow_list)
    if added and len(wrappers) > MAX_WRAPPERS:
        raise InvalidInputError(
            f"With the policy's own, that makes {len(wrappers)} wrappers. "
            f"The limit is {MAX_WRAPPERS}.",
            field="env_wrappers",
        )
    return recipe.model_copy(update={"wrappers": tuple(wrappers)})


class _EnvOptions(FrozenModel):
    env_kwargs: EnvKwargs
    env_wrappers: EnvWrappers


def make_env(
    policy: Policy,
    *,
    env: str | EnvFunction | None = None,
    env_kwargs: Mapping[str, object] | None = None,
    env_wrappers: Sequence[str | type] = (),
    render_mode: str | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[str | PathLike[str]] = (),
) -> Env:
    """A Gymnasium environment built from the policy's recipe.

    `env` is another id, or a function that makes the whole environment. `env_kwargs` go over the
    recipe's arguments, and `env_wrappers` around its wrappers.

    When a step's `info["reset_agent"]` is true, call `agent.reset()` and continue: most Atari
    agents are trained with a reset after each lost life.
    """
    try:
        given = _EnvOptions.model_validate(
            {"env_kwargs": env_kwargs or {}, "env_wrappers": env_wrappers}
        )
    except ValidationError as error:
        raise from_validation(error, "make_env") from None
    # A module or a file named in `env` still needs `allow_modules` or `allow_folders`.
    allow_list = AllowList(
        allow_module=tuple(allow_modules), allow_folder=tuple(map(Path, allow_folders))
    ).with_own_env(None, given.env_wrappers, given.env_kwargs)
    factory = EnvFactory.resolve(
        policy.manifest.environment,
        allow_list,
        override=env,
        kwargs=given.env_kwargs,
        wrappers=[CustomWrapper.parse(text) for text in given.env_wrappers],
    )
    made = factory.make(render_mode)
    factory.check_spaces(made, policy.manifest)
    return made
