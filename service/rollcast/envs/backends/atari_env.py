"""An Atari game, driven frame by frame as a recipe says, on a pool of reusable emulators."""

from collections import deque
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import ale_py
import gymnasium as gym
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from rollcast.envs.backends.base import RESET_AGENT, Info, StepResult
from rollcast.policy.recipe import AtariConfig, FrameCount, Probability
from rollcast.utils.model import FrozenModel
from rollcast_client.types import Array

_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2


class AleConfig(FrozenModel):
    """The emulator's settings, under the names that ale-py's ids give them."""

    game: str
    obs_type: Literal["rgb", "ram"] = "rgb"
    frameskip: FrameCount | tuple[FrameCount, FrameCount] = 1
    repeat_action_probability: Probability = 0
    max_num_frames_per_episode: PositiveInt = 108_000
    full_action_space: bool = False
    mode: NonNegativeInt | None = None
    difficulty: NonNegativeInt | None = None


class Emulator:
    """An ALE instance with a ROM loaded.

    Emulators are pooled, because loading a ROM takes as long as 200 decisions.
    """

    def __init__(self, rom: Path, ale_config: AleConfig) -> None:
        self._rom, self._ale_config = rom, ale_config
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        self.ale.setFloat("repeat_action_probability", ale_config.repeat_action_probability)
        self.ale.setInt("max_num_frames_per_episode", ale_config.max_num_frames_per_episode)
        self._load()
        self._initial_state = self.ale.cloneState()

    @staticmethod
    def acquire(rom: Path, ale_config: AleConfig) -> "Emulator":
        """Take an idle emulator from the pool, or load a new one."""
        try:
            return _idle_emulators(rom, ale_config).pop()
        except IndexError:
            return Emulator(rom, ale_config)

    def release(self) -> None:
        """Return this emulator to the pool."""
        self.ale.restoreState(self._initial_state)
        _idle_emulators(self._rom, self._ale_config).append(self)

    def reseed(self, seed: int) -> None:
        """Restore the state of an emulator just loaded with `seed`. Only sticky actions use it."""
        if self._ale_config.repeat_action_probability:
            self.ale.setInt("random_seed", seed)
            self._load()
        else:
            self.ale.restoreState(self._initial_state)

    def _load(self) -> None:
        self.ale.loadROM(str(self._rom))
        if self._ale_config.mode is not None:
            self.ale.setMode(self._ale_config.mode)
        if self._ale_config.difficulty is not None:
            self.ale.setDifficulty(self._ale_config.difficulty)


@lru_cache(4)
def _idle_emulators(rom: Path, ale_config: AleConfig) -> list[Emulator]:
    return []


class AtariEnv(gym.Env[Array, Any]):
    """An Atari game as a Gymnasium environment.

    An episode is a whole game, rewards are raw, and an observation is one screen or the RAM.
    Seeds mean what they do in ale-py. `reset(options={"noops": [27, 11]})` fixes the next no-op
    counts, to replay a recording that was made with another generator.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60}  # noqa: RUF012
    on_frame: Callable[[], None] | None = None

    def __init__(
        self, rom: Path, ale_config: AleConfig, config: AtariConfig, render_mode: str | None
    ) -> None:
        self.render_mode = render_mode
        self._ale_config, self._config = ale_config, config
        self._emulator = Emulator.acquire(rom, ale_config)
        self._is_closed = False
        self.ale = ale = self._emulator.ale
        full = ale_config.full_action_space
        self._actions = ale.getLegalActionSet() if full else ale.getMinimalActionSet()
        self._fires = config.fire and self._actions[_FIRE] == ale_py.Action.FIRE
        self.action_space = gym.spaces.Discrete(len(self._actions))
        self._observe = ale.getRAM if ale_config.obs_type == "ram" else ale.getScreenRGB
        self.observation_space = gym.spaces.Box(0, 255, self._observe().shape, np.uint8)
        self._fixed_noops: deque[int] = deque()
        self._pending_reward = 0.0
        self._lives = 0
        self._screen: Array | None = None  # Kept for `render`, if it was read for pooling.

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._actions]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        if seed is not None:
            numpy_seed, emulator_seed = np.random.SeedSequence(seed).generate_state(2)
            super().reset(seed=int(numpy_seed))
            self._emulator.reseed(int(emulator_seed.view(np.int32)))
        self._fixed_noops.extend((options or {}).get("noops", ()))
        self.ale.reset_game()
        self._screen = None
        if self.on_frame:
            self.on_frame()
        self._pending_reward = 0.0
        self._noop_reset()
        self._lives = self.ale.lives()
        screen = self._fire() if self._fires else self._observe()
        return screen, {"lives": self._lives}

    def step(self, action: int) -> StepResult:
        screen = self._repeat_action(action)
        if restarts := self._must_restart():
            screen = self._resume()
            if self._fires:
                screen = self._fire()
        self._lives = self.ale.lives()
        reward, self._pending_reward = self._pending_reward, 0.0
        terminated = self.ale.game_over(with_truncation=False)
        info = {"lives": self._lives, RESET_AGENT: restarts}
        return screen, reward, terminated, self.ale.game_truncated(), info

    def render(self) -> Any:
        screen, self._screen = self._screen, None
        return self.ale.getScreenRGB() if screen is None else screen

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._emulator.release()

    def _noop_reset(self) -> None:
        low, high = self._config.noops
        if self._fixed_noops:
            count = self._fixed_noops.popleft()
        else:
            count = int(self.np_random.integers(low, high + 1)) if high else 0
        for _ in range(count):
            self._emulate(_NOOP)

    def _fire(self) -> Array:
        for action in (_FIRE, _AFTER_FIRE):
            screen = self._repeat_action(action)
            if self._must_restart():
                self._resume()
        return screen

    def _must_restart(self) -> bool:
        lost_a_life = 0 < self.ale.lives() < self._lives and not self.ale.game_over()
        return lost_a_life and self._config.after_lost_life != "continue"

    def _resume(self) -> Array:
        """Play on from a lost life, up to where a new game would press FIRE."""
        if self._config.after_lost_life == "restart":
            screen = self._repeat_action(_NOOP)
        else:
            self._emulate(_NOOP)
            self._noop_reset()
            screen = self._observe()
        self._lives = self.ale.lives()
        return screen

    def _repeat_action(self, action: int) -> Array:
        """Repeat `action` for one decision, and return the observation."""
        stops_early = self._config.after_lost_life == "restart_at_once"
        for _ in range(self._config.frame_skip - 1):
            self._emulate(action)
            if stops_early and self._must_restart():
                return self._observe()
        before_last = self._observe() if self._config.pool else None
        self._emulate(action)
        screen = self._observe()
        if before_last is None:
            return screen
        self._screen = screen if screen.ndim == 3 else None
        return np.maximum(screen, before_last, out=before_last)

    def _emulate(self, action: int) -> None:
        skip, self._screen = self._ale_config.frameskip, None
        for _ in range(skip if isinstance(skip, int) else self.np_random.integers(*skip)):
            if self.ale.game_over():
                return
            self._pending_reward += self.ale.act(self._actions[action])
            if self.on_frame:
                self.on_frame()
