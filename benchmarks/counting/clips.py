"""The video files of the counting benchmarks, with their lines and their true crossings."""

import configparser
from dataclasses import dataclass
from pathlib import Path

import av
from PIL import Image

from benchmarks.harness.datasets import MOT_REPORT_SEQUENCES
from modelpack_reid.counting.geometry import Line


@dataclass(frozen=True)
class Clip:
    """A span of a video, in seconds. It has either `ground_truth` tracks, or the `true_crossings` of its one line."""

    name: str
    path: Path
    lines: tuple[Line, ...]
    begin: float = 0
    end: float | None = None
    ground_truth: Path | None = None
    true_crossings: str | None = None

    def format_flags(self) -> list[str]:
        """Return the flags of `count` for this clip."""
        flags = [f"--input={self.name}={self.path}", f"--begin={self.begin}"]
        flags += [f"--line={line.name}:{','.join(map(str, (*line.start, *line.end)))}" for line in self.lines]
        if self.end:
            flags.append(f"--end={self.end}")
        if self.ground_truth:
            flags.append(f"--truth={self.ground_truth}")
        return flags


def encode_video(image_paths: list[Path], frame_rate: int, path: Path) -> None:
    """Encode images as H.264 at high quality."""
    with Image.open(image_paths[0]) as image:
        width, height = image.size
    with av.open(str(path), "w") as container:
        encoder_options = {"crf": "20", "preset": "veryfast"}
        stream = container.add_stream("libx264", frame_rate, encoder_options, width=width, height=height)
        for image_path in image_paths:
            container.mux(stream.encode(av.VideoFrame.from_image(Image.open(image_path))))
        container.mux(stream.encode())


def prepare_clips(dataset_root: Path, video_directory: Path) -> list[Clip]:
    """Return the report clips. The MOTChallenge sequences are encoded into `video_directory` unless they are there."""
    video_directory.mkdir(parents=True, exist_ok=True)
    return [
        *(_prepare_mot_clip(dataset_root / "mot" / name, video_directory) for name in MOT_REPORT_SEQUENCES),
        Clip(
            "zara01",
            dataset_root / "zara01/video.avi",
            (Line("rightwards", (360, 576), (360, 0)),),
            begin=120,
            true_crossings="51 in, 50 out",
        ),
        Clip(
            "overhead",
            dataset_root / "overhead/test_1.mp4",
            (Line("down", (0, 150), (402, 150)),),
            true_crossings="7 in, 3 out",
        ),
        Clip(
            "doorway",
            dataset_root / "doorway/bus.avi",
            (Line("down", (0, 120), (320, 120)),),
            end=45,
            true_crossings="5 in, 5 out",
        ),
    ]


def _prepare_mot_clip(sequence_directory: Path, video_directory: Path) -> Clip:
    """Return a sequence with vertical lines at one, two and three quarters of its width."""
    parser = configparser.ConfigParser()
    parser.read(sequence_directory / "seqinfo.ini")
    frame_rate, width, height = (parser.getint("Sequence", key) for key in ("frameRate", "imWidth", "imHeight"))

    path = video_directory / f"{sequence_directory.name}.mp4"
    if not path.exists():
        encode_video(sorted(sequence_directory.glob("img1/*.jpg")), frame_rate, path)
    lines = tuple(Line(f"x{x}", (x, 0), (x, height)) for x in (width // 4, width // 2, 3 * width // 4))
    return Clip(sequence_directory.name, path, lines, ground_truth=sequence_directory / "gt/gt.txt")
