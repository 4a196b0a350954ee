"""Building the environment that a recipe describes."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

import gymnasium as gym

from rollcast.envs.allow_list import check_arguments, check_path, import_allowed, without_module
from rollcast.envs.backends.atari import AtariBackend, is_rom_file
from rollcast.envs.backends.base import Env, EnvBackend, FrameHook
from rollcast.envs.backends.dm_control import DmControlBackend
from rollcast.envs.backends.gymnasium import GymnasiumBackend
from rollcast.envs.backends.minigrid import MiniGridBackend
from rollcast.envs.backends.retro import RetroBackend
from rollcast.envs.spaces import action_space_from_gymnasium, from_gymnasium
from rollcast.envs.wrappers import wrap
from rollcast.errors import InvalidInputError, RollcastError, did_you_mean, format_error
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.policy.recipe import Recipe
from rollcast.policy.spaces import branches, leaves
from rollcast.settings import AllowList

BACKENDS: tuple[EnvBackend, ...] = (
    AtariBackend(),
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
    recipe: Recipe
    backend: EnvBackend

    @classmethod
    def resolve(cls, recipe: Recipe, allow_list: AllowList, *, override: str | None = None) -> Self:
        """Check a recipe against the allow list, and find its backend.

        `override` replaces the recipe's id and keeps the rest of it.
        """
        wanted = override or recipe.id
        if not wanted:
            raise UnknownEnvironmentError(
                "The policy names no environment. Give one with --env, or `env` in a job.",
                field="env",
            )
        import_allowed(allow_list)
        wanted = without_module(wanted, allow_list)
        check_arguments(recipe.arguments, allow_list)
        if is_rom_file(wanted):
            check_path(wanted, "The environment", allow_list)
        for backend in BACKENDS:
            if current := backend.resolve_id(wanted):
                return cls(current, recipe.model_copy(update={"id": current}), backend)
        hint = did_you_mean(wanted, gym.registry) or " If it is your own, use --allow-module."
        raise UnknownEnvironmentError(f"There is no environment {wanted!r}.{hint}", field="env")

    def make(self, render_mode: str | None = None) -> Env:
        """Build a new environment, with the recipe's step limit and wrappers."""
        try:
            env = self.backend.make(self.id, self.recipe, render_mode)
            if render_mode and not env.has_wrapper_attr("on_frame"):
                env = FrameHook(env)
            if self.recipe.max_steps:
                env = gym.wrappers.TimeLimit(env, self.recipe.max_steps)
            for wrapper in self.recipe.wrappers:
                env = wrap(env, wrapper)
        except RollcastError:
            raise
        except Exception as error:
            raise InvalidInputError(
                f"Cannot make the environment {self.id}: {format_error(error)}", field="env"
            ) from error
        return env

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


def make_env(
    policy: Policy,
    *,
    env: str | None = None,
    render_mode: str | None = None,
    allow_modules: Sequence[str] = (),
    allow_folders: Sequence[str | PathLike[str]] = (),
) -> Env:
    """A Gymnasium environment built from the policy's recipe, or with `env` in place of its id.

    When a step's `info["reset_agent"]` is true, call `agent.reset()` and continue: most Atari
    agents are trained with a reset after each lost life.
    """
    allow_list = AllowList(
        allow_module=tuple(allow_modules), allow_folder=tuple(map(Path, allow_folders))
    )
    factory = EnvFactory.resolve(policy.manifest.environment, allow_list, override=env)
    made = factory.make(render_mode)
    factory.check_spaces(made, policy.manifest)
    return made
