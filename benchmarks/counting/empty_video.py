"""The time to count mostly empty 1080p footage, against the time to decode it.

The footage repeats a two-minute segment. That is the median image of MOT16-09 with sensor noise, and then the first
`--active-seconds` of the sequence itself. Any further flags are passed to `count`.
"""

import shutil
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result, read_summary

FRAME_RATE = 30
SEGMENT_SECONDS = 120
STILL_CLIP_SECONDS = 2
NOISE_STD = 3
MEDIAN_FRAME_STEP = 35


def encode_clip(images: list[np.ndarray], path: Path) -> None:
    """Encode RGB images as H.264 at 4 Mbit/s without B-frames, as a surveillance camera does."""
    height, width, _ = images[0].shape
    with av.open(str(path), "w") as container:
        options = {"b": "4M", "preset": "veryfast", "bf": "0"}
        stream = container.add_stream("libx264", FRAME_RATE, options, width=width, height=height)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())


def write_footage(sequence_directory: Path, path: Path, minutes: int, active_seconds: int) -> None:
    """Write the footage as a raw H.264 stream, which is the concatenation of its clips."""
    image_paths = sorted(sequence_directory.glob("img1/*.jpg"))
    background = np.median([Image.open(image_path) for image_path in image_paths[::MEDIAN_FRAME_STEP]], axis=0)
    generator = np.random.default_rng(0)
    still_images = [
        (background + NOISE_STD * generator.standard_normal((*background.shape[:2], 1))).clip(0, 255).astype(np.uint8)
        for _ in range(STILL_CLIP_SECONDS * FRAME_RATE)
    ]

    encode_clip(still_images, path)
    segment = path.read_bytes() * ((SEGMENT_SECONDS - active_seconds) // STILL_CLIP_SECONDS)
    encode_clip([np.asarray(Image.open(image_path)) for image_path in image_paths[: active_seconds * FRAME_RATE]], path)
    segment += path.read_bytes()
    with path.open("wb") as file:
        for _ in range(60 * minutes // SEGMENT_SECONDS):
            file.write(segment)


def measure_decoding(path: Path) -> float:
    """Return the seconds that FFmpeg takes to decode every frame on all cores, with no colour conversion."""
    start_time = time.perf_counter()
    with av.open(str(path)) as container:
        container.streams.video[0].cctx.thread_type = "AUTO"
        for _ in container.decode(video=0):
            pass
    return time.perf_counter() - start_time


def main(arguments: list[str]) -> None:
    """Decode and count the footage, and print both times."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "sequence_directory", "the MOT16-09 directory")
    add_path_argument(parser, "output_directory", "a directory for the footage, which is reused, and the results")
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--active-seconds", type=int, default=4)
    options, count_flags = parser.parse_known_args(arguments)

    options.output_directory.mkdir(parents=True, exist_ok=True)
    path = options.output_directory / f"empty-{options.minutes}-{options.active_seconds}.h264"
    if not path.exists():
        write_footage(options.sequence_directory, path, options.minutes, options.active_seconds)

    count_directory = options.output_directory / "empty"
    shutil.rmtree(count_directory, ignore_errors=True)
    decoding_seconds = measure_decoding(path)
    process = run_command(
        "count", f"--input={path}", f"--frame-rate={FRAME_RATE}", *count_flags, f"--output={count_directory}"
    )
    summary = read_summary(count_directory)
    print_result(
        f"{options.minutes} minutes",
        decoding_seconds=decoding_seconds,
        counting_seconds=summary["processing_seconds"],
        process_seconds=process.seconds,
        visits=summary["visits"],
    )
