"""The files and the summary that `count` writes."""

import json
import os
import signal
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from modelpack_reid import UserError
from modelpack_reid.cli.main import main
from modelpack_reid.counting.annotation import LINE_COLOR
from modelpack_reid.detectors.mot_file import MotFileDetector

ROOM_ZONE = "room:100,10,220,10,220,115,100,115"


def test_statistics_equal_analytic_values(
    make_synthetic_video, left_to_right_trajectory, door_line, run_count, read_count_csv
):
    """Red is in the room from 1 to 3 s. Blue appears in it at 2 s, crosses the door at 11 s, and leaves at 12 s."""
    blue_trajectory = ("blue", (2, 210, 112), (10.2, 208, 112), (13, 40, 112))
    video = make_synthetic_video(left_to_right_trajectory, blue_trajectory, duration_seconds=20)

    result = run_count(
        **video.write_count_inputs(), line=door_line, zone=ROOM_ZONE, start="2027-03-01T08:59:55", interval=10
    )

    assert result["lines"] == {"door": {"in": 1, "out": 1}}
    assert result["zones"]["room"] == pytest.approx(
        {"entries": 2, "peak_occupancy": 2, "mean_occupancy": 0.6, "mean_dwell_seconds": 6, "median_dwell_seconds": 6},
        rel=0.03,
    )

    interval_rows = [
        (row["clock"], row["visits"], row["lines"]["door"], row["zones"]["room"]["mean_occupancy"])
        for row in result["inputs"]["street"]["intervals"]
    ]
    assert interval_rows == [
        ("2027-03-01T08:59:50", 2, {"in": 1, "out": 0}, pytest.approx(1, abs=0.03)),
        ("2027-03-01T09:00:00", 0, {"in": 0, "out": 1}, pytest.approx(0.7, abs=0.03)),
        ("2027-03-01T09:00:10", 0, {"in": 0, "out": 0}, 0),
    ]

    crossing_times = [row["clock"].partition(".")[0] for row in read_count_csv(result, event="line")]
    assert crossing_times == ["2027-03-01T08:59:57", "2027-03-01T09:00:06"]

    stored_summary = json.loads(Path(result["output"], "summary.json").read_text())
    assert stored_summary | {"output": result["output"]} == result


def test_sequence_is_scored_against_its_ground_truth(
    make_synthetic_video, left_to_right_trajectory, door_line, run_count
):
    """The detections cover one of two equally long tracks."""
    video = make_synthetic_video(left_to_right_trajectory, ("blue", (5, 280, 90), (9, 40, 90)))
    directory = video.write_sequence()
    video.write_mot_file("det/det.txt", is_hidden=lambda timestamp, person_id: person_id == 2)

    scores = run_count(input=directory, detector="public", line=door_line)["inputs"]["cam1"]["scores"]

    assert scores.pop("crossings") == {"true": 2, "missed": 1, "extra": 0, "count_error": 1}
    assert scores == pytest.approx({"hota": 0.5**0.5, "idf1": 2 / 3, "mota": 0.5, "true_visits": 2, "visit_error": -1})


def test_video_with_no_people_has_a_complete_result(
    make_synthetic_video, color_embedder_settings, door_line, run_count
):
    inputs = make_synthetic_video(duration_seconds=2).write_count_inputs()

    result = run_count(**inputs, **color_embedder_settings, line=door_line, zone=ROOM_ZONE, video=True)

    assert (result["visits"], result["people"]) == (0, 0)
    assert result["zones"]["room"]["mean_dwell_seconds"] is None


def test_sigint_writes_the_partial_results(
    make_synthetic_video, left_to_right_trajectory, door_line, tmp_path, monkeypatch, capsys
):
    output_directory = tmp_path / "out"
    events_at_interrupt = []
    original_detect = MotFileDetector.detect

    def detect_and_interrupt(detector, frame_numbers):
        if 250 in frame_numbers:
            events_at_interrupt.append((output_directory / "events.csv").read_text())
            os.kill(os.getpid(), signal.SIGINT)
        return original_detect(detector, frame_numbers)

    monkeypatch.setattr(MotFileDetector, "detect", detect_and_interrupt)
    video = make_synthetic_video(left_to_right_trajectory, ("blue", (30, 40, 90), (34, 280, 90)))
    settings = video.write_count_inputs() | {"line": door_line, "output": output_directory}

    exit_status = main(["count", *(f"--{name}={value}" for name, value in settings.items())])

    assert exit_status == 130
    assert capsys.readouterr().out.startswith("PARTIAL: stopped early.\nVisits: 1\n")
    assert ",line,1,door,in," in events_at_interrupt[0]
    assert (output_directory / "report.html").exists()


def test_names_are_escaped_in_html_and_csv(make_synthetic_video, left_to_right_trajectory, run_count, read_count_csv):
    inputs = make_synthetic_video(left_to_right_trajectory).write_count_inputs()

    result = run_count(**inputs, line=r"=<b>$\x$</b>:160,120,160,0")

    html = Path(result["output"], "report.html").read_text()
    assert "&lt;b&gt;$\\x$" in html
    assert "<b>$" not in html
    assert "://" not in html
    assert read_count_csv(result, event="line")[0]["place"] == r"'=<b>$\x$</b>"


@pytest.mark.usefixtures("skip_count_report")
def test_annotated_video_is_h264_with_the_input_timestamps(
    make_synthetic_video, left_to_right_trajectory, door_line, run_count
):
    inputs = make_synthetic_video(left_to_right_trajectory).write_count_inputs()

    result = run_count(**inputs, line=door_line, video=True, fps=5)

    with av.open(str(Path(result["output"], "street.mp4"))) as container:
        codec = container.streams.video[0].codec_context
        frames = list(container.decode(video=0))
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    assert [frame.time for frame in frames] == pytest.approx(np.arange(25) / 5)

    # The video has twice the size of the input. In row 60, only the line at x = 320 is red.
    red_minus_green = frames[0].to_ndarray(format="rgb24")[60] @ np.array([1, -1, 0])
    assert red_minus_green[318:323].max() > 60 > red_minus_green[400:].max()


def test_preview_draws_the_inward_arrow_without_a_detector(
    make_synthetic_video, left_to_right_trajectory, door_line, run_count
):
    video_path = make_synthetic_video(left_to_right_trajectory).write_video()

    (preview_path,) = run_count(input=video_path, line=door_line, preview=True)["previews"]

    middle_row = np.asarray(Image.open(preview_path))[60]
    is_line_color = (middle_row == LINE_COLOR).all(axis=1)
    assert is_line_color[160:185].all()
    assert not is_line_color[:155].any()


def test_existing_results_are_not_overwritten(make_synthetic_video, left_to_right_trajectory, run_count, tmp_path):
    summary_path = tmp_path / "count1" / "summary.json"
    summary_path.parent.mkdir()
    summary_path.write_text("earlier result")

    with pytest.raises(UserError, match="already exists"):
        run_count(**make_synthetic_video(left_to_right_trajectory).write_count_inputs())

    assert summary_path.read_text() == "earlier result"
