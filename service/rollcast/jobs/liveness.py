"""A worker's sign of life, for a liveness probe."""

import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rollcast.errors import UnavailableError

# Longer than a worker waits for Redis, so that an outage does not cost it the job in hand.
_MAX_SILENT_SECONDS = 180


class LivenessProbe:
    def __init__(self) -> None:
        self.beat()

    def beat(self) -> None:
        self._last = time.monotonic()

    def serve(self, host: str, port: int) -> None:
        """Answer any GET with 200, until the worker's loop is stuck."""

        def status() -> HTTPStatus:
            is_stuck = time.monotonic() - self._last > _MAX_SILENT_SECONDS
            return HTTPStatus.SERVICE_UNAVAILABLE if is_stuck else HTTPStatus.OK

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.send_response_only(status())
                self.end_headers()

        try:
            server = ThreadingHTTPServer((host, port), Handler)
        except OSError as error:
            raise UnavailableError(f"Cannot listen on --probe-port: {error.strerror}.") from None
        threading.Thread(target=server.serve_forever, daemon=True).start()
