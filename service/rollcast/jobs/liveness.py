"""A worker's answer to liveness probes."""

import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rollcast.utils.net import listen

# Longer than a worker waits for Redis, so that an outage does not cost it its running job.
_LIVENESS_TIMEOUT = 180


class LivenessProbe:
    """Tells an orchestrator over HTTP whether the worker's loop is still running."""

    def __init__(self) -> None:
        self.beat()

    def beat(self) -> None:
        """Note a heartbeat of the worker's loop."""
        self._last_beat = time.monotonic()

    def serve(self, host: str, port: int) -> None:
        """Answer any GET from a thread: with 200, or with 503 once the heartbeats have stopped."""

        def status() -> HTTPStatus:
            is_stuck = time.monotonic() - self._last_beat > _LIVENESS_TIMEOUT
            return HTTPStatus.SERVICE_UNAVAILABLE if is_stuck else HTTPStatus.OK

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response_only(status())
                self.end_headers()

        server = ThreadingHTTPServer((host, port), Handler, bind_and_activate=False)
        server.socket.close()  # Its own is IPv4 only.
        server.socket = listen(host, port, "--probe-port")
        threading.Thread(target=server.serve_forever, daemon=True).start()
