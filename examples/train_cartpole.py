"""Train the CartPole policy that `rollcast demo` serves, and export it. It takes about a minute.

python examples/train_cartpole.py service/rollcast/bundled/cartpole.onnx
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def main(output: str) -> None:
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", n_envs=8, seed=0),
        n_steps=64,
        batch_size=256,
        n_epochs=20,
        gae_lambda=0.8,
        gamma=0.98,
        learning_rate=lambda remaining: remaining * 1e-3,
        seed=0,
    )
    model.learn(100_000)
    with TemporaryDirectory() as folder:
        checkpoint = Path(folder) / "cartpole.zip"
        model.save(checkpoint)
        export = ["export", str(checkpoint), "-o", output, "--env", "CartPole-v1"]
        subprocess.run([sys.executable, "-m", "rollcast", *export], check=True)


if __name__ == "__main__":
    main(sys.argv[1])
