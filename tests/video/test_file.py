"""Video files give the same events in every container and codec, and their defects are reported."""

import itertools
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from modelpack_reid import UserError
from modelpack_reid.video.file import VideoFileSource

pytestmark = pytest.mark.usefixtures("skip_count_report", "color_detector")

CODECS_BY_SUFFIX = {
    "mp4": ("libx264", "libx265", "mpeg4"),
    "mkv": ("libx264", "libx265"),
    "avi": ("libx264", "mpeg4", "mjpeg"),
    "ts": ("libx264", "libx265", "mpeg2video"),
    "mpg": ("libx264", "mpeg2video"),
    "h264": ("libx264",),
    "hevc": ("libx265",),
}
ROTATABLE_SUFFIXES = ("mp4", "mkv")

FRAME_RATE = 10
DURATION_SECONDS = 14
ONE_FRAME_TOLERANCE_SECONDS = 0.101
TS_PACKET_BYTES = 188


def list_encodings():
    """Return every supported combination of suffix, codec, B-frame count and rotation."""
    encodings = []
    for suffix, codecs in CODECS_BY_SUFFIX.items():
        rotations = (0, 90) if suffix in ROTATABLE_SUFFIXES else (0,)
        for codec in codecs:
            b_frame_counts = (0,) if codec == "mjpeg" else (0, 3)
            encodings += itertools.product([suffix], [codec], b_frame_counts, rotations)
    return encodings


def open_video(path):
    return VideoFileSource.from_paths([path])


@pytest.fixture
def video(make_synthetic_video):
    """14 s, in which red crosses x = 160 inwards between 2.0 and 2.1 s, and blue outwards between 11.0 and 11.1 s."""
    return make_synthetic_video(("red", (0, 37, 90), (4, 277, 90)), ("blue", (9, 283, 90), (13, 43, 90)))


@pytest.fixture
def read_crossings(read_count_csv):
    """A function that returns the direction and timestamp of each line crossing in a result."""

    def read_line_events(result):
        return [(row["direction"], float(row["seconds"])) for row in read_count_csv(result, event="line")]

    return read_line_events


@pytest.fixture
def write_split_recording(make_synthetic_video, tmp_path):
    """A function that writes one trajectory as three files, split at x = 160, and returns their directory."""

    def write_files(suffix):
        directory = tmp_path / "door"
        directory.mkdir()
        for file_number, start_time in ((9, 0), (10, 2), (11, 4)):
            trajectory = ("red", (-start_time, 37, 90), (4 - start_time, 277, 90))
            path = make_synthetic_video(trajectory, duration_seconds=2).write_video(f"part.{suffix}", b_frames=3)
            path.rename(directory / f"door_{file_number}.{suffix}")

        (directory / "door_9.jpg").write_bytes(b"a thumbnail")
        return directory

    return write_files


@pytest.mark.parametrize(("suffix", "codec", "b_frames", "rotation"), list_encodings())
def test_count_gives_same_events_for_every_encoding(
    video, run_count, read_count_csv, door_line, suffix, codec, b_frames, rotation
):
    path = video.write_video(f"street.{suffix}", rotation=rotation, codec=codec, b_frames=b_frames, gop=40)
    red_events = [("appear", 0), ("line", 2.1), ("disappear", 4)]
    blue_events = [("appear", 9), ("line", 11.1), ("disappear", 13)]
    events_by_time_range = {
        (0, None): red_events + blue_events,
        (1, 5): [("appear", 1), *red_events[1:]],
        (9, None): blue_events,
    }

    for (begin, end), expected_events in events_by_time_range.items():
        result = run_count(input=path, line=door_line, begin=begin, end=end)

        for row, (expected_event, expected_seconds) in zip(read_count_csv(result), expected_events, strict=True):
            assert row["event"] == expected_event
            assert float(row["seconds"]) == pytest.approx(expected_seconds, abs=ONE_FRAME_TOLERANCE_SECONDS)
            assert int(row["frame"]) == pytest.approx(FRAME_RATE * expected_seconds + 1, abs=1)

        summary = result["inputs"]["street"]
        expected_duration = (end or DURATION_SECONDS) - begin
        assert summary["seconds"] == pytest.approx(expected_duration, abs=ONE_FRAME_TOLERANCE_SECONDS)
        assert summary["frames"] == pytest.approx(FRAME_RATE * expected_duration, abs=1 if begin else 0)
        assert not result["partial"]


@pytest.mark.parametrize("b_frames", [0, 3])
@pytest.mark.parametrize("name", ["street.avi", "street.mkv", "street.ts"])
def test_start_time_preserves_frames_of_variable_rate_video(make_synthetic_video, name, b_frames):
    timestamps = [index / FRAME_RATE for index in range(200) if index % 7 != 5]
    video = make_synthetic_video(("red", (0, 20, 90), (20, 300, 90)), timestamps=timestamps)
    source = open_video(video.write_video(name, b_frames=b_frames))

    all_frames = list(source.read_frames(0))
    assert [frame.timestamp for frame in all_frames] == pytest.approx(timestamps, abs=1e-3)

    for start_time in (5, 12.3, 19.9):
        expected_frames = [frame for frame in all_frames if frame.timestamp > start_time - 1e-3]
        for frame, expected_frame in zip(source.read_frames(start_time), expected_frames, strict=True):
            assert frame.number == expected_frame.number
            assert frame.timestamp == pytest.approx(expected_frame.timestamp)
            np.testing.assert_array_equal(frame.load_image(), expected_frame.load_image())


def test_mp4_with_timestamps_in_decode_order_keeps_its_duration(video, tmp_path):
    original_path = video.write_video("street.avi", b_frames=3)
    copy_path = tmp_path / "copy.mp4"
    with av.open(str(original_path)) as original, av.open(str(copy_path), "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        packets = (packet for packet in original.demux() if packet.size)
        for index, packet in enumerate(packets):
            packet.stream = stream
            packet.pts = index
            packet.dts = index
            packet.time_base = Fraction(1, FRAME_RATE)
            copy.mux(packet)

    timestamps = [frame.timestamp for frame in open_video(copy_path).read_frames(0)]

    assert timestamps == pytest.approx(video.timestamps)


def test_raw_stream_uses_its_stated_frame_rate(make_synthetic_video, run_count, read_crossings, door_line):
    video = make_synthetic_video(("red", (0, 30, 90), (10, 230, 90)), duration_seconds=10)

    result = run_count(input=video.write_video("street.h264"), detector=video.write_mot_file(), line=door_line)

    assert read_crossings(result) == [("in", 6.6)]
    assert result["inputs"]["street"]["warnings"] == []


def test_frame_rate_flag_overrides_rate_of_raw_stream(video, run_count, read_crossings, door_line):
    path = video.write_video("street.h264")

    result = run_count(input=path, detector=video.write_mot_file(), line=door_line, frame_rate=5)

    assert read_crossings(result) == [("in", 4.2), ("out", 22.2)]


def test_assumed_frame_rate_is_reported(video, run_count, read_crossings, door_line, caplog):
    path = video.write_video("street.mjpeg", codec="mjpeg")
    settings = {"input": path, "detector": video.write_mot_file(), "line": door_line}

    (warning,) = run_count(**settings)["inputs"]["street"]["warnings"]
    assert "25 frames per second is assumed" in warning
    assert warning in caplog.text

    result = run_count(**settings, frame_rate=FRAME_RATE)
    assert read_crossings(result) == [("in", 2.1), ("out", 11.1)]


@pytest.mark.parametrize(("suffix", "codec"), [("ts", "libx264"), ("mpg", "mpeg2video"), ("h264", "libx264")])
def test_concatenated_file_is_read_completely(video, run_count, read_crossings, door_line, suffix, codec):
    path = video.write_video(f"street.{suffix}", codec=codec, b_frames=3)
    path.write_bytes(2 * path.read_bytes())
    crossings = [("in", 2.1), ("out", 11.1), ("in", 16.1), ("out", 25.1)]

    for begin, expected_crossings in ((0, crossings), (5, crossings[1:]), (20, crossings[3:])):
        result = run_count(input=path, line=door_line, begin=begin)
        assert read_crossings(result) == expected_crossings
        assert result["inputs"]["street"]["seconds"] == 2 * DURATION_SECONDS - begin
        assert not result["partial"]

    with pytest.raises(UserError, match=r"past the end of street, which lasts 28\.0 s"):
        run_count(input=path, begin=30)


@pytest.mark.parametrize("name", ["street.ts", "street.mkv", "street.mp4"])
def test_forward_timestamp_jump_is_a_gap(
    make_synthetic_video, left_to_right_trajectory, run_count, door_line, name, caplog
):
    jump_seconds = 18_000
    timestamps = [index / FRAME_RATE for index in range(50)]
    timestamps += [index / FRAME_RATE + jump_seconds for index in range(50, 100)]
    video = make_synthetic_video(left_to_right_trajectory, timestamps=timestamps)
    settings = {"input": video.write_video(name), "detector": video.write_mot_file()}

    result = run_count(**settings, line=door_line, interval=3600)

    summary = result["inputs"]["street"]
    assert result["partial"]
    assert summary["gaps"] == [{"from": 5, "to": 18_005, "clock": None, "cause": "missing"}]
    assert summary["seconds"] == 10
    assert summary["missing_seconds"] == jump_seconds
    assert [interval["lines"]["door"]["in"] for interval in summary["intervals"]] == [1, None, None, None, None, 0]
    assert "has a gap from 5.0 to 18005.0 s" in caplog.text

    # The 18,000 one-second intervals within the gap are merged into one.
    summary = run_count(**settings, interval=1)["inputs"]["street"]
    assert [interval["visits"] for interval in summary["intervals"]] == [1, 0, 0, 0, 0, None, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("codec", CODECS_BY_SUFFIX["ts"])
def test_transport_stream_starting_within_gop_is_not_partial(video, run_count, door_line, codec):
    path = video.write_video("street.ts", codec=codec, gop=40)
    with av.open(str(path)) as container:
        packet_offsets = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[packet_offsets[10] :])

    result = run_count(input=path, line=door_line)

    assert result["inputs"]["street"]["seconds"] == 10
    assert result["lines"]["door"]["out"] == 1
    assert not result["partial"]


def test_truncated_transport_stream_is_partial(video, run_count, door_line):
    path = video.write_video("street.ts")
    kept_packet_count = path.stat().st_size // 2 // TS_PACKET_BYTES
    path.write_bytes(path.read_bytes()[: kept_packet_count * TS_PACKET_BYTES + 77])

    result = run_count(input=path, detector=video.write_mot_file(), line=door_line)

    assert result["partial"]
    assert "is truncated" in result["inputs"]["street"]["problem"]


def test_truncated_file_has_null_counts_after_its_last_frame(video, run_count, door_line):
    path = video.write_video(movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])

    summary = run_count(input=path, detector=video.write_mot_file(), line=door_line)["inputs"]["street"]

    assert summary["gaps"][-1]["to"] == DURATION_SECONDS
    assert summary["intervals"][-1]["lines"]["door"] == {"in": None, "out": None}


@pytest.mark.parametrize("name", ["street.mp4", "street.mkv", "street.ts"])
def test_non_square_pixels_are_scaled_for_display(video, run_count, read_crossings, door_line, name):
    path = video.write_video(name, pixel_aspect=2)
    expected_crossings = [
        ("in", pytest.approx(2.1, abs=ONE_FRAME_TOLERANCE_SECONDS)),
        ("out", pytest.approx(11.1, abs=ONE_FRAME_TOLERANCE_SECONDS)),
    ]

    result = run_count(input=path, line=door_line, video=True)

    output_directory = Path(result["output"])
    assert result["inputs"]["street"]["frame_shape"] == [120, 320]
    assert result["inputs"]["street"]["stored_frame_shape"] == [120, 160]
    assert read_crossings(result) == expected_crossings
    assert open_video(output_directory / "street.mp4").shape == (240, 640)

    (preview_path,) = run_count(input=path, preview=True)["previews"]
    assert Image.open(preview_path).size == (320, 120)

    # MOTChallenge files are written in stored pixels.
    tracks_path = output_directory / "tracks" / "street.txt"
    ltwh_boxes = np.loadtxt(tracks_path, delimiter=",", usecols=(2, 3, 4, 5))
    assert ltwh_boxes[20] == pytest.approx((74.5, 41, 10, 50), abs=1.1)

    # They are also read in stored pixels.
    result = run_count(input=path, detector=tracks_path, truth=tracks_path, line=door_line, roi="20,0,300,120")
    scores = result["inputs"]["street"]["scores"]
    assert read_crossings(result) == expected_crossings
    assert scores["idf1"] == 1
    assert scores["crossings"] == {"true": 2, "missed": 0, "extra": 0, "count_error": 0}


@pytest.mark.parametrize(("suffix", "pattern"), [("mp4", ""), ("ts", "door_*"), ("h264", "*.h264")])
def test_consecutive_files_are_one_input(write_split_recording, run_count, read_crossings, door_line, suffix, pattern):
    result = run_count(input=write_split_recording(suffix) / pattern, line=door_line)

    assert result["visits"] == 1
    assert read_crossings(result) == [("in", 2.1)]
    assert result["inputs"]["door"]["seconds"] == 6
    assert not result["partial"]


def test_files_with_different_rotation_are_rejected(write_split_recording, video, run_count):
    directory = write_split_recording("mp4")
    video.write_video(rotation=90).rename(directory / "yard.mp4")

    with pytest.raises(UserError, match=r"yard\.mp4 differs from .*door_9\.mp4"):
        run_count(input=directory)
