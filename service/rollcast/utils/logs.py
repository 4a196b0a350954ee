"""Logs that say which request or job a line is about, and hold no secret."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from rollcast.errors import RollcastError

log = logging.getLogger(__name__)

_context: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("log_context", default=())


@contextmanager
def log_context(**ids: str) -> Iterator[None]:
    """Add these ids to every line that is logged in the block."""
    token = _context.set((*_context.get(), *ids.items()))
    try:
        yield
    finally:
        _context.reset(token)


def start_logging(log_format: str, level: str, secrets: Iterable[str]) -> None:
    """Log to standard error, as text or JSON, with the secrets masked."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json", secrets))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("rollcast").setLevel(level.upper())


def public_error(error: Exception) -> RollcastError:
    """The error to show a caller. The details of an unexpected one go to the log alone."""
    if isinstance(error, RollcastError):
        return error
    log.error("A call failed", exc_info=error)
    return RollcastError("The server failed on this request. Its log has the details.")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, secrets: Iterable[str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        time, ids = datetime.fromtimestamp(record.created, UTC), dict(_context.get())
        message = super().format(record)
        for secret in self._secrets:
            message = message.replace(secret, "***")
        if self._as_json:
            line = {
                "time": time.isoformat(timespec="milliseconds"),
                "level": record.levelname.lower(),
            }
            return json.dumps(line | {"logger": record.name, "message": message} | ids)
        suffix = "".join(f" {name}={value}" for name, value in ids.items())
        return f"{time.astimezone():%H:%M:%S} {record.levelname} {message}{suffix}"
