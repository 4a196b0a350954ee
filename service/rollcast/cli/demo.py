import json
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.cli.options import JsonFlag
from rollcast.cli.serve import run_server
from rollcast.errors import RollcastError
from rollcast.jobs.spec import JobSpec
from rollcast.stack.setup import Setup

if TYPE_CHECKING:
    from rollcast.stack.server import Server

BUNDLED = Path(__file__).parent.parent / "bundled"


def demo(setup: Setup, as_json: JsonFlag = False) -> None:
    """Serve the bundled policy, render an episode of it, and print the video's address.

    Example: rollcast demo --http-port 8080
    """
    import asyncio

    async def render_first_video(running: "Server") -> None:
        if running.board is None:
            return
        job = await asyncio.to_thread(running.board.submit, JobSpec(policy="cartpole"))
        while job.status in ("queued", "running"):
            await asyncio.sleep(0.2)
            job = await asyncio.to_thread(running.board.get, job.id)
        if job.result is None:
            raise RollcastError(f"The first job did not succeed: {job.error or job.status}")
        url = f"{running.http}/render-jobs/{job.id}/video"
        message = f"Video  {url}  (cartpole scored {job.result.summary.mean:g})"
        print(json.dumps({"video": url}) if as_json else message, flush=True)

    run_server(setup, sorted(BUNDLED.glob("*.onnx")), as_json, render_first_video)
