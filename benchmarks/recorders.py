"""One recording of Pong, by Rollcast or by its peer, in a process of its own.

It prints the CPU seconds that the recording took, after imports, with those of child processes.
"""

import os
import sys
from pathlib import Path

ENV_ID = "PongNoFrameskip-v4"


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def record_with_rollcast(folder: Path, steps: int) -> float:
    from rollcast import Policy
    from rollcast.jobs.run import run_job
    from rollcast.jobs.spec import JobSpec

    # An untrained agent takes over 700 decisions to lose, so every episode reaches its cap.
    spec = JobSpec(policy="cnn", episodes=steps // 500, max_steps=500, video={"capture": "step"})
    policy, before = Policy.load(folder / "cnn.onnx"), cpu_seconds()
    result = run_job(spec, policy, folder)
    assert sum(episode.steps for episode in result.episodes) == steps
    return cpu_seconds() - before


def record_with_peer(folder: Path, steps: int) -> float:
    import ale_py  # noqa: F401 (it registers the Atari ids)
    import moviepy  # noqa: F401 (the recorder would import it while being timed)
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecVideoRecorder

    model, before = PPO.load(folder / "cnn.zip"), cpu_seconds()
    env = VecFrameStack(make_atari_env(ENV_ID, seed=0), 4)
    env = VecVideoRecorder(env, str(folder / "peer"), lambda step: step == 0, steps)
    observation = env.reset()
    for _ in range(steps):
        observation = env.step(model.predict(observation)[0])[0]
    env.close()
    return cpu_seconds() - before


if __name__ == "__main__":
    record = {"rollcast": record_with_rollcast, "peer": record_with_peer}[sys.argv[1]]
    print(record(Path(sys.argv[2]), int(sys.argv[3])))
