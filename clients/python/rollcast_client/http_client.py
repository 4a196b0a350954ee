"""The HTTP client, which needs only the standard library."""

import json
import os
import shutil
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http.client import BadStatusLine, HTTPException, HTTPResponse
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import Request, urlopen

from rollcast_client.errors import InvalidInputError, RollcastError, UnavailableError, from_http
from rollcast_client.files import atomic_write, read_file

Document = dict[str, Any]

_POLL_INTERVAL = 0.25
_RETRY_TIMEOUT = 60


class HttpConnection:
    """A server's HTTP port. `advice` is what a user should check if it does not answer."""

    def __init__(
        self, url: str, token: str, tls_ca: str | PathLike[str] | None, advice: str
    ) -> None:
        self.url, self._token, self._advice = url, token, advice
        ca_certificate = read_file(Path(tls_ca)).decode(errors="replace") if tls_ca else None
        try:
            self.tls = ssl.create_default_context(cadata=ca_certificate)
        except (ssl.SSLError, TypeError):
            raise InvalidInputError(f"{tls_ca} is not a PEM certificate.") from None

    @contextmanager
    def open(
        self, method: str, path: str, body: bytes | None = None, *, timeout: float
    ) -> Iterator[HTTPResponse]:
        """Send a request. A failure, also while the response is read, is one of Rollcast's."""
        request = Request(self.url + path, body, method=method)
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urlopen(request, timeout=timeout, context=self.tls) as response:
                yield response
        except HTTPError as error:
            if error.headers.get_content_type() != "application/problem+json":
                raise from_http(error.code, f"{self.url}: {error}", None) from None
            problem = json.load(error)
            raise from_http(error.code, problem["detail"], problem.get("field")) from None
        except (URLError, ConnectionError, TimeoutError, HTTPException) as error:
            is_garbled = isinstance(error, BadStatusLine) and not isinstance(error, ConnectionError)
            reason = "it does not speak HTTP" if is_garbled else getattr(error, "reason", error)
            advice = self._advice
            if method == "PUT" and isinstance(reason, BrokenPipeError | ConnectionResetError):
                advice += ", and that the file is within --max-policy-bytes"
            raise UnavailableError(
                f"No answer from Rollcast at {self.url}: {reason}. Check {advice}."
            ) from None


class HttpClient:
    """A client that uploads policies to a server and runs jobs on it.

    Methods return the routes' JSON documents. `token` defaults to ROLLCAST_TOKEN, and `tls_ca` is
    the path of a CA certificate.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        token: str | None = None,
        tls_ca: str | PathLike[str] | None = None,
        timeout: float = 300,
    ) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        if urlsplit(self._url).scheme not in ("http", "https"):
            raise InvalidInputError(f"{url} is not an http:// or https:// address.")
        token = (token or os.environ.get("ROLLCAST_TOKEN", "")).strip()
        connection = HttpConnection(self._url, token, tls_ca, "--url and --token")
        self._open = partial(connection.open, timeout=timeout)

    def push(self, file: str | PathLike[str], name: str | None = None) -> Document:
        """Upload a policy file, by default under its stem."""
        path = Path(file)
        return self._json("PUT", f"/policies/{quote(name or path.stem, '')}", read_file(path))

    def submit(self, policy: str, **spec: Any) -> Document:
        """Submit a job without waiting for it. `spec` holds the job's other fields."""
        body = json.dumps({"policy": policy} | spec, default=_numpy_to_json).encode()
        return self._json("POST", "/render-jobs", body)

    def job(self, job_id: str) -> Document:
        """Fetch a job's status, progress and result."""
        return self._json("GET", _job_path(job_id))

    def jobs(
        self, *, view: str = "full", policy: str | None = None, status: str | None = None
    ) -> Iterator[Document]:
        """Iterate over the jobs, newest first. The view "summary" leaves out their episodes."""
        query = {"view": view, "policy": policy, "status": status}
        page: Document = {
            "next": f"/render-jobs?{urlencode({k: v for k, v in query.items() if v})}"
        }
        while page["next"]:
            page = self._json("GET", page["next"])
            yield from page["jobs"]

    def wait(self, job_id: str, on_progress: Callable[[Document], None] | None = None) -> Document:
        """Return the job once it has ended with any status. Waiting survives a server restart."""
        job, last_success = self.job(job_id), time.monotonic()
        while job["status"] in ("queued", "running"):
            if on_progress:
                on_progress(job)
            time.sleep(_POLL_INTERVAL)
            try:
                job, last_success = self.job(job_id), time.monotonic()
            except UnavailableError:
                if time.monotonic() - last_success > _RETRY_TIMEOUT:
                    raise
        return job

    def cancel(self, job_id: str) -> Document:
        """Cancel a job that is queued or running."""
        return self._json("POST", f"{_job_path(job_id)}/cancel")

    def remove_job(self, job_id: str) -> None:
        """Delete a job and its files."""
        self._delete(_job_path(job_id))

    def remove_policy(self, name: str) -> None:
        """Delete a policy with all its versions."""
        self._delete(f"/policies/{quote(name, '')}")

    def download(self, job_id: str, file: str | PathLike[str], part: str = "video") -> None:
        """Save one of a job's files. `part` is its route, such as "videos/1" or "trace"."""
        with (
            atomic_write(Path(file)) as temp_file,
            temp_file.open("wb") as target,
            self._open("GET", f"{_job_path(job_id)}/{quote(part)}") as response,
        ):
            shutil.copyfileobj(response, target)
            if response.length:
                raise UnavailableError(f"{self._url} broke off the download. Try again.")

    def _delete(self, path: str) -> None:
        with self._open("DELETE", path) as response:
            response.read()

    def _json(self, method: str, path: str, body: bytes | None = None) -> Document:
        with self._open(method, path, body) as response:
            if response.headers.get_content_type() != "application/json":
                raise RollcastError(f"{self._url} does not answer as Rollcast does. Check --url.")
            return dict(json.load(response))


def _numpy_to_json(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InvalidInputError(f"A job's fields are JSON, so {value!r} cannot be one.")
    return value.tolist()


def _job_path(job_id: str) -> str:
    return f"/render-jobs/{quote(job_id, '')}"
