"""HTTP servers on loopback that act as cameras and file servers."""

import http.server
import io
import itertools
import threading
import time
from contextlib import ExitStack, suppress

import pytest
from PIL import Image

MJPEG_CONTENT_TYPE = "multipart/x-mixed-replace;boundary=frame"
MJPEG_PART_HEADER = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
JPEG_START_MARKER = b"\xff\xd8"


class QuietRequestHandler(http.server.BaseHTTPRequestHandler):
    """Passes each GET request to the server's `handle_get`, and logs nothing."""

    def do_GET(self):
        with suppress(OSError):  # The client may disconnect at any time.
            self.server.handle_get(self)

    def log_message(self, *_):
        pass

    def send_headers(self, status=200, headers=None):
        """Send the status line and `headers`."""
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, str(value))
        self.end_headers()


def encode_jpeg(image):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


@pytest.fixture
def start_http_server():
    """A function that starts a server which calls `handle_get(handler)` per request, and returns its `host:port`."""

    def start_server(handle_get, tls_context=None):
        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), QuietRequestHandler))
        server.handle_get = handle_get
        if tls_context:
            server.socket = tls_context.wrap_socket(server.socket, server_side=True)

        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    with ExitStack() as stack:
        yield start_server


@pytest.fixture
def start_mjpeg_camera(start_http_server):
    """A function that serves a `SyntheticVideo` as MJPEG in real time, and returns the server's `host:port`.

    The first connection is the client's probe, so the video restarts at the second. `get_state(seconds)` returns "up",
    "down", "stalled" or "damaged" for each frame. After the end of the video, its last frame is repeated.
    """

    def start_camera(video, get_state=lambda seconds: "up", frame_rate=10):
        jpegs = [encode_jpeg(video.render_frame(timestamp)) for timestamp in video.timestamps]
        connection_times = []

        def stream_frames(handler):
            if len(connection_times) < 2:
                connection_times.append(time.monotonic())
            start_time = connection_times[-1]

            first_index = round((time.monotonic() - start_time) * frame_rate)
            if get_state(first_index / frame_rate) == "down":
                handler.send_headers(503)
                return

            handler.send_headers(headers={"Content-Type": MJPEG_CONTENT_TYPE})
            for index in itertools.count(first_index):
                time.sleep(max(start_time + index / frame_rate - time.monotonic(), 0))
                state = get_state(index / frame_rate)
                if state == "down":
                    return
                if state == "stalled":
                    continue

                jpeg = jpegs[min(index, len(jpegs) - 1)]
                if state == "damaged":
                    jpeg = JPEG_START_MARKER + bytes(len(jpeg))
                handler.wfile.write(MJPEG_PART_HEADER % len(jpeg) + jpeg + b"\r\n")

        return start_http_server(stream_frames)

    return start_camera
