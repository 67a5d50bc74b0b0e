"""Redaction of URLs, whose user information, path and query may each hold a password."""

import re

URL_START = re.compile(r"(?P<scheme>[a-z][a-z0-9+.-]+):[/\\]{2}", re.IGNORECASE)
HOST_AND_PORT = re.compile(r"(?P<host>\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(:\d{1,5})?", re.IGNORECASE)
LITERAL_HOST = re.compile(r"\[.*\]|\d+\.\d+\.\d+\.\d+|localhost")
HIDDEN_HOST = "..."


def find_host(url: str) -> str | None:
    """Return the host and port of `url`, or None if that text could be part of a user name or password."""
    authority, *remainder = re.split(r"[/?#]", url.partition("://")[2], maxsplit=1)
    match = HOST_AND_PORT.fullmatch(authority.rpartition("@")[2])
    if match is None:
        return None

    # In rtsp://admin:12/34@camera, an unescaped "/" in the password makes "admin:12" parse as a host and a port.
    if "@" in "".join(remainder) and not LITERAL_HOST.fullmatch(match["host"]):
        return None
    return match[0]


def redact_url(argument: str) -> str:
    """Return `argument` with all but the scheme and host of its URL removed. The URL extends to the end of it."""
    match = URL_START.search(argument)
    if match is None or match["scheme"] == "hf":  # A repository on the hub, which has no credentials.
        return argument

    prefix = argument[: match.start()]
    host = find_host(argument[match.start() :]) or HIDDEN_HOST
    return f"{prefix}{match['scheme']}://{host}"
