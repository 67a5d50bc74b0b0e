"""Live MJPEG streams with outages, damaged frames and overload.

These tests run in real time, so the variants of a scenario are concurrent inputs of one count.
"""

import os
import signal
import threading
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("color_detector")

PASSWORD = "hunter2"
URL_TEMPLATES = (
    "http://admin:{password}@{host}/video?key={password}",
    "http://{host}/v.cgi?user=me@example.com&pwd={password}",
    "http://{host}/user=a&password=P@{password}",
)


def make_schedule(state, start_time, end_time=float("inf")):
    """Return a `get_state` for `start_mjpeg_camera` that gives `state` in a time range, and "up" outside it."""
    return lambda seconds: state if start_time <= seconds < end_time else "up"


def format_inputs(hosts):
    return [f"{name}=http://{host}/" for name, host in hosts.items()]


def format_lines(hosts):
    """Return a vertical line at x = 160 for each input, with the name of that input."""
    return [f"{name}@{name}:160,120,160,0" for name in hosts]


def test_outage_is_a_gap_with_null_intervals(make_synthetic_video, start_mjpeg_camera, run_count, caplog):
    # Red crosses before the outage, and blue during it.
    video = make_synthetic_video(("red", (0, 100, 90), (2, 220, 90)), ("blue", (3.5, 100, 90), (5.5, 220, 90)))
    hosts = {state: start_mjpeg_camera(video, make_schedule(state, 2.5, 6.5)) for state in ("down", "stalled")}

    result = run_count(input=format_inputs(hosts), line=format_lines(hosts), end=8.5, interval=1)

    assert result["partial"]
    assert "Gap from" in Path(result["output"], "report.html").read_text()
    for name, summary in result["inputs"].items():
        assert summary["partial"]
        assert result["lines"][name] == {"in": 1, "out": 0}
        assert f"{name} has sent no frame since" in caplog.text

        gap = max(summary["gaps"], key=lambda gap: gap["to"] - gap["from"])
        assert gap["from"] == pytest.approx(2.5, abs=1)
        assert gap["to"] == pytest.approx(6.8, abs=1)

        gap_intervals = [row for row in summary["intervals"] if gap["from"] <= row["from"] < row["to"] <= gap["to"]]
        assert len(gap_intervals) >= 2
        for interval in gap_intervals:
            assert interval["partial"]
            assert interval["lines"][name]["in"] is None


def test_lost_stream_is_partial_and_its_password_is_in_no_output(
    make_synthetic_video, left_to_right_trajectory, start_mjpeg_camera, run_count, caplog, capsys, tmp_path
):
    video = make_synthetic_video(left_to_right_trajectory)
    hosts = [start_mjpeg_camera(video, make_schedule("down", 1.5)) for _ in URL_TEMPLATES]
    urls = [template.format(host=host, password=PASSWORD) for template, host in zip(URL_TEMPLATES, hosts, strict=True)]
    dataset_directory = tmp_path / "dataset"

    result = run_count(input=urls, reconnect=1, video=True, save_dataset=dataset_directory)

    assert result["partial"]
    for host, (name, summary) in zip(hosts, result["inputs"].items(), strict=True):
        assert summary["visits"] == 1
        assert summary["source"] == f"http://{host}"
        assert "--reconnect=1 s" in summary["problem"]
        assert f"{name} disconnected" in caplog.text

    assert PASSWORD not in caplog.text + "".join(capsys.readouterr())
    for path in (*Path(result["output"]).rglob("*"), *dataset_directory.rglob("*")):
        assert PASSWORD not in str(path)
        assert path.is_dir() or PASSWORD.encode() not in path.read_bytes()


@pytest.mark.usefixtures("skip_count_report")
def test_streams_faster_than_detector_are_partial(
    make_synthetic_video, left_to_right_trajectory, start_mjpeg_camera, color_detector, run_count, monkeypatch, caplog
):
    frame_rate = 50  # The backlog of 60 frames is full after 1.2 s.
    stop_seconds = 3
    color_detector.seconds_per_frame = 0.5
    monkeypatch.setattr("modelpack_reid.counting.runner.DRAIN_TIMEOUT_SECONDS", 1)
    signal_lock = threading.Lock()

    def send_stop_signal_once(seconds):
        if seconds >= stop_seconds and signal_lock.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGTERM)
        return "up"

    video = make_synthetic_video(left_to_right_trajectory, frame_rate=frame_rate)
    hosts = {name: start_mjpeg_camera(video, send_stop_signal_once, frame_rate) for name in ("east", "west")}

    result = run_count(input=format_inputs(hosts))

    assert result["partial"]
    assert "counting is slower than the stream" in caplog.text
    for summary in result["inputs"].values():
        assert summary["dropped_frames"] > 0
        assert summary["dropped_frames"] == sum(interval["dropped_frames"] for interval in summary["intervals"])
        assert summary["gaps"][-1]["cause"] == "dropped"


@pytest.mark.usefixtures("skip_count_report")
def test_damaged_jpeg_is_skipped_and_counted(make_synthetic_video, start_mjpeg_camera, run_count, door_line):
    video = make_synthetic_video(("red", (0, 100, 90), (2, 220, 90)))
    host = start_mjpeg_camera(video, make_schedule("damaged", 0.5, 0.55))

    result = run_count(input=f"gate=http://{host}/", line=door_line, end=2.2, reconnect=0)

    assert result["inputs"]["gate"]["unreadable_frames"] == 1
    assert result["lines"]["door"]["in"] == 1
    assert not result["partial"]


def test_cameras_down_at_start_do_not_block_other_inputs(
    make_synthetic_video, start_http_server, start_mjpeg_camera, run_count
):
    early_video = make_synthetic_video(("red", (0, 100, 90), (2, 220, 90)))
    late_video = make_synthetic_video(("red", (3, 100, 90), (5, 220, 90)))
    hosts = {
        "up": start_mjpeg_camera(early_video),
        "late": start_mjpeg_camera(late_video, make_schedule("down", 0, 2)),
        "never": start_http_server(lambda handler: handler.send_headers(503)),
    }

    result = run_count(input=format_inputs(hosts), line=format_lines(hosts), reconnect=4, end=5.5)

    summaries = result["inputs"]
    assert {name: line["in"] for name, line in result["lines"].items()} == {"up": 1, "late": 1, "never": None}
    assert {name: summary["partial"] for name, summary in summaries.items()} == {
        "up": False,
        "late": True,
        "never": True,
    }
    assert summaries["late"]["gaps"][0]["from"] == 0
    assert summaries["never"].keys() == summaries["up"].keys()
