"""Who may call."""

import hmac

from rollcast.errors import UnauthenticatedError


class Access:
    def __init__(self, token: str | None) -> None:
        self.token = token

    def check(self, authorization: str | None) -> None:
        if not self.token:
            return
        scheme, _, given = (authorization or "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(), self.token.encode())
        if scheme.lower() != "bearer" or not matches:
            raise UnauthenticatedError("This server needs its token, as `Authorization: Bearer …`.")
