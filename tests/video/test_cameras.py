"""Local cameras, with mocked drivers."""

import errno
from types import SimpleNamespace

import av
import pytest

from modelpack_reid import UserError
from modelpack_reid.video import containers
from modelpack_reid.video.decoding import read_packets
from modelpack_reid.video.headers import StreamHeader

INPUT_DEVICES = [
    SimpleNamespace(name="Microphone", media_types=["audio"]),
    SimpleNamespace(name="Webcam", media_types=["video"]),
    SimpleNamespace(name="USB Camera", media_types=["video"]),
]


@pytest.mark.parametrize(
    ("platform", "expected_device", "expected_arguments"),
    [
        ("darwin", "1", {"format": "avfoundation", "options": {"framerate": "30"}}),
        ("win32", "video=USB Camera", {"format": "dshow"}),
        ("linux", "/dev/video1", {"format": "v4l2"}),
    ],
)
def test_open_container_uses_platform_camera_driver(monkeypatch, platform, expected_device, expected_arguments):
    driver = expected_arguments["format"]
    monkeypatch.setattr(containers, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(av, "enumerate_input_devices", lambda driver: INPUT_DEVICES)
    monkeypatch.setattr(av, "open", lambda device, **arguments: (device, arguments))

    monkeypatch.setattr(av, "formats_available", {driver})
    assert containers.open_container("1") == (expected_device, expected_arguments)

    monkeypatch.setattr(av, "formats_available", set())
    with pytest.raises(UserError, match=f"no {driver} camera driver"):
        containers.open_container("1")


def test_read_packets_retries_while_camera_has_no_frame():
    packets = [av.Packet(b"first"), av.Packet(b"second")]
    pending_packets = list(packets)

    def demux_one_packet(video):
        if pending_packets:
            yield pending_packets.pop(0)
            raise av.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    container = SimpleNamespace(
        demux=demux_one_packet,
        streams=SimpleNamespace(video=[SimpleNamespace(cctx=None)]),
        format=SimpleNamespace(name="avfoundation"),
    )
    header = StreamHeader(frame_rate=30, has_timestamps=True, is_broadcast_format=False, duration=None)

    assert list(read_packets(container, header)) == packets
