"""How `count` reads, limits and validates its inputs."""

import json
import os

import numpy as np
import pytest
from PIL import Image

import modelpack_reid
from modelpack_reid.cli.main import main
from modelpack_reid.video.file import VideoFileSource

pytestmark = pytest.mark.usefixtures("skip_count_report")

VARIABLE_RATE_TIMESTAMPS = np.cumsum([0, *[0.04] * 30, *[0.25] * 15]).tolist()


@pytest.fixture
def short_video(make_synthetic_video, left_to_right_trajectory):
    return make_synthetic_video(left_to_right_trajectory, duration_seconds=1)


@pytest.mark.parametrize(
    ("timing", "time_scale"),
    [({"frame_rate": 24000 / 1001}, 1), ({"frame_rate": 0.5}, 10), ({"timestamps": VARIABLE_RATE_TIMESTAMPS}, 1)],
)
def test_event_time_is_the_frame_timestamp(
    make_synthetic_video, run_count, read_count_csv, door_line, timing, time_scale
):
    video = make_synthetic_video(("red", (0, 130, 90), (4 * time_scale, 190, 90)), **timing)

    result = run_count(**video.write_count_inputs(), line=door_line)

    (crossing,) = read_count_csv(result, event="line")
    crossing_seconds = float(crossing["seconds"])
    assert crossing_seconds == pytest.approx(video.timestamps[int(crossing["frame"]) - 1], abs=1e-3)
    assert crossing_seconds == pytest.approx(2 * time_scale, abs=0.25 * time_scale)


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_rotated_video_is_read_as_displayed(short_video, rotation):
    image = VideoFileSource.from_paths([short_video.write_video(rotation=rotation)]).first_image

    assert image.shape == (120, 320, 3)
    assert np.abs(image - short_video.render_frame(0).astype(int)).mean() < 2


def test_video_and_image_file_have_the_same_channel_order(make_synthetic_video, reid_run_directory, tmp_path):
    video = make_synthetic_video(("red", (0, 40, 60), (1, 40, 60)), ("blue", (0, 40, 110), (1, 40, 110)))
    crop_slices = np.s_[10:110, 30:50]
    crop_path = tmp_path / "crop.png"
    Image.fromarray(video.render_frame(0)[crop_slices]).save(crop_path)
    decoded_crop = VideoFileSource.from_paths([video.write_video()]).first_image[crop_slices]

    model = modelpack_reid.load(reid_run_directory)
    file_embedding, video_embedding, bgr_embedding = model.embed([crop_path, decoded_crop, decoded_crop[..., ::-1]])

    assert file_embedding @ video_embedding > 0.99 > file_embedding @ bgr_embedding


@pytest.mark.parametrize(("name", "container_options"), [("street.mp4", {"movflags": "faststart"}), ("street.mkv", {})])
def test_truncated_video_gives_a_partial_result(
    make_synthetic_video, left_to_right_trajectory, door_line, tmp_path, capsys, name, container_options
):
    video = make_synthetic_video(left_to_right_trajectory, ("blue", (6, 40, 90), (10, 280, 90)))
    video_path = video.write_video(name, **container_options)
    os.truncate(video_path, video_path.stat().st_size // 2)
    flags = [f"--input={video_path}", f"--detector={video.write_mot_file()}", f"--line={door_line}"]

    exit_status = main(["count", *flags, f"--output={tmp_path / 'out'}"])

    output = capsys.readouterr().out
    assert exit_status == 3
    assert "is truncated" in output
    assert "Line door: 1 in, 0 out" in output
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["partial"] is True


def test_time_range_fps_and_roi_limit_the_count(
    make_synthetic_video, left_to_right_trajectory, run_count, read_count_csv
):
    outside_roi = ("blue", (6, 40, 60), (9, 130, 60))
    inside_roi = ("green", (6, 200, 110), (9, 290, 110))
    video = make_synthetic_video(left_to_right_trajectory, outside_roi, inside_roi, duration_seconds=20)

    result = run_count(**video.write_count_inputs(), begin="0:05", end="10s", fps=5, roi="160,0,320,120")

    summary = result["inputs"]["street"]
    (visit,) = read_count_csv(result, "visits.csv")
    assert (summary["frames"], summary["analysed_frames"], summary["seconds"]) == (50, 25, 5)
    assert (visit["first_frame"], visit["from_seconds"], visit["to_seconds"]) == ("61", "6.0", "9.0")


def test_image_directory_is_in_numeric_order_and_has_times_only_with_a_frame_rate(
    make_synthetic_video, run_count, read_count_csv, door_line
):
    video = make_synthetic_video(("red", (0, 37, 90), (4, 277, 90)))
    for frame_number, timestamp in enumerate(video.timestamps, 1):
        Image.fromarray(video.render_frame(timestamp)).save(video.directory / f"frame {frame_number}.PNG")
    (video.directory / "frame 30.PNG").write_bytes(b"")
    settings = {"input": video.directory, "detector": video.write_mot_file(), "line": door_line}

    (untimed_crossing,) = read_count_csv(run_count(**settings), event="line")
    (timed_crossing,) = read_count_csv(run_count(**settings, frame_rate=5), event="line")

    assert (untimed_crossing["frame"], untimed_crossing["seconds"]) == ("22", "")
    assert timed_crossing["seconds"] == "4.2"


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--line=door:160,0,160,500"], "outside the frame of street, which is 320 by 120"),
        (["--roi=0,0,321,120", "--preview"], "--roi extends outside the frame"),
        (["--line=door@yard:160,0,160,100"], "no input called yard"),
        (["--line=a:100,0,100,100", "--roi=160,0,320,120"], "outside the view"),
        (["--line=a:100,0,100,100", "--zone=a:0,0,50,0,50,50"], "share the name a"),
        (["--line=d:0,0.5,1,0.5"], "pixels, not fractions"),
        (["--zone=z:0.1,0.1,0.9,0.1,0.5,0.9", "--preview"], "pixels, not fractions"),
        (["--begin=1h"], "past the end"),
        (["--input=absent.mp4"], "does not exist"),
        (["--input=pyproject.toml"], "cannot be read as video"),
        (["--detector=public"], "needs a MOTChallenge sequence"),
        (["--detector=public", "--frame-shape=64x64"], "which has a fixed input size"),
        (["--detector=pyproject.toml"], "pyproject.toml"),
        (["--memory=people.npz"], "needs --model"),
        (["--detector=none", "--model=embedder.onnx", "--video"], "--video needs video frames"),
    ],
)
def test_invalid_flags_are_rejected_before_any_output(
    short_video, run_cli_expecting_error, tmp_path, flags, expected_message
):
    output_directory = tmp_path / "out"

    message = run_cli_expecting_error(
        "count", f"--input={short_video.write_video()}", *flags, f"--output={output_directory}"
    )

    assert expected_message in message
    assert not output_directory.exists()


def test_unknown_codec_is_rejected(short_video, run_cli_expecting_error, tmp_path):
    video_path = short_video.write_video("street.mkv")
    video_path.write_bytes(video_path.read_bytes().replace(b"V_MPEG4/ISO/AVC", b"V_MPEG9/ISO/XYZ"))

    message = run_cli_expecting_error("count", f"--input={video_path}", f"--output={tmp_path / 'out'}")

    assert "Decoder not found" in message


def test_duplicate_input_is_rejected(short_video, run_cli_expecting_error, tmp_path):
    video_path = short_video.write_video()
    sequence_directory = short_video.write_sequence()
    symlink_path = tmp_path / "link.mp4"
    symlink_path.symlink_to(video_path)
    equivalent_addresses = [
        (sequence_directory, f"{sequence_directory}/"),
        (video_path, symlink_path),
        (video_path, sequence_directory / "*.mp4"),
        ("0", "/dev/video0"),
    ]

    for first_address, second_address in equivalent_addresses:
        message = run_cli_expecting_error("count", f"--input={first_address}", f"--input={second_address}")
        assert "counted twice" in message


@pytest.mark.parametrize(
    ("row", "expected_message"),
    [
        ("51,-1,10,10,20,50,1", "has boxes in frame 51"),
        ("0,-1,10,10,20,50,1", "frames count from 1"),
        ("1,-1,900,500,60,150,1", "outside the frame"),
        ("1,-1,260,60,280,110,1", "for corners, add a header"),
        ("1,-1,0.1,0.2,0.1,0.5,1", "not fractions of the frame"),
    ],
)
@pytest.mark.parametrize("name", ["street.mp4", "street.ts"])
def test_detections_that_do_not_fit_the_video_are_rejected(
    make_synthetic_video, left_to_right_trajectory, run_cli_expecting_error, tmp_path, name, row, expected_message
):
    video_path = make_synthetic_video(left_to_right_trajectory).write_video(name)
    detections_path = tmp_path / "det.txt"
    detections_path.write_text(row)
    output_directory = tmp_path / "out"

    message = run_cli_expecting_error(
        "count", f"--input={video_path}", f"--detector={detections_path}", f"--output={output_directory}"
    )

    assert expected_message in message
    assert not output_directory.exists()


@pytest.mark.parametrize(
    ("rows", "expected_cause"),
    [
        ([], "the detector found no person"),
        ([f"{number},-1,{25 + 6 * number},41,20,50,0.3" for number in range(1, 41)], "Lower --score-threshold"),
        (["5,-1,55,41,20,50,0.9"], "too few to form a track"),
    ],
)
def test_no_visits_despite_motion_warns_with_the_cause(
    make_synthetic_video, left_to_right_trajectory, run_count, tmp_path, caplog, rows, expected_cause
):
    detections_path = tmp_path / "det.txt"
    detections_path.write_text("\n".join(rows))

    result = run_count(input=make_synthetic_video(left_to_right_trajectory).write_video(), detector=detections_path)

    (warning,) = result["inputs"]["street"]["warnings"]
    assert result["visits"] == 0
    assert expected_cause in warning
    assert warning in caplog.text


def test_no_visits_without_motion_gives_no_warning(make_synthetic_video, run_count):
    result = run_count(**make_synthetic_video(duration_seconds=3).write_count_inputs())

    assert result["inputs"]["street"]["warnings"] == []


def test_missing_and_unreadable_frames_of_a_sequence_are_gaps(
    make_synthetic_video, left_to_right_trajectory, run_count
):
    directory = make_synthetic_video(left_to_right_trajectory, duration_seconds=12).write_sequence()
    for frame_number in range(51, 71):
        (directory / "img1" / f"{frame_number:06}.png").unlink()
    for frame_number in range(91, 111):
        (directory / "img1" / f"{frame_number:06}.png").write_bytes(b"")

    result = run_count(input=directory, detector="public", video=True)

    summary = result["inputs"]["cam1"]
    gaps = [(gap["from"], gap["to"], gap["cause"]) for gap in summary["gaps"]]
    assert gaps == [(5, 7, "missing"), (9, 11, "unreadable")]
    assert (summary["seconds"], summary["unreadable_frames"], result["partial"]) == (8, 20, True)


def test_evenly_subsampled_sequence_has_no_gaps(make_synthetic_video, run_count):
    directory = make_synthetic_video(duration_seconds=10.1).write_sequence()
    for frame_number in range(1, 102):
        if frame_number % 20 != 1:
            (directory / "img1" / f"{frame_number:06}.png").unlink()

    assert run_count(input=directory, detector="public")["inputs"]["cam1"]["gaps"] == []
