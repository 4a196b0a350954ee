"""Rendering beside Stable-Baselines3's VecVideoRecorder: Pong, its CNN, one frame a decision."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.common import ONE_THREAD, make_policy, print_machine, print_table

STEPS = 2000


def record(recorder: str, folder: Path) -> tuple[float, float]:
    """CPU milliseconds a decision, and peak PSS in megabytes."""
    command = [sys.executable, "-m", "benchmarks.recorders", recorder, folder, str(STEPS)]
    peak = 0
    with psutil.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=ONE_THREAD
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.1)
        return float(process.stdout.read().split()[-1]) / STEPS * 1e3, peak / 1e6


def main() -> None:
    print_machine()
    with TemporaryDirectory() as temporary:
        make_policy("cnn", Path(temporary))
        ours, peer = (record(recorder, Path(temporary)) for recorder in ("rollcast", "peer"))
    rows = [
        [what, f"{mine:.3g}", f"{theirs:.3g}", f"{mine / theirs:.2f}"]
        for what, mine, theirs in zip(("CPU ms a decision", "peak MB"), ours, peer, strict=True)
    ]
    print_table([f"{STEPS:,} decisions", "Rollcast", "VecVideoRecorder", "ratio"], rows)


if __name__ == "__main__":
    main()
