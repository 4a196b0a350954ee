"""Doing what a job asks, the same way in a worker and on the command line."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from rollcast.episodes.camera import Camera
from rollcast.episodes.environments import Environment
from rollcast.episodes.episode import Episode
from rollcast.episodes.play import Lockstep, Player
from rollcast.episodes.trace import TraceHeader, writing_trace
from rollcast.jobs.result import EpisodeResult, Progress, Result, Summary, VideoResult
from rollcast.jobs.spec import JobSpec, VideoSpec
from rollcast.policy.policy import Policy
from rollcast.settings import Limits, Trust
from rollcast.video.encoder import Encoder

TRACE_FILE = "trace.json"


def video_file(index: int, video: VideoSpec) -> str:
    return f"video-{index}.{video.format}"


def run_job(
    spec: JobSpec,
    policy: Policy,
    folder: Path,
    *,
    trust: Trust = Trust(),
    limits: Limits = Limits(),
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Result:
    """Write the trace and any video into `folder`. A video's `url` is its file's name."""
    spec.within(limits)
    environment = Environment.find(policy.manifest.environment, trust, override=spec.env)
    player = Player(policy, environment, spec.mode, spec.max_steps or limits.max_episode_steps)
    seeds = range(spec.seed, spec.seed + spec.episodes)
    results: list[EpisodeResult] = []
    videos: list[VideoResult] = []
    steps = 0

    def count_steps(count: int) -> None:
        nonlocal steps
        steps += count
        on_progress(Progress(episodes=len(results), of_episodes=len(seeds), steps=steps))

    def film(video: VideoSpec) -> Iterator[Episode]:
        with ExitStack() as stack:
            encoder = None
            for seed in seeds:
                with environment.make("rgb_array") as env:
                    camera = Camera(env, video.capture)
                    lockstep = Lockstep(player, [env], [seed])
                    shots = camera.take()
                    if encoder is None:
                        side = max(shots[0].picture.shape[:2]) * video.scale
                        limits.enforce(
                            "max_video_side", side, "The video's side", field="video.scale"
                        )
                        path = folder / video_file(0, video)
                        encoder = stack.enter_context(Encoder(path, camera.fps, scale=video.scale))
                    while shots:
                        for shot in shots:
                            encoder.add(*shot)
                        if not lockstep.has_ended(0):
                            lockstep.step()
                            count_steps(1)
                        shots = camera.take()
                yield lockstep.episode(0)
            assert encoder is not None
            videos.append(VideoResult(url=path.name, **encoder.finish()._asdict()))

    header = TraceHeader(environment=environment.recipe, policies={spec.policy: policy.manifest})
    with writing_trace(folder / TRACE_FILE, header) as append:
        for episode in film(spec.video) if spec.video else player.play(seeds, count_steps):
            append(spec.policy, episode)
            results.append(EpisodeResult.of(spec.policy, episode))
    return Result(episodes=results, summary=Summary.of(results), videos=videos)
