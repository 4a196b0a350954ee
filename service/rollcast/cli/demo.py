import json
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.cli.options import JsonFlag
from rollcast.cli.serve import run_server
from rollcast.errors import RollcastError
from rollcast.settings import Settings

if TYPE_CHECKING:
    from rollcast.server.server import Server

BUNDLED = Path(__file__).parent.parent / "bundled"

_OVERLAYS = ["score", "actions", "value"]
# The first is short, so that there is soon something to watch.
_FIRST_JOBS = (
    {"policy": "pong", "max_steps": 1500, "video": {"scale": 2, "overlays": _OVERLAYS}},
    {"policy": "cartpole", "compare": ["random"], "episodes": 20, "keep": "best"},
)


def demo(settings: Settings, as_json: JsonFlag = False) -> None:
    """Serve the bundled Pong and CartPole policies, and print the address of a first video.

    Example: rollcast demo --http-port 8080
    """
    import asyncio

    from rollcast.rendering.spec import JobSpec

    async def render_first_videos(server: "Server") -> None:
        if (board := server.job_manager) is None:
            return
        specs = map(JobSpec.model_validate, _FIRST_JOBS)
        job, *_ = [await asyncio.to_thread(board.submit, spec) for spec in specs]
        while job.status in ("queued", "running"):
            await asyncio.sleep(0.2)
            job = await asyncio.to_thread(board.get, job.id)
        if job.status == "failed":
            raise RollcastError(f"The first job failed: {job.error}")
        video, page = f"{server.http}/render-jobs/{job.id}/video", f"{server.http}/#/jobs/{job.id}"
        lines = f"Video  {video}\nWatch  {page}"
        print(json.dumps({"video": video}) if as_json else lines, flush=True)

    run_server(settings, sorted(BUNDLED.glob("*.onnx")), as_json, render_first_videos)
