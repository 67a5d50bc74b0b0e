"""Opening of files, URLs and local cameras as FFmpeg containers."""

import errno
import ssl
import sys
from typing import Any

import av
import certifi

from modelpack_reid.errors import UserError
from modelpack_reid.video.playlists import is_https_playlist, open_https_playlist

type Container = Any
"""An open `av.container.InputContainer`. PyAV's type stubs omit several attributes that this package reads."""

TIMEOUT_SECONDS = 10.0

CAMERA_DRIVERS = {"darwin": "avfoundation", "win32": "dshow"}
"""FFmpeg's input format for local cameras, by `sys.platform`."""

DEFAULT_CAMERA_DRIVER = "v4l2"

LIVE_STREAM_OPTIONS = {"analyzeduration": "1000000", "fpsprobesize": "0"}
"""By default FFmpeg buffers up to 5 s of a new connection, which would delay the stream's timestamps."""

OPEN_ERRORS = (av.FFmpegError, IndexError)
"""The errors of opening a container and decoding a frame. PyAV raises `IndexError` if there is no video stream."""


def is_camera(address: str) -> bool:
    """Return whether `address` is a local camera's index or device path. File addresses are always absolute."""
    return address.startswith("/dev/video") or address.isdecimal()


def open_container(address: str, *, is_live: bool = False) -> Container:
    """Open an absolute path, a URL or a local camera. With `is_live`, a URL is opened with minimal buffering.

    Raises:
        av.FFmpegError: If it cannot be opened. The message may contain a password; use `describe_error`.
    """
    if is_camera(address):
        return _open_camera(address)
    if "://" not in address:
        # A local file may be a playlist, which must not cause requests to other hosts.
        return av.open(f"file:{address}", options={"protocol_whitelist": "file"})

    # PyAV's GnuTLS does not find the system's certificates. The default verify path honours SSL_CERT_FILE.
    ca_file = ssl.get_default_verify_paths().cafile or certifi.where()
    if is_https_playlist(address):
        return open_https_playlist(address, ca_file, TIMEOUT_SECONDS)

    options = {"ca_file": ca_file, "rtsp_flags": "prefer_tcp"}
    if is_live:
        options |= LIVE_STREAM_OPTIONS
    return av.open(address, options=options, timeout=TIMEOUT_SECONDS)


def describe_error(error: Exception) -> str:
    """Return the reason for one of `OPEN_ERRORS` without the address, which may contain a password."""
    return getattr(error, "strerror", None) or "it has no video frames"


def _open_camera(address: str) -> Container:
    driver = CAMERA_DRIVERS.get(sys.platform, DEFAULT_CAMERA_DRIVER)
    if driver not in av.formats_available:
        raise UserError(f"This build of PyAV has no {driver} camera driver. Give the URL of the camera's stream.")

    if driver == "avfoundation":
        # Built-in cameras reject the driver's default of 29.97 frames per second.
        return av.open(address, format=driver, options={"framerate": "30"})
    if driver == "v4l2":
        device_path = f"/dev/video{address}" if address.isdecimal() else address
        return av.open(device_path, format=driver)

    # DirectShow opens a device by name.
    device_names = [device.name for device in av.enumerate_input_devices(driver) if "video" in device.media_types]
    camera_index = int(address)
    if camera_index >= len(device_names):
        raise av.FileNotFoundError(errno.ENOENT, f"there is no camera with index {address}")
    return av.open(f"video={device_names[camera_index]}", format=driver)
