"""A live count in a child process keeps its outputs when it is stopped or killed."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import av
import pytest

MIN_SENT_FRAMES = 30
MIN_VIDEO_FRAMES = 20
EXIT_TIMEOUT_SECONDS = 60


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def gallery_path(tmp_path):
    return tmp_path / "gallery.npz"


@pytest.fixture
def start_live_count(
    make_synthetic_video, start_mjpeg_camera, color_embedder_settings, output_directory, gallery_path, wait_until
):
    """A function that starts `count` in a child process, and returns the process once it has been sent some frames."""

    def start_process(sent_frame_rate, **popen_options):
        sent_timestamps = []

        def record_sent_frame(seconds):
            sent_timestamps.append(seconds)
            return "up"

        video = make_synthetic_video(("red", (0, 100, 90), (2, 220, 90)), duration_seconds=4)
        host = start_mjpeg_camera(video, record_sent_frame, sent_frame_rate)
        settings = color_embedder_settings | {
            "input": f"gate=http://{host}/",
            "detector": video.write_mot_file(),
            "frame-rate": 10,
            "memory": gallery_path,
            "output": output_directory,
            "video": True,
        }
        flags = [f"--{name}={value}" for name, value in settings.items()]

        command = [sys.executable, "-m", "modelpack_reid", "count", *flags]
        process = stack.enter_context(subprocess.Popen(command, **popen_options))
        stack.callback(process.kill)

        wait_until((output_directory / "tracks" / "gate.txt").exists)
        sent_timestamps.clear()
        wait_until(lambda: len(sent_timestamps) > MIN_SENT_FRAMES)
        return process

    with ExitStack() as stack:
        yield start_process


def count_decodable_frames(path):
    frame_count = 0
    with suppress(av.FFmpegError, IndexError), av.open(str(path)) as container:
        for _ in container.decode(video=0):
            frame_count += 1
    return frame_count


# A terminal that closes can deliver SIGHUP twice, which must not be treated as a request to abort.
@pytest.mark.parametrize(("stop_signal", "signal_count"), [(signal.SIGHUP, 2), (signal.SIGTERM, 1)])
def test_stop_signal_saves_outputs_after_terminal_closes(
    start_live_count, output_directory, gallery_path, stop_signal, signal_count
):
    def restore_default_handler():  # The test runner may have been started with the signal ignored.
        signal.signal(stop_signal, signal.SIG_DFL)

    controller_descriptor, terminal_descriptor = pty.openpty()
    process = start_live_count(
        sent_frame_rate=20, stdout=terminal_descriptor, stderr=terminal_descriptor, preexec_fn=restore_default_handler
    )
    os.close(terminal_descriptor)
    os.close(controller_descriptor)

    for _ in range(signal_count):
        process.send_signal(stop_signal)
        time.sleep(0.05)

    assert process.wait(EXIT_TIMEOUT_SECONDS) == 0
    assert json.loads((output_directory / "summary.json").read_text())["people"] == 1
    assert gallery_path.exists()
    assert count_decodable_frames(output_directory / "gate.mp4") >= MIN_VIDEO_FRAMES


def test_annotated_video_is_decodable_after_sigkill(start_live_count, wait_until, output_directory):
    video_path = output_directory / "gate.mp4"
    process = start_live_count(sent_frame_rate=100)
    wait_until(lambda: count_decodable_frames(video_path) >= MIN_VIDEO_FRAMES)

    process.kill()
    process.wait(EXIT_TIMEOUT_SECONDS)

    assert count_decodable_frames(video_path) >= MIN_VIDEO_FRAMES
