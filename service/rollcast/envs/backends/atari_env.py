"""An Atari game, driven frame by frame under a recipe's rules."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np

from rollcast.envs.backends.atari_emulator import AleConfig, Emulator
from rollcast.envs.backends.base import RESET_AGENT, Info, StepResult
from rollcast.policy.recipe import AtariConfig
from rollcast_client.types import Array

_NOOP, _FIRE, _AFTER_FIRE = 0, 1, 2


class AtariEnv(gym.Env[Array, Any]):
    """An episode is a whole game, rewards are raw, and an observation is one screen, or the RAM.

    Seeds mean what they do in ale-py. `reset(options={"noops": [27, 11]})` fixes the next no-op
    counts, to replay a recording that was made with another generator.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 60}  # noqa: RUF012
    on_frame: Callable[[], None] | None = None

    def __init__(
        self, rom: Path, console: AleConfig, rules: AtariConfig, render_mode: str | None
    ) -> None:
        self.render_mode = render_mode
        self._console, self._rules = console, rules
        self._emulator = Emulator.borrow(rom, console)
        self._is_closed = False
        self.ale = ale = self._emulator.ale
        full = console.full_action_space
        self._actions = ale.getLegalActionSet() if full else ale.getMinimalActionSet()
        self._fires = rules.fire and self._actions[_FIRE] == ale_py.Action.FIRE
        self.action_space = gym.spaces.Discrete(len(self._actions))
        self._observe = ale.getRAM if console.obs_type == "ram" else ale.getScreenRGB
        self.observation_space = gym.spaces.Box(0, 255, self._observe().shape, np.uint8)
        self._fixed_noops: deque[int] = deque()
        self._unpaid_reward = 0.0
        self._lives = 0

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._actions]

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        if seed is not None:
            numpy_seed, emulator_seed = np.random.SeedSequence(seed).generate_state(2)
            super().reset(seed=int(numpy_seed))
            self._emulator.restart(int(emulator_seed.view(np.int32)))
        self._fixed_noops.extend((options or {}).get("noops", ()))
        self.ale.reset_game()
        if self.on_frame:
            self.on_frame()
        self._unpaid_reward = 0.0
        self._idle()
        self._lives = self.ale.lives()
        screen = self._fire() if self._fires else self._observe()
        return screen, {"lives": self._lives}

    def step(self, action: int) -> StepResult:
        screen = self._hold(action)
        if restarts := self._must_restart():
            screen = self._resume()
            if self._fires:
                screen = self._fire()
        self._lives = self.ale.lives()
        reward, self._unpaid_reward = self._unpaid_reward, 0.0
        terminated = self.ale.game_over(with_truncation=False)
        info = {"lives": self._lives, RESET_AGENT: restarts}
        return screen, reward, terminated, self.ale.game_truncated(), info

    def render(self) -> Any:
        return self.ale.getScreenRGB()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._emulator.give_back()

    def _idle(self) -> None:
        fewest, most = self._rules.noops
        if self._fixed_noops:
            count = self._fixed_noops.popleft()
        else:
            count = int(self.np_random.integers(fewest, most + 1)) if most else 0
        for _ in range(count):
            self._advance(_NOOP)

    def _fire(self) -> Array:
        for action in (_FIRE, _AFTER_FIRE):
            screen = self._hold(action)
            if self._must_restart():
                self._resume()
        return screen

    def _must_restart(self) -> bool:
        lost_a_life = 0 < self.ale.lives() < self._lives and not self.ale.game_over()
        return lost_a_life and self._rules.after_lost_life != "continue"

    def _resume(self) -> Array:
        """Play on from a lost life, up to where a new game would press FIRE."""
        if self._rules.after_lost_life == "restart":
            screen = self._hold(_NOOP)
        else:
            self._advance(_NOOP)
            self._idle()
            screen = self._observe()
        self._lives = self.ale.lives()
        return screen

    def _hold(self, action: int) -> Array:
        """Hold `action` for one decision, and return what the agent then sees."""
        watchful = self._rules.after_lost_life == "restart_at_once"
        for _ in range(self._rules.frame_skip - 1):
            self._advance(action)
            if watchful and self._must_restart():
                return self._observe()
        before_last = self._observe() if self._rules.pool else None
        self._advance(action)
        screen = self._observe()
        return screen if before_last is None else np.maximum(screen, before_last, out=screen)

    def _advance(self, action: int) -> None:
        skip = self._console.frameskip
        for _ in range(skip if isinstance(skip, int) else self.np_random.integers(*skip)):
            if self.ale.game_over():
                return
            self._unpaid_reward += self.ale.act(self._actions[action])
            if self.on_frame:
                self.on_frame()
