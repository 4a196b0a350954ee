"""Authentication and authorisation, for both transports."""

import hmac
import ssl
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from rollcast.errors import ForbiddenError, InvalidInputError, UnauthenticatedError
from rollcast.settings import SecuritySettings
from rollcast_client.files import read_file

Permission = Literal["act", "render", "manage"]


class Tls(NamedTuple):
    """The files of a certificate chain and its key."""

    certificate: Path
    key: Path


class Access:
    """The tokens, origins and TLS files that the operator has set."""

    def __init__(self, security: SecuritySettings) -> None:
        self._permissions: dict[str, set[Permission]] = {}
        for permission in get_args(Permission):
            for token in (security.token or "", *getattr(security, f"{permission}_token")):
                if token.strip():  # A secret made with `echo` ends in a newline.
                    self._permissions.setdefault(token.strip(), set()).add(permission)
        self.tokens = list(self._permissions)
        self._admin_token = (security.token or "").strip()
        self.origins = [origin.rstrip("/").lower() for origin in security.allow_origin]
        self.tls = _checked_tls(security.tls_cert, security.tls_key)

    def check(self, authorization: str | None, permission: Permission | None) -> None:
        """Refuse a caller whose token lacks `permission`. With None, any token will do."""
        if not self.tokens:
            return
        scheme, _, given = (authorization or "").partition(" ")
        presented = given.strip().encode()
        matches = [each for each in self.tokens if hmac.compare_digest(presented, each.encode())]
        if scheme.lower() != "bearer" or not matches:
            how = (
                "and the one given is not it"
                if presented and not matches
                else "as `Authorization: Bearer …`. Rollcast's clients read it from ROLLCAST_TOKEN"
            )
            raise UnauthenticatedError(f"This server needs its token, {how}.")
        if permission and permission not in self._permissions[matches[0]]:
            raise ForbiddenError(f"This token has no right to {permission} (--{permission}-token).")

    def right_to_manage(self, authorization: str | None) -> Literal["admin", "manage", "open"]:
        """By which right a caller who has passed `check` changes policies."""
        if not self.tokens:
            return "open"
        token = (authorization or "").partition(" ")[2].strip()
        return "admin" if token == self._admin_token else "manage"


def _checked_tls(certificate: Path | None, key: Path | None) -> Tls | None:
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise InvalidInputError("TLS needs both --tls-cert and --tls-key.")
    for path in (certificate, key):
        read_file(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        raise InvalidInputError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key: "
            f"{error.reason or error.strerror}."
        ) from None
    return Tls(certificate, key)
