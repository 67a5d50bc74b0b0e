"""RTSP from a real server: MediaMTX on loopback."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import av
import pytest

from modelpack_reid import UserError
from modelpack_reid.commands.count.scheduler import InputScheduler

pytestmark = pytest.mark.skipif(not shutil.which("mediamtx") and not os.environ.get("CI"), reason="needs mediamtx")

PASSWORD = "hunter2"
FRAME_RATE = 25
TRANSPORTS = ("tcp", "udp")
ENCODER_OPTIONS = {"preset": "ultrafast", "tune": "zerolatency", "g": "5"}
SHUTDOWN_TIMEOUT_SECONDS = 30

SERVER_STOP_SECONDS = 4
SERVER_RESTART_SECONDS = 7


def find_free_port(socket_type):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        _, port = probe.getsockname()
    return port


class RtspCamera:
    """A server that allows only `transport`, and a thread that publishes a `SyntheticVideo` to it in real time.

    Attributes:
        playback_start_time: The `time.monotonic()` of the video's timestamp 0. While it is None, the first frame is
            repeated.
    """

    def __init__(self, directory, transport, video):
        self.playback_start_time = None
        self._transport = transport
        self._video = video
        self._server_process = None
        self._stop_event = threading.Event()
        self._publisher_thread = threading.Thread(target=self._publish_until_stopped)
        self._config_path = directory / f"{transport}.yml"
        self._log_path = directory / f"{transport}.log"

        rtsp_port = find_free_port(socket.SOCK_STREAM)
        rtp_port = find_free_port(socket.SOCK_DGRAM) // 2 * 2  # RTP requires an even port.
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{rtsp_port}/door"

        user = {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        config = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspTransports": [transport],
            "rtspAddress": f"127.0.0.1:{rtsp_port}",
            "rtpAddress": f"127.0.0.1:{rtp_port}",
            "rtcpAddress": f"127.0.0.1:{rtp_port + 1}",
            "authInternalUsers": [user],
            "paths": {"door": {}},
        }
        self._config_path.write_text(json.dumps(config))

    def __enter__(self):
        self.start_server()
        self._publisher_thread.start()
        return self

    def __exit__(self, *_):
        self._stop_event.set()
        self._publisher_thread.join(SHUTDOWN_TIMEOUT_SECONDS)
        self.stop_server()

    def start_server(self):
        with self._log_path.open("a") as log_file:
            command = ["mediamtx", self._config_path]
            self._server_process = subprocess.Popen(command, stdout=log_file, cwd=self._log_path.parent)

    def stop_server(self):
        self._server_process.terminate()
        self._server_process.wait(SHUTDOWN_TIMEOUT_SECONDS)

    def read_log(self):
        return self._log_path.read_text()

    def has_publisher(self):
        return "is publishing to" in self.read_log()

    def _publish_until_stopped(self):
        options = {"rtsp_transport": self._transport}
        while not self._stop_event.wait(0.1):
            with suppress(av.FFmpegError), av.open(self.url, "w", "rtsp", options) as container:
                self._publish_frames(container)

    def _publish_frames(self, container):
        stream = container.add_stream("libx264", FRAME_RATE, ENCODER_OPTIONS, width=320, height=120)
        connection_time = time.monotonic()
        frame_index = 0
        while not self._stop_event.wait(connection_time + frame_index / FRAME_RATE - time.monotonic()):
            timestamp = time.monotonic() - self.playback_start_time if self.playback_start_time else 0
            frame = av.VideoFrame.from_ndarray(self._video.render_frame(timestamp), "rgb24")
            frame.pts = frame_index
            container.mux(stream.encode(frame))
            frame_index += 1


@pytest.fixture
def cameras(make_synthetic_video, wait_until, tmp_path):
    """One camera per transport. Red crosses x = 160 inwards before the restart, and blue outwards after it."""
    video = make_synthetic_video(("red", (1.5, 100, 90), (3.5, 220, 90)), ("blue", (10.5, 220, 90), (12.5, 100, 90)))
    with ExitStack() as stack:
        cameras = {}
        for transport in TRANSPORTS:
            cameras[transport] = stack.enter_context(RtspCamera(tmp_path, transport, video))
            wait_until(cameras[transport].has_publisher)
        yield cameras


@pytest.fixture
def schedule_server_restart(cameras, monkeypatch):
    """Start playback when counting starts, and then stop and restart each server."""
    original_run = InputScheduler.run

    def run_with_server_restart(scheduler, inputs):
        for camera in cameras.values():
            camera.playback_start_time = time.monotonic()
            stop_timer = threading.Timer(SERVER_STOP_SECONDS, camera.stop_server)
            restart_timer = threading.Timer(SERVER_RESTART_SECONDS, camera.start_server)
            for timer in (stop_timer, restart_timer):
                timer.start()
                stack.callback(timer.join)
        return original_run(scheduler, inputs)

    monkeypatch.setattr(InputScheduler, "run", run_with_server_restart)
    with ExitStack() as stack:
        yield


def test_rtsp_rejects_wrong_password(cameras, run_count):
    # Authentication precedes the negotiation of a transport, so one camera is sufficient.
    url = cameras["tcp"].url.replace(PASSWORD, "wrong")

    with pytest.raises(UserError, match=r"gate cannot be read as video: .*401"):
        run_count(input=f"gate={url}")


@pytest.mark.usefixtures("color_detector", "schedule_server_restart")
def test_rtsp_is_counted_across_server_restart(cameras, run_count, caplog, capsys):
    inputs = [f"{transport}={camera.url}" for transport, camera in cameras.items()]
    lines = [f"{transport}@{transport}:160,120,160,0" for transport in cameras]

    result = run_count(input=inputs, line=lines, end=13)

    for transport, camera in cameras.items():
        summary = result["inputs"][transport]
        assert f"is reading from path 'door', with {transport.upper()}" in camera.read_log()
        assert result["lines"][transport] == {"in": 1, "out": 1}
        assert summary["visits"] == 2
        assert summary["partial"]
        assert 2 < summary["missing_seconds"] < 8
        assert summary["frames"] > 8 * FRAME_RATE

    assert PASSWORD not in caplog.text + "".join(capsys.readouterr())
    for path in Path(result["output"]).rglob("*"):
        assert path.is_dir() or PASSWORD not in path.read_text()
