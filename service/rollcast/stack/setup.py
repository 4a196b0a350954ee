"""Everything that an operator has decided about one server."""

from rollcast.logs import start_logging
from rollcast.settings import Backing, Limits, Logging, Model, Security, Serving, Trust


class Setup(Model):
    serving: Serving
    security: Security
    backing: Backing
    trust: Trust
    limits: Limits
    logging: Logging

    def start_logging(self) -> None:
        security = self.security
        tokens = (
            security.token,
            *security.act_token,
            *security.render_token,
            *security.manage_token,
        )
        secrets = [*(token.strip() for token in tokens if token), *self.backing.secrets]
        start_logging(self.logging.log_format, self.logging.log_level, secrets)
