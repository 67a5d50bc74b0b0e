"""Opening URLs: connection errors, finite downloads and TLS."""

import base64
import re
import ssl
import subprocess
import time

import pytest

from modelpack_reid import UserError

pytestmark = pytest.mark.usefixtures("skip_count_report", "color_detector")

TS_PACKET_BYTES = 188


@pytest.fixture(scope="module")
def certificate_and_key(tmp_path_factory):
    """The paths of a self-signed certificate for 127.0.0.1, and of its key."""
    directory = tmp_path_factory.mktemp("tls")
    certificate_path = directory / "camera.pem"
    key_path = directory / "camera.key"

    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=camera -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate_path, "-keyout", key_path], check=True, capture_output=True)
    return certificate_path, key_path


@pytest.mark.parametrize(
    ("status", "expected_reason"), [(503, "longer than --reconnect=1 s"), (401, "401"), (404, "404")]
)
def test_count_fails_if_its_only_stream_never_connects(
    start_http_server, run_cli_expecting_error, tmp_path, status, expected_reason
):
    host = start_http_server(lambda handler: handler.send_headers(status))
    output_directory = tmp_path / "out"

    message = run_cli_expecting_error(
        "count", f"--input=gate=http://{host}/", "--reconnect=1", f"--output={output_directory}"
    )

    assert "gate cannot be read as video" in message
    assert expected_reason in message
    assert not output_directory.exists()


@pytest.mark.parametrize("has_content_length", [True, False])
@pytest.mark.parametrize("name", ["street.ts", "street.h264"])
def test_download_without_range_support_is_counted_once(
    make_synthetic_video, left_to_right_trajectory, start_http_server, run_count, door_line, name, has_content_length
):
    content = make_synthetic_video(left_to_right_trajectory, duration_seconds=12).write_video(name).read_bytes()

    def send_file(handler):
        handler.send_headers(headers={"Content-Length": len(content)} if has_content_length else {})
        handler.wfile.write(content)

    result = run_count(input=f"gate=http://{start_http_server(send_file)}/{name}", line=door_line, end=20)

    assert result["inputs"]["gate"]["frames"] == 120
    assert result["inputs"]["gate"]["start"] is None
    assert result["lines"]["door"]["in"] == 1
    assert not result["partial"]


def test_file_served_in_real_time_is_counted_once(make_synthetic_video, start_http_server, run_count, door_line):
    duration_seconds = 1.5
    video = make_synthetic_video(("red", (0, 118, 90), (1.4, 202, 90)), duration_seconds=duration_seconds)
    content = video.write_video("street.ts").read_bytes()

    def send_file_in_real_time(handler):
        handler.send_headers()
        for offset in range(0, len(content), TS_PACKET_BYTES):
            handler.wfile.write(content[offset : offset + TS_PACKET_BYTES])
            time.sleep(duration_seconds * TS_PACKET_BYTES / len(content))

    result = run_count(input=f"gate=http://{start_http_server(send_file_in_real_time)}/", line=door_line, end=20)

    assert result["inputs"]["gate"]["start"] is not None  # It was opened as a live stream.
    assert result["inputs"]["gate"]["frames"] == 15
    assert result["lines"]["door"]["in"] == 1
    assert not result["partial"]


@pytest.mark.parametrize(
    ("name", "container_options"),
    [
        pytest.param("street.ts", {}, id="file"),
        pytest.param("street.m3u8", {"hls_list_size": "0"}, id="HLS segments"),
        pytest.param("street.m3u8", {"hls_list_size": "0", "hls_flags": "single_file"}, id="HLS byte ranges"),
    ],
)
def test_https_verifies_certificate_and_sends_credentials(
    make_synthetic_video,
    left_to_right_trajectory,
    start_http_server,
    certificate_and_key,
    run_count,
    monkeypatch,
    name,
    container_options,
):
    video = make_synthetic_video(left_to_right_trajectory)
    video.write_video(name, **container_options)
    expected_authorization = f"Basic {base64.b64encode(b'admin:p/w').decode()}"

    def send_file_if_authorized(handler):
        if handler.headers["Authorization"] != expected_authorization:
            handler.send_headers(401, {"WWW-Authenticate": 'Basic realm="camera"'})
            return

        content = (video.directory / handler.path.lstrip("/")).read_bytes()
        byte_range = re.fullmatch(r"bytes=(?P<first>\d+)-(?P<last>\d+)", handler.headers.get("Range", ""))
        if byte_range:
            content = content[int(byte_range["first"]) : int(byte_range["last"]) + 1]
        handler.send_headers(headers={"Content-Length": len(content)})
        handler.wfile.write(content)

    certificate_path, key_path = certificate_and_key
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate_path, key_path)
    address = f"gate=https://admin:p%2Fw@{start_http_server(send_file_if_authorized, tls_context)}/{name}"

    with pytest.raises(UserError, match="SSL_CERT_FILE"):
        run_count(input=address, reconnect=0)

    monkeypatch.setenv("SSL_CERT_FILE", str(certificate_path))
    with pytest.raises(UserError, match="401"):
        run_count(input=address.replace("admin", "guest"))

    result = run_count(input=address, end=20)
    assert result["visits"] == 1
    assert result["inputs"]["gate"]["frames"] == 50
    assert not result["partial"]
