"""Train the Pong policy that `rollcast demo` serves, and export it. It takes minutes on a CPU.

A scripted player reads the ball and the paddle from the console's memory. A small network learns
to do as it does: first on the script's games, and then on its own (DAgger). It sees only pixels,
through a fixed first layer that finds the centres of the ball and the paddles. It decides at every
frame: at every fourth, the paddle is too coarse to aim with.

python examples/train_pong.py service/rollcast/bundled/pong.onnx
"""

import sys
from collections import deque
from copy import deepcopy

import ale_py  # noqa: F401 (it registers the Atari ids)
import numpy as np
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage
from torch import nn
from torch.nn import functional

from rollcast_exporters import export_module

ENV_ID = "PongNoFrameskip-v4"
GAMES, ROUNDS, STEPS_A_ROUND, UPDATES_A_ROUND, BATCH = 8, 6, 2000, 3000, 256
RANDOM_SHARE, DISCOUNT, STEPS_JUDGED = 0.03, 0.995, 1800
STAY, UP, DOWN = 0, 2, 3
BALL_X, BALL_Y, PADDLE_Y = 49, 54, 51
TOP_WALL, BOTTOM_WALL, PADDLE_X, WAITING_Y = 44, 207, 188, 145
COURT_GRAY, COURT_ROWS = 87, slice(14, 77)
OPPONENT, MIDDLE, PLAYER = slice(8, 11), slice(11, 73), slice(73, 76)


class Network(nn.Module):
    """`recipe` and `pipeline` tell Rollcast what `make_games` does."""

    recipe = {  # noqa: RUF012
        "id": ENV_ID,
        "atari": {"noops": [1, 30], "frame_skip": 1, "pool": False, "fire": True},
    }
    pipeline = (
        {"step": "gray"},
        {"step": "resize", "height": 84, "width": 84},
        {"step": "transpose", "axes": [2, 0, 1]},
        {"step": "stack", "frames": 4, "axis": "first"},
    )

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(192, 320), nn.ReLU(), nn.Linear(320, 320), nn.ReLU(), nn.Linear(320, 7)
        )

    def forward(self, screens: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.layers(look(screens))
        return {"logits": outputs[:, :6], "value": outputs[:, 6]}


def look(screens: torch.Tensor) -> torch.Tensor:
    """Where things are in each of the four frames, finely and coarsely, and how they move."""
    ink = (screens[:, :, COURT_ROWS].float() - COURT_GRAY).relu()
    heights = [centre(ink[..., columns].sum(3)) for columns in (OPPONENT, MIDDLE, PLAYER)]
    places = torch.stack([*heights, centre(ink[..., MIDDLE].sum(2))], 2)
    speeds = (40 * (places[:, 1:] - places[:, :-1])).clamp(-3, 3).flatten(1)
    gaps = (10 * (heights[1] - heights[2])).clamp(-3, 3)
    waves = [wave(places.flatten(1) * 2**n) for n in range(2, 7) for wave in (torch.sin, torch.cos)]
    return torch.cat([places.flatten(1), speeds, gaps, *waves], 1)


def centre(profile: torch.Tensor) -> torch.Tensor:
    """From 0 to 1, or 0 if nothing is there."""
    length = profile.shape[-1]
    return (profile * torch.arange(1, length + 1)).sum(-1) / profile.sum(-1).clamp(min=1) / length


def make_games() -> VecEnv:
    games = make_atari_env(ENV_ID, GAMES, wrapper_kwargs={"frame_skip": 1})
    return VecTransposeImage(VecFrameStack(games, 4))


@torch.no_grad()
def choose(network: Network, screens: np.ndarray) -> np.ndarray:
    return network(torch.from_numpy(screens))["logits"].argmax(1).numpy()


def memory(games: VecEnv) -> np.ndarray:
    return np.array([game.ale.getRAM() for game in games.get_attr("unwrapped")], int).T


def scripted(now: np.ndarray, speed: np.ndarray) -> np.ndarray:
    """Meet the ball with the paddle's top edge, allowing for its drift. Otherwise wait."""
    is_coming = (now[BALL_Y] > 0) & (speed[BALL_X] > 0) & (abs(speed[BALL_Y]) <= 20)
    moves_left = ((PADDLE_X - now[BALL_X]) / speed[BALL_X].clip(1)).clip(0, 8)
    y = now[BALL_Y] + moves_left * speed[BALL_Y]
    y = np.minimum(np.maximum(y, 2 * TOP_WALL - y), 2 * BOTTOM_WALL - y)
    target = np.where(is_coming, y + 2 * np.sign(speed[BALL_Y]), WAITING_Y)
    gap = target - (now[PADDLE_Y] + 0.7 * speed[PADDLE_Y])
    return np.select([gap > 4, gap < -4], [DOWN, UP], STAY)


def collect(network: Network, games: VecEnv, *, own_play: bool) -> list[np.ndarray]:
    """What the network saw, what the script would have done, and the discounted return."""
    random, screens = np.random.default_rng(0), games.reset()
    memories = deque([memory(games)], maxlen=3)  # Things move at every second frame.
    seen, advised, returns = [], [], []
    for _ in range(STEPS_A_ROUND):
        seen.append(look(torch.from_numpy(screens)).numpy())
        advised.append(scripted(memories[-1], memories[-1] - memories[0]))
        actions = choose(network, screens) if own_play else advised[-1]
        noise = random.choice([STAY, UP, DOWN], GAMES)
        actions = np.where(random.random(GAMES) < RANDOM_SHARE, noise, actions)
        screens, rewards, _, _ = games.step(actions)
        returns.append(rewards)
        memories.append(memory(games))
    for step in reversed(range(STEPS_A_ROUND - 1)):
        returns[step] = returns[step] + DISCOUNT * returns[step + 1] * (returns[step] == 0)
    return [np.concatenate(column) for column in (seen, advised, returns)]


def lead(network: Network, games: VecEnv) -> float:
    """By how many points the network is ahead after a while, on average."""
    screens, total = games.reset(), 0.0
    for _ in range(STEPS_JUDGED):
        screens, rewards, _, _ = games.step(choose(network, screens))
        total += rewards.mean()
    return total


def learn(network: Network, rounds: list[list[np.ndarray]]) -> None:
    seen, advised, returns = (torch.tensor(np.concatenate(c)) for c in zip(*rounds, strict=True))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, UPDATES_A_ROUND)
    for rows in torch.randint(len(seen), (UPDATES_A_ROUND, BATCH)):
        outputs = network.layers(seen[rows])
        loss = functional.cross_entropy(outputs[:, :6], advised[rows], label_smoothing=0.01)
        optimizer.zero_grad()
        (loss + functional.mse_loss(outputs[:, 6], returns[rows].float())).backward()
        optimizer.step()
        schedule.step()


def main(output: str) -> None:
    """The round that plays best is kept. No game here has the seeds 0 to 9."""
    torch.manual_seed(0)
    network, games, rounds, judged = Network(), make_games(), [], []
    for done in range(ROUNDS):
        games.seed(100 * (done + 1))
        rounds.append(collect(network, games, own_play=done > 0))
        learn(network, rounds)
        games.seed(1000)
        judged.append((lead(network, games), deepcopy(network)))
        print(f"After round {done + 1} it leads by {judged[-1][0]:+.1f}", flush=True)
    export_module(max(judged, key=lambda each: each[0])[1], output)


if __name__ == "__main__":
    main(sys.argv[1])
