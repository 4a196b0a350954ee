"""A game that gets its actions over gRPC: a whole game of Breakout, one screen a decision.

    rollcast serve breakout.onnx &
    python examples/play_breakout.py --seed 0

It stands for an outside game, so it uses nothing of Rollcast but the client and drives the
emulator itself, as the policy's recipe says. It prints the score and the actions as JSON. They are
those of a render job with the same seed and mode.
"""

import argparse
import json

import ale_py
import gymnasium as gym
import numpy as np

from rollcast import Client

NOOP, FIRE, RIGHT = 0, 1, 2


class Breakout:
    def __init__(self, seed: int) -> None:
        gym.register_envs(ale_py)
        self.env = gym.make("BreakoutNoFrameskip-v4")
        self.screen, info = self.env.reset(seed=seed)
        self.lives, self.score, self.over = info["lives"], 0.0, False
        for _ in range(self.env.unwrapped.np_random.integers(1, 31)):
            self.advance(NOOP)

    def advance(self, action: int) -> np.ndarray:
        if not self.over:
            self.screen, reward, terminated, truncated, info = self.env.step(action)
            self.lives, self.over = info["lives"], terminated or truncated
            self.score += reward
        return self.screen

    def hold(self, action: int) -> np.ndarray:
        """Four frames of one action. The last two are pooled, because sprites flicker."""
        screens = [self.advance(action) for _ in range(4)]
        return np.maximum(screens[-2], screens[-1])

    def serve_ball(self) -> np.ndarray:
        self.hold(FIRE)
        return self.hold(RIGHT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", default="127.0.0.1:50051")
    parser.add_argument("--policy", default="breakout")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mode", choices=["greedy", "sample"])
    options = parser.parse_args()

    game, actions = Breakout(options.seed), []
    with Client(options.address) as client:
        agent = client.agent(options.policy, seed=options.seed, mode=options.mode)
        screen = game.serve_ball()
        while not game.over:
            lives = game.lives
            actions.append(agent.act(screen))
            screen = game.hold(actions[-1])
            if game.lives < lives:
                agent.reset()  # It was trained on single lives.
                game.hold(NOOP)
                screen = game.serve_ball()
    print(json.dumps({"score": game.score, "actions": actions}))


if __name__ == "__main__":
    main()
