"""Atari games by any spelling of their id, or from a ROM file."""

import re
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
from pydantic import ValidationError

from rollcast.envs.backends.atari_env import AleConfig, AtariEnv
from rollcast.envs.backends.base import Env, EnvBackend
from rollcast.errors import InvalidInputError, from_validation
from rollcast.policy.recipe import AtariConfig, Recipe
from rollcast_client.files import read_file

_ROM_SUFFIXES = (".bin", ".a26")
_ROM_SIZES = (2048, 4096, 8192, 12288, 16384, 32768)
_ID = re.compile(
    r"(?P<game>(ALE/)?[A-Za-z0-9]+?)(?P<ram>-ram)?"
    r"(?P<skip>Deterministic|NoFrameskip)?-v(?P<version>\d)"
)


class AtariBackend(EnvBackend):
    """Atari 2600 games, through ale-py."""

    max_envs = 8
    flickers = True

    def resolve_id(self, env_id: str) -> str | None:
        return env_id if id_settings(env_id) else None

    def make(self, env_id: str, recipe: Recipe, render_mode: str | None) -> Env:
        config, settings = recipe.atari or AtariConfig(), id_settings(env_id)
        if is_rom_file(env_id) and "game" in recipe.arguments:
            raise InvalidInputError(
                f"The argument 'game' would be ignored, because {env_id} is a ROM.", field="game"
            )
        if config.frame_skip > 1:
            settings["frameskip"] = 1  # Otherwise an id that skips by itself would skip twice.
        if config.sticky is not None:
            settings["repeat_action_probability"] = config.sticky
        if config.max_frames is not None:
            settings["max_num_frames_per_episode"] = config.max_frames
        try:
            ale_config = AleConfig.model_validate(settings | recipe.arguments)
        except ValidationError as error:
            raise from_validation(error, f"The arguments of {env_id}") from None
        rom = _validate_rom(Path(env_id)) if is_rom_file(env_id) else bundled_rom(ale_config.game)
        if rom is None:
            raise InvalidInputError(f"ale-py has no game called {ale_config.game!r}.", field="env")
        return AtariEnv(rom, ale_config, config, render_mode)


def bundled_rom(game: str) -> Path | None:
    """The path of the ROM that ale-py ships for `game`, if it has one."""
    return ale_py.roms.get_rom_path(game) if game in ale_py.roms.get_all_rom_ids() else None


def is_rom_file(env_id: str) -> bool:
    """Whether `env_id` is a file's path. A bare `breakout.bin` means ale-py's own ROM."""
    path = Path(env_id)
    return path.suffix in _ROM_SUFFIXES and (path.name != env_id or not bundled_rom(path.stem))


def id_settings(env_id: str) -> dict[str, Any]:
    """The emulator's settings that an id stands for; none if it is not an Atari id."""
    if env_id.endswith(_ROM_SUFFIXES):
        return {"game": Path(env_id).stem}
    if not (parts := _ID.fullmatch(env_id)):
        return {}
    skip = "NoFrameskip" if parts["skip"] else ""
    spec = gym.registry.get(f"{parts['game']}{skip}-v{parts['version'].replace('3', '4')}")
    if not spec or spec.entry_point != "ale_py.env:AtariEnv":
        return {}
    settings = spec.kwargs | ({"obs_type": "ram"} if parts["ram"] else {})
    if parts["skip"] == "Deterministic":  # At a skip of 4, Space Invaders' lasers are invisible.
        settings["frameskip"] = 3 if parts["game"] == "SpaceInvaders" else 4
    return settings


def _validate_rom(rom: Path) -> Path:
    """Refuse a ROM that the emulator does not know, because it would end the whole process."""
    plausible = len(read_file(rom)) in _ROM_SIZES and bundled_rom(rom.stem)
    if not plausible and not ale_py.ALEInterface.isSupportedROM(rom):
        raise InvalidInputError(
            f"{rom} is not the ROM of a game that ale-py can score.", field="env"
        )
    return rom
