"""One recording or evaluation, by Rollcast or by its peer, in a process of its own.

It prints its figures as JSON. Time is counted after imports, and includes child processes.
"""

import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

ENV_ID = "PongNoFrameskip-v4"
EPISODES = 100


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def pong_job(steps: int, **video: str) -> dict:
    """An untrained agent takes over 700 decisions to lose, so every episode reaches its cap."""
    video |= {"capture": "step", "deflicker": "off"}  # The same frames as the peer's.
    return {"policy": "cnn", "episodes": steps // 500, "max_steps": 500, "video": video}


def record_with_rollcast(folder: Path, steps: int) -> dict:
    from rollcast import Policy
    from rollcast.rendering.run import RunContext, run_job
    from rollcast.rendering.spec import JobSpec

    loaded, before = {"cnn": Policy.load(folder / "cnn.onnx")}, cpu_seconds()
    result = run_job(JobSpec(**pong_job(steps), mode="sample"), loaded, RunContext(folder))
    cpu = cpu_seconds() - before
    assert sum(episode.steps for episode in result.episodes) == steps
    run_job(JobSpec(**pong_job(steps, format="mkv"), mode="sample"), loaded, RunContext(folder))
    return {"cpu": cpu} | quality(folder / "video-0.mp4", frames(folder / "video-0.mkv"))


def record_with_peer(folder: Path, steps: int) -> dict:
    import ale_py  # noqa: F401 (it registers the Atari ids)
    import moviepy  # noqa: F401 (the recorder would import it while being timed)
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecVideoRecorder

    model, before = PPO.load(folder / "cnn.zip"), cpu_seconds()
    env = VecFrameStack(make_atari_env(ENV_ID, seed=0), 4)
    env = VecVideoRecorder(env, str(folder / "peer"), lambda step: step == 0, steps)
    observation = env.reset()
    originals = env.recorded_frames
    for _ in range(steps):
        observation = env.step(model.predict(observation)[0])[0]
    env.close()
    return {"cpu": cpu_seconds() - before} | quality(Path(env.video_path), originals)


def evaluate_with_rollcast(folder: Path, _: int) -> dict:
    from rollcast import Policy
    from rollcast.rendering.run import RunContext, run_job
    from rollcast.rendering.spec import JobSpec

    loaded, began = {"mlp": Policy.load(folder / "mlp.onnx")}, time.perf_counter()
    spec = JobSpec(policy="mlp", episodes=EPISODES, video=None)
    summary = run_job(spec, loaded, RunContext(folder)).summary
    return {"seconds": time.perf_counter() - began, "mean": summary.mean}


def evaluate_with_peer(folder: Path, _: int) -> dict:
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, began = PPO.load(folder / "mlp.zip"), time.perf_counter()
    mean, _ = evaluate_policy(model, make_vec_env("CartPole-v1", seed=0), EPISODES)
    return {"seconds": time.perf_counter() - began, "mean": float(mean)}


def frames(video: Path) -> Iterator[np.ndarray]:
    import av

    with av.open(str(video)) as container:
        yield from (frame.to_ndarray(format="rgb24") for frame in container.decode(video=0))


def quality(video: Path, originals: Iterable[np.ndarray]) -> dict:
    pairs = zip(frames(video), originals, strict=False)  # The peer may drop its last frame.
    error = np.mean([np.mean((seen - true.astype(np.float32)) ** 2) for seen, true in pairs])
    return {"psnr": float(10 * np.log10(255**2 / error)), "bytes": video.stat().st_size}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](Path(sys.argv[2]), int(sys.argv[3]))))
