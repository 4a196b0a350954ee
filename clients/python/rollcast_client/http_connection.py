"""A server's HTTP port, through the standard library alone."""

import json
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import BadStatusLine, HTTPException, HTTPResponse
from os import PathLike
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from rollcast_client.errors import InvalidInputError, UnavailableError, from_http
from rollcast_client.files import read_file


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
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] = {},
        *,
        timeout: float,
    ) -> Iterator[HTTPResponse]:
        """Send a request. A failure, also while the response is read, is one of Rollcast's."""
        request = Request(self.url + path, body, dict(headers), method=method)
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urlopen(request, timeout=timeout, context=self.tls) as response:
                yield response
        except HTTPError as error:
            if error.headers.get_content_type() != "application/problem+json":
                raise from_http(error.code, f"{self.url}: {error}", None) from None
            problem = json.load(error)
            detail = problem["detail"]
            if detail.endswith(": Not Found."):
                detail += " The server lacks this route. Check its --role and its version."
            raise from_http(error.code, detail, problem.get("field")) from None
        except (URLError, ConnectionError, TimeoutError, HTTPException) as error:
            is_garbled = isinstance(error, BadStatusLine) and not isinstance(error, ConnectionError)
            reason = "it does not speak HTTP" if is_garbled else getattr(error, "reason", error)
            advice = self._advice
            if method == "PUT" and isinstance(reason, BrokenPipeError | ConnectionResetError):
                advice += ", and that the file is within --max-policy-bytes"
            raise UnavailableError(
                f"No answer from Rollcast at {self.url}: {reason}. Check {advice}."
            ) from None
