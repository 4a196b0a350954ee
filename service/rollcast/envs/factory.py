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
    pass


@dataclass(frozen=True)
class EnvFactory:
    """A recipe that was found and allowed, from which any number of copies can be made."""

    id: str
    recipe: Recipe
    backend: EnvBackend

    @classmethod
    def resolve(cls, recipe: Recipe, allow_list: AllowList, *, override: str | None = None) -> Self:
        """`override` replaces the recipe's id and keeps its rules."""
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
        acts_alike = (accepted.spec.shape, branches(accepted)) == (
            chosen.spec.shape,
            branches(chosen),
        )
        is_policy, kind = manifest.kind == "policy", manifest.kind.replace("_", " ")
        if any(shapes.get(key) != leaf.spec.shape for key, leaf in leaves(observed).items()):
            problem = f"it emits {emitted}, and the {kind} observes {observed}"
        elif is_policy and not acts_alike:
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

    Where a step's `info["reset_agent"]` is true, call `agent.reset()` and play on: Atari agents
    are mostly trained to start afresh after each lost life.
    """
    allow_list = AllowList(
        allow_module=tuple(allow_modules), allow_folder=tuple(map(Path, allow_folders))
    )
    environment = EnvFactory.resolve(policy.manifest.environment, allow_list, override=env)
    made = environment.make(render_mode)
    environment.check_spaces(made, policy.manifest)
    return made
