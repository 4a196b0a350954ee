"""Addresses to listen on."""

import socket
from ipaddress import ip_address

from rollcast.errors import UnavailableError


def host_and_port(host: str, port: int) -> str:
    """Join a host and a port, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Whether a name or an address means this machine alone."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def listen(host: str, port: int, flag: str) -> socket.socket:
    """Open a listening socket. A failure names the `flag` that chooses the port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise UnavailableError(
            f"Cannot listen on {host_and_port(host, port)}: {error.strerror}. "
            f"Choose another port with {flag}."
        ) from None
