"""Child processes that cannot outlive their parent, however it ends.

Run as a script, it ties itself to the given parent and then becomes the given command.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence

_PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class ChildProcess:
    """Start it from the main thread: Linux ties it to the thread that did."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self._command = [sys.executable, "-P", __file__, str(os.getpid()), *command]
        self._environment = os.environ | dict(environment or {})
        self.restart()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def restart(self) -> None:
        # In its own session, so that Ctrl-C reaches the parent alone, which stops things in order.
        self._process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            start_new_session=True,
        )

    @staticmethod
    def stop(children: Sequence["ChildProcess"], grace_seconds: float) -> None:
        for child in children:
            child._process.terminate()
        deadline = time.monotonic() + grace_seconds
        for child in children:
            try:
                child._process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                child._process.kill()
                child._process.wait()


if __name__ == "__main__":
    die_with_parent()
    if os.getppid() == int(sys.argv[1]):  # Otherwise the parent died before the tie was made.
        os.execvp(sys.argv[2], sys.argv[2:])
