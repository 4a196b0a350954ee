"""Train the Pong policy that `rollcast demo` serves, and export it. It takes minutes on a CPU.

A scripted player reads the ball and the paddle from the console's memory, and tries its shots on a
saved state until one wins the point. A small network, which sees only pixels, learns to do as it
does: first on the script's games, and then on its own (DAgger).

python examples/train_pong.py service/rollcast/bundled/pong.onnx
"""

import subprocess
import sys
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory

import ale_py
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage

ENV_ID = "PongNoFrameskip-v4"
GAMES, ROUNDS, STEPS_A_ROUND, UPDATES_A_ROUND, BATCH = 16, 6, 320, 800, 64
RANDOM_SHARE, DISCOUNT, STEPS_JUDGED = 0.005, 0.99, 500
COURT, CONTRAST = 87 / 255, 8
STAY, UP, DOWN = 0, 2, 3
BALL_X, BALL_Y, PADDLE_Y = 49, 54, 51
TOP_WALL, BOTTOM_WALL, PADDLE_X, WAITING_Y = 44, 207, 188, 86
AIMS = (0, 2, -2, -12, 4, -14, -4, -10, -6, -8)
LONGEST_SHOT = 100


def make_games(count: int, seed: int) -> VecEnv:
    return VecTransposeImage(VecFrameStack(make_atari_env(ENV_ID, count, seed), 4))


class Script:
    def __init__(self, console: ale_py.ALEInterface) -> None:
        self.console, self.plan, self.aim = console, [], AIMS[0]
        self.before = self.memory()

    def memory(self) -> np.ndarray:
        return self.console.getRAM().astype(int)

    def advise(self) -> int:
        if not self.plan:
            self.plan = self.best_shot()
        self.before = self.memory()
        return self.plan[0]

    def saw(self, action: int, ended: bool) -> None:
        self.plan = self.plan[1:] if action == self.plan[0] and not ended else []
        self.aim = AIMS[0] if ended else self.aim

    def best_shot(self) -> list[int]:
        """The first aim that wins. Otherwise one that keeps the ball in play, for a while."""
        shots = []
        for self.aim in dict.fromkeys((self.aim, *AIMS)):
            reward, actions = self.rehearse()
            if reward > 0:
                return actions
            shots.append((reward, actions[: LONGEST_SHOT // 3]))
        self.aim = AIMS[0]
        return max(shots, key=lambda shot: shot[0])[1]

    def rehearse(self) -> tuple[int, list[int]]:
        saved, before, reward, actions = self.console.cloneState(), self.before, 0, []
        buttons = self.console.getMinimalActionSet()
        while not reward and len(actions) < LONGEST_SHOT:
            actions.append(follow_the_ball(now := self.memory(), now - before, self.aim))
            reward, before = sum(self.console.act(buttons[actions[-1]]) for _ in range(4)), now
        self.console.restoreState(saved)
        return reward, actions


def follow_the_ball(now: np.ndarray, speed: np.ndarray, aim: int) -> int:
    """Go to where the ball will soon be, allowing for the paddle's drift."""
    target = WAITING_Y
    if now[BALL_Y] and speed[BALL_X] > 0 and abs(speed[BALL_Y]) <= 20:
        y = now[BALL_Y] + speed[BALL_Y] * min(2, max(0, (PADDLE_X - now[BALL_X]) / speed[BALL_X]))
        target = aim + min(max(y, 2 * TOP_WALL - y), 2 * BOTTOM_WALL - y)
    gap = target - (now[PADDLE_Y] + 0.9 * speed[PADDLE_Y])
    return DOWN if gap > 5 else UP if gap < -5 else STAY


def collect(model: PPO, games: VecEnv, *, own_play: bool) -> list:
    """What the network saw, what the script would have done, and the discounted return."""
    random, screens = np.random.default_rng(0), games.reset()
    scripts = [Script(game.ale) for game in games.get_attr("unwrapped")]
    seen, advised, returns = [], [], []
    for _ in range(STEPS_A_ROUND):
        seen.append(screens)
        advised.append([script.advise() for script in scripts])
        actions = model.predict(screens, deterministic=True)[0] if own_play else advised[-1]
        noise = random.choice([STAY, UP, DOWN], GAMES)
        actions = np.where(random.random(GAMES) < RANDOM_SHARE, noise, actions)
        screens, rewards, _, _ = games.step(actions)
        returns.append(rewards)
        for script, action, reward in zip(scripts, actions, rewards, strict=True):
            script.saw(action, ended=bool(reward))
    for step in reversed(range(STEPS_A_ROUND - 1)):
        returns[step] = returns[step] + DISCOUNT * returns[step + 1] * (returns[step] == 0)
    return list(zip(*map(np.concatenate, (seen, advised, returns)), strict=True))


def lead(model: PPO, games: VecEnv) -> float:
    """By how many points the network is ahead after a while, on average."""
    screens, total = games.reset(), 0.0
    for _ in range(STEPS_JUDGED):
        screens, rewards, _, _ = games.step(model.predict(screens, deterministic=True)[0])
        total += rewards.mean()
    return total


def learn(model: PPO, samples: list, rate: float) -> None:
    optimizer = model.policy.optimizer
    optimizer.param_groups[0]["lr"] = rate
    for _ in range(UPDATES_A_ROUND):
        batch = [samples[index] for index in torch.randint(len(samples), (BATCH,))]
        seen, advised, returns = (torch.as_tensor(np.array(c)) for c in zip(*batch, strict=True))
        values, log_probabilities, _ = model.policy.evaluate_actions(seen, advised)
        loss = (values.ravel() - returns).square().mean() - log_probabilities.mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def centre(conv: torch.nn.Conv2d, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """Against the bare court the ball is too faint to learn from."""
    return (inputs[0] - COURT) * CONTRAST


@torch.no_grad()
def fold_centring_into(conv: torch.nn.Conv2d) -> None:
    conv.weight *= CONTRAST
    conv.bias -= COURT * conv.weight.sum((1, 2, 3))


def main(output: str) -> None:
    small = {"features_extractor_kwargs": {"features_dim": 48}}
    model = PPO("CnnPolicy", make_games(1, 0), n_steps=64, policy_kwargs=small, seed=0)
    first_layer = model.policy.features_extractor.cnn[0]
    first_layer.register_forward_pre_hook(centre)
    games, samples, judged = make_games(GAMES, 100), [], []
    for done in range(ROUNDS):
        games.seed(100 * (done + 1))
        samples += collect(model, games, own_play=done >= 3)
        learn(model, samples, rate=1e-3 * min(1, 1.5 * (1 - done / ROUNDS)))
        games.seed(1000)
        judged.append((lead(model, games), deepcopy(model.policy.state_dict())))
        print(f"After round {done + 1} it leads by {judged[-1][0]:+.1f}", flush=True)
    model.policy.load_state_dict(max(judged, key=lambda each: each[0])[1])
    fold_centring_into(first_layer)
    with TemporaryDirectory() as folder:
        model.save(checkpoint := Path(folder) / "pong.zip")
        export = ["export", str(checkpoint), "-o", output, "--env", ENV_ID, "--set", "mode=greedy"]
        subprocess.run([sys.executable, "-m", "rollcast", *export], check=True)


if __name__ == "__main__":
    main(sys.argv[1])
