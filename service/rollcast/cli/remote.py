"""Which server a command talks to."""

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from rollcast.utils.model import FrozenModel

if TYPE_CHECKING:
    from rollcast_client.http_client import HttpClient


class Remote(FrozenModel):
    url: str = Field("http://127.0.0.1:8000", description="The server's HTTP address.")
    token: str | None = Field(None, description="The server's token.", repr=False)
    tls_ca: Path | None = Field(None, description="Trust certificates from this authority.")

    def connect(self) -> "HttpClient":
        from rollcast_client.http_client import HttpClient

        return HttpClient(self.url, token=self.token, tls_ca=self.tls_ca)
