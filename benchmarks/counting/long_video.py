"""Time per frame and memory of `count` over 100,000 frames, which shows whether either grows with the input.

The video is a MOTChallenge sequence that is played forwards and backwards repeatedly, with its public detections.
Any further flags are passed to `count`.
"""

import os
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import psutil

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.processes import REPOSITORY_ROOT
from benchmarks.harness.results import print_result
from modelpack_reid.io.mot import NO_TRACK_ID, read_mot_detections
from modelpack_reid.video.image_sequence import ImageSequenceSource

SEGMENT_COUNT = 10
SAMPLE_INTERVAL_SECONDS = 0.2

TAIL_BYTES = 200
"""Enough of the end of a track file to contain a complete row."""


class ProgressSample(NamedTuple):
    """The last frame that `count` has written, with the `time.perf_counter()` and its resident memory at that time."""

    frame_number: int
    time: float
    memory_mb: float


def encode_cycle(source: ImageSequenceSource, frame_numbers: list[int], path: Path) -> None:
    """Encode the frames with the given numbers as H.264, without B-frames."""
    height, width = source.shape
    with av.open(str(path), "w") as container:
        encoder_options = {"preset": "ultrafast", "crf": "30"}
        stream = container.add_stream(
            "libx264", Fraction(source.frame_rate), encoder_options, width=width, height=height
        )
        for number in frame_numbers:
            frame = av.VideoFrame.from_ndarray(source.image_files[number].load_image(), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def repeat_video(cycle_path: Path, frame_rate: float, frame_count: int, path: Path) -> None:
    """Write `frame_count` frames by repeating the packets of `cycle_path`, without encoding them again."""
    with av.open(str(cycle_path)) as cycle, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(cycle.streams.video[0])
        payloads = [bytes(packet) for packet in cycle.demux(video=0) if packet.size]
        for index in range(frame_count):
            packet = av.Packet(payloads[index % len(payloads)])
            packet.pts = index
            packet.dts = index
            packet.time_base = 1 / Fraction(frame_rate)
            packet.stream = stream
            container.mux(packet)


def repeat_detections(source: ImageSequenceSource, frame_numbers: list[int], frame_count: int, path: Path) -> None:
    """Write a det.txt for `frame_count` frames that cycle through the public detections of `frame_numbers`."""
    detections = read_mot_detections(source.public_detections_file)
    top_left_corners = detections.boxes[:, :2] + 1
    track_ids = np.full(len(detections.scores), NO_TRACK_ID)
    rows = np.column_stack([track_ids, top_left_corners, detections.sizes, detections.scores])
    cycle_rows = [rows[detections.frame_numbers == number] for number in frame_numbers]

    numbered_rows = [
        np.insert(cycle_rows[index % len(cycle_rows)], 0, values=index + 1, axis=1) for index in range(frame_count)
    ]
    np.savetxt(path, np.concatenate(numbered_rows), fmt="%.7g", delimiter=",")


def read_last_frame_number(tracks_path: Path) -> int:
    """Return the frame number of the last complete row of a growing track file, or 0 if it is still too short."""
    if not tracks_path.exists() or tracks_path.stat().st_size < TAIL_BYTES:
        return 0
    with tracks_path.open("rb") as file:
        file.seek(-TAIL_BYTES, os.SEEK_END)
        *_, last_row, _incomplete_row = file.read().split(b"\n")
    frame_number, _, _ = last_row.partition(b",")
    return int(frame_number)


def sample_progress(flags: list[str], tracks_path: Path, frame_count: int) -> list[ProgressSample]:
    """Run `count`, and sample its progress and memory while it is between its first and its last frame."""
    command = [sys.executable, "-m", "modelpack_reid", "count", *flags]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, cwd=REPOSITORY_ROOT)
    samples = []
    while process.poll() is None:
        frame_number = read_last_frame_number(tracks_path)
        if 0 < frame_number < frame_count:
            samples.append(ProgressSample(frame_number, time.perf_counter(), process.memory_info().rss / 1e6))
        time.sleep(SAMPLE_INTERVAL_SECONDS)

    if process.returncode:
        raise SystemExit(f"`count` exited with status {process.returncode}.")
    return samples


def main(arguments: list[str]) -> None:
    """Print the time per frame and the peak memory of each tenth of the run."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "sequence_directory", "a MOTChallenge sequence with det/det.txt")
    parser.add_argument("--frames", type=int, default=100_000)
    options, count_flags = parser.parse_known_args(arguments)

    source = ImageSequenceSource(options.sequence_directory)
    cycle_frame_numbers = [*source.image_files, *reversed(source.image_files)]
    with tempfile.TemporaryDirectory() as directory:
        cycle_path = Path(directory, "cycle.mkv")
        video_path = Path(directory, "long.mkv")
        detections_path = Path(directory, "det.txt")
        output_directory = Path(directory, "results")

        encode_cycle(source, cycle_frame_numbers, cycle_path)
        repeat_video(cycle_path, source.frame_rate, options.frames, video_path)
        repeat_detections(source, cycle_frame_numbers, options.frames, detections_path)

        flags = [*count_flags, f"--input={video_path}", f"--detector={detections_path}", f"--output={output_directory}"]
        samples = sample_progress(flags, output_directory / "tracks" / "long.txt", options.frames)

    if len(samples) < 2 * SEGMENT_COUNT:
        raise SystemExit(f"Expected at least {2 * SEGMENT_COUNT} samples, got {len(samples)}. Increase --frames.")

    for indices in np.array_split(np.arange(len(samples)), SEGMENT_COUNT):
        first = samples[indices[0]]
        last = samples[indices[-1]]
        print_result(
            f"to frame {last.frame_number}",
            milliseconds_per_frame=1000 * (last.time - first.time) / (last.frame_number - first.frame_number),
            memory_mb=max(samples[index].memory_mb for index in indices),
        )
