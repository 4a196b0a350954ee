"""The HTTP client, which needs only the standard library."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from rollcast_client.errors import (
    InvalidInputError,
    PreconditionFailedError,
    RollcastError,
    UnavailableError,
)
from rollcast_client.files import atomic_write, read_file
from rollcast_client.http_connection import HttpConnection
from rollcast_client.promotion import Promotion

Document = dict[str, Any]

_POLL_INTERVAL = 0.25
_RETRY_TIMEOUT = 60


class HttpClient:
    """A client that uploads and rolls out policies, runs jobs, and fetches recordings.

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

    def push(
        self, file: str | PathLike[str], name: str | None = None, *, alias: str = "latest"
    ) -> Document:
        """Upload a policy file, by default under its stem, and point `alias` at it."""
        route, data = _policy_path(name or Path(file).stem), read_file(Path(file))
        if alias != "latest":
            self._require_alias_uploads()
            route += f"?{urlencode({'alias': alias})}"
        return self._json("PUT", route, data)

    def policies(self) -> list[Document]:
        """Fetch the name and latest version of every policy."""
        return list(self._json("GET", "/policies")["policies"])

    def policy(self, policy: str) -> Document:
        """Describe the version that "name", "name@alias" or "name@version" means."""
        return self._json("GET", _policy_path(policy))

    def versions(self, name: str) -> Document:
        """Fetch a name's versions, aliases and splits."""
        return self._json("GET", f"{_policy_path(name)}/versions")

    def history(self, name: str, *, limit: int = 50) -> Document:
        """Fetch how a name's aliases have moved, newest first."""
        return self._json("GET", f"{_policy_path(name)}/history?limit={limit}")

    def stats(self, name: str, *, minutes: int = 10) -> Document:
        """Fetch each version's live traffic."""
        return self._json("GET", f"{_policy_path(name)}/stats?minutes={minutes}")

    def split(
        self,
        name: str,
        weights: Mapping[str, float],
        *,
        alias: str = "latest",
        force: bool = False,
        if_match: str | None = None,
    ) -> Document:
        """Share an alias's agents between versions or aliases. `force` accepts other spaces."""
        if len(weights) == 1 and 100 not in weights.values():
            raise InvalidInputError(
                f"weights: Weights are relative, so {min(weights)} alone would get every agent. "
                f"Give the others theirs too, as in {alias}=95 canary=5.",
                field="weights",
            )
        body = {"weights": dict(weights), "check_spaces": not force}
        return self._json("PUT", _alias_path(name, alias), body, if_match)

    def promote(
        self,
        policy: str,
        *,
        alias: str = "latest",
        gate: Mapping[str, float | None] | None = None,
        recordings: int | None = None,
        force: bool = False,
        if_match: str | None = None,
        on_progress: Callable[[Document], None] | None = None,
        **fields: Any,
    ) -> Document:
        """Point an alias at "name@version" or "name@alias", unless it fails `gate`.

        `gate` and `fields` are a job's. For `min_agreement`, that many `recordings` are replayed.
        Returns `promoted`, the `reasons` why not, the gate's `jobs`, and the alias's `policy`.
        `force` accepts other spaces.
        """
        promotion = Promotion(self, policy, alias)
        reasons = promotion.judge(gate or {}, fields, recordings, on_progress)
        jobs, moved = promotion.jobs, None
        if not reasons:
            note = f"Passed the gate of job {jobs[-1]['id']}." if jobs else ""
            body = {"version": promotion.version, "check_spaces": not force, "note": note}
            # Or it would undo what another operator did while the gate ran.
            etag = promotion.etag if if_match is None else if_match
            try:
                moved = self._json("PUT", _alias_path(promotion.name, alias), body, etag)
            except PreconditionFailedError as error:
                if if_match is not None:
                    raise
                problem = (
                    f"Somebody moved {promotion.name}@{alias} meanwhile, so nothing was promoted."
                )
                raise PreconditionFailedError(
                    f"{problem} {note}".strip(), field=error.field
                ) from None
        return {"promoted": not reasons, "reasons": reasons, "jobs": jobs, "policy": moved}

    def rollback(
        self,
        name: str,
        *,
        to: str | None = None,
        alias: str = "latest",
        force: bool = False,
        if_match: str | None = None,
    ) -> Document:
        """End a split, or go back one version. `force` also moves and resets living agents."""
        body = {"version": to, "force": force}
        return self._json("POST", f"{_alias_path(name, alias)}/rollback", body, if_match)

    def remove_alias(self, name: str, alias: str) -> None:
        """Delete an alias. Its version stays."""
        self._delete(_alias_path(name, alias))

    def recordings(self, policy: str | None = None) -> Iterator[Document]:
        """Iterate over the recordings, or those of a name, a version or an alias, newest first."""
        return self._pages("/recordings", "recordings", policy=policy)

    def download_recording(self, recording_id: str, file: str | PathLike[str]) -> None:
        """Save a recording as .npz."""
        self._download(f"/recordings/{quote(recording_id, '')}.npz", file)

    def remove_recording(self, recording_id: str) -> None:
        """Delete a recording."""
        self._delete(f"/recordings/{quote(recording_id, '')}")

    def submit(self, policy: str, **spec: Any) -> Document:
        """Submit a job without waiting for it. `spec` holds the job's other fields."""
        return self._json("POST", "/render-jobs", {"policy": policy} | spec)

    def job(self, job_id: str) -> Document:
        """Fetch a job's status, progress and result."""
        return self._json("GET", _job_path(job_id))

    def jobs(
        self, *, view: str = "full", policy: str | None = None, status: str | None = None
    ) -> Iterator[Document]:
        """Iterate over the jobs, newest first. The view "summary" leaves out their episodes."""
        return self._pages("/render-jobs", "jobs", view=view, policy=policy, status=status)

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
        self._delete(_policy_path(name))

    def download(self, job_id: str, file: str | PathLike[str], part: str = "video") -> None:
        """Save one of a job's files. `part` is its route, such as "videos/1" or "trace"."""
        self._download(f"{_job_path(job_id)}/{quote(part)}", file)

    def _require_alias_uploads(self) -> None:
        """Refuse an older server, which would ignore the alias and put the upload live."""
        if "/policies/{name}/history" not in self._json("GET", "/openapi.json")["paths"]:
            raise RollcastError(f"{self._url} is too old to upload to an alias. Upgrade it.")

    def _pages(self, path: str, key: str, **query: str | None) -> Iterator[Document]:
        page: Document = {"next": f"{path}?{urlencode({k: v for k, v in query.items() if v})}"}
        while page["next"]:
            page = self._json("GET", page["next"])
            yield from page[key]

    def _download(self, path: str, file: str | PathLike[str]) -> None:
        with (
            atomic_write(Path(file)) as temp_file,
            temp_file.open("wb") as target,
            self._open("GET", path) as response,
        ):
            shutil.copyfileobj(response, target)
            if response.length:
                raise UnavailableError(f"{self._url} broke off the download. Try again.")

    def _delete(self, path: str) -> None:
        with self._open("DELETE", path) as response:
            response.read()

    def _json(
        self, method: str, path: str, body: bytes | Document | None = None, etag: str | None = None
    ) -> Document:
        if isinstance(body, dict):
            body = json.dumps(body, default=_numpy_to_json).encode()
        headers = {} if etag is None else {"If-Match": '"' + quote(etag.strip('"'), "") + '"'}
        with self._open(method, path, body, headers) as response:
            if response.headers.get_content_type() != "application/json":
                raise RollcastError(f"{self._url} does not answer as Rollcast does. Check --url.")
            return dict(json.load(response))


def _numpy_to_json(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InvalidInputError(f"A job's fields are JSON, so {value!r} cannot be one.")
    return value.tolist()


def _policy_path(policy: str) -> str:
    return f"/policies/{quote(policy, '')}"


def _alias_path(name: str, alias: str) -> str:
    return f"{_policy_path(name)}/aliases/{quote(alias, '')}"


def _job_path(job_id: str) -> str:
    return f"/render-jobs/{quote(job_id, '')}"
