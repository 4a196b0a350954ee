import json
from pathlib import Path
from typing import TYPE_CHECKING

from rollcast.cli.options import JsonFlag
from rollcast.cli.serve import announce
from rollcast.cli.terminal import start_logging
from rollcast.errors import RollcastError
from rollcast.jobs.spec import JobSpec
from rollcast.settings import Backing, Limits, Serving, Trust

if TYPE_CHECKING:
    from rollcast.cli.stack import Running

BUNDLED = Path(__file__).parent.parent / "bundled"


def demo(
    serving: Serving, backing: Backing, trust: Trust, limits: Limits, as_json: JsonFlag = False
) -> None:
    """Serve the bundled policy, render an episode of it, and print the video's address.

    Example: rollcast demo --http-port 8080
    """
    import asyncio

    from rollcast.cli.stack import run_stack

    async def render_first_video(running: "Running") -> None:
        announce(running, as_json)
        job = await asyncio.to_thread(running.board.submit, JobSpec(policy="cartpole"))
        while job.status in ("queued", "running"):
            await asyncio.sleep(0.2)
            job = await asyncio.to_thread(running.board.get, job.id)
        if job.result is None:
            raise RollcastError(f"The first job did not succeed: {job.error or job.status}")
        url = f"{running.http}/render-jobs/{job.id}/video"
        message = f"Video  {url}  (cartpole scored {job.result.summary.mean:g})"
        print(json.dumps({"video": url}) if as_json else message, flush=True)

    start_logging()
    run_stack(sorted(BUNDLED.glob("*.onnx")), serving, backing, trust, limits, render_first_video)
