"""HLS over HTTPS. FFmpeg does not apply `ca_file` to a playlist's segments, so they are fetched with urllib."""

import base64
import errno
import io
import ssl
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPCookieProcessor, HTTPSHandler, Request, build_opener

import av


def is_https_playlist(url: str) -> bool:
    """Return whether `url` is an HLS playlist that is served over HTTPS."""
    url_without_query, _, _ = url.partition("?")
    return url.startswith("https://") and url_without_query.lower().endswith(".m3u8")


def open_https_playlist(url: str, ca_file: str, timeout_seconds: float) -> av.container.InputContainer:
    """Open an HLS playlist, verifying every HTTPS request against the certificates in `ca_file`.

    Raises:
        av.FFmpegError: If the playlist cannot be opened.
    """
    tls_context = ssl.create_default_context(cafile=ca_file)
    opener = build_opener(HTTPSHandler(context=tls_context), HTTPCookieProcessor())
    last_request_error: av.FFmpegError | None = None

    def fetch_resource(resource_url: str, _flags: int, options: Mapping[str, str]) -> io.BytesIO:
        # PyAV prints the traceback of any exception from this callback, so a failed request returns no content.
        nonlocal last_request_error
        try:
            with opener.open(_build_request(resource_url, options), timeout=timeout_seconds) as response:
                return io.BytesIO(response.read())
        except HTTPError as error:
            error_type = av.HTTPUnauthorizedError if error.code == HTTPStatus.UNAUTHORIZED else av.HTTPOtherClientError
            last_request_error = error_type(error.code, f"Server returned {error.code}")
        except (OSError, HTTPException, ValueError):
            last_request_error = av.OSError(errno.EIO, "Input/output error")
        return io.BytesIO()

    try:
        return av.open(url, io_open=fetch_resource, options={"http_persistent": "0"})
    except av.FFmpegError as error:
        raise (last_request_error or error) from None


def _build_request(url: str, options: Mapping[str, str]) -> Request:
    """Build a request with the URL's credentials as basic authentication, and the byte range in FFmpeg's `options`."""
    url_parts = urlsplit(url)
    if url_parts.scheme not in ("http", "https"):  # A remote playlist must not read local files.
        raise ValueError(f"expected an http or https URL in the playlist, got the scheme {url_parts.scheme!r}")

    _, _, host_and_port = url_parts.netloc.rpartition("@")
    request = Request(url_parts._replace(netloc=host_and_port).geturl())

    if url_parts.username:
        credentials = unquote(f"{url_parts.username}:{url_parts.password or ''}").encode()
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(credentials).decode()}")
    if "end_offset" in options:
        last_byte = int(options["end_offset"]) - 1
        request.add_header("Range", f"bytes={options['offset']}-{last_byte}")
    return request
