"""The settings of `count`."""

import logging
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from modelpack_reid.commands.count.option_types import ANCHOR, DURATION, LINE, ROI, START_TIME, ZONE, PerInputValue
from modelpack_reid.commands.model_settings import ModelSettings
from modelpack_reid.commands.option_types import (
    ADDRESS,
    BOOLEAN,
    DETECTOR,
    PATH,
    PROBABILITY,
    TEXT,
    make_float_type,
    make_shape_type,
)
from modelpack_reid.commands.options import define_option
from modelpack_reid.counting.geometry import DEFAULT_ANCHOR, Boundary
from modelpack_reid.errors import UserError
from modelpack_reid.inference.model import Model
from modelpack_reid.io.urls import redact_url
from modelpack_reid.vision.types import Box, Shape

logger = logging.getLogger(__name__)

INPUT_GROUP = "Input"
DETECTOR_GROUP = "Detector"
COUNTING_GROUP = "Counting"
PEOPLE_GROUP = "People"

FRAME_RATE = make_float_type(0.01, 1000)
MIN_INTERVAL_SECONDS = 1
MAX_START_TIME_LEAD = timedelta(days=1)
"""How far `--start` may be in the future, since a camera may be in a later time zone than this host."""
EMBEDDER_HINT = (
    "Train one with `modelpack-reid train --dataset=CROPS`, or from this video: `modelpack-reid count "
    "--input=VIDEO --save-dataset=tracks`, then `modelpack-reid train --flagfile=flags/footage.flags --dataset=tracks`."
)


@dataclass(frozen=True)
class CountSettings(ModelSettings):
    """Count visits, line crossings and unique people in video."""

    input: tuple[str, ...] = define_option(
        (),
        ADDRESS,
        "A video, consecutive videos, a directory of frames, a MOT sequence, a camera or a URL; NAME=... names it.",
        repeatable=True,
    )
    output: Path | None = define_option(None, PATH, "The output directory; by default a new one under runs/.")
    preview: bool = define_option(
        False, BOOLEAN, "Only draw the first frame, and write a page for placing lines and zones."
    )
    video: bool = define_option(False, BOOLEAN, "Also write each input as an annotated video.")
    blur: bool = define_option(False, BOOLEAN, "Blur the detected people in --video.")

    fps: float | None = define_option(
        None,
        FRAME_RATE,
        "Frames to analyse per second; by default 5 for YOLOX and other resizable ONNX files, 10 for other detectors, "
        "or all if they have no timestamps or the boxes come from a file.",
        group=INPUT_GROUP,
    )
    frame_rate: float | None = define_option(
        None,
        FRAME_RATE,
        "The frame rate of an input with no timestamps: a raw stream, or images, for which it defaults to --fps.",
        group=INPUT_GROUP,
    )
    begin: float = define_option(0.0, DURATION, "The time in each input at which counting starts.", group=INPUT_GROUP)
    end: float | None = define_option(
        None, DURATION, "The time in each input at which counting ends.", group=INPUT_GROUP
    )
    start: tuple[PerInputValue[datetime], ...] = define_option(
        (), START_TIME, "The wall-clock time of the first frame.", group=INPUT_GROUP, repeatable=True
    )
    roi: tuple[PerInputValue[Box], ...] = define_option(
        (), ROI, "The region of interest; the rest of the frame is ignored.", group=INPUT_GROUP, repeatable=True
    )
    reconnect: float = define_option(
        60.0, DURATION, "The timeout for reconnecting to a camera or stream that is down.", group=INPUT_GROUP
    )

    detector: str | Model | None = define_option(
        None,
        DETECTOR,
        "The person detector: default (YOLOX); detr; motion; a run directory or export; an ONNX file or "
        "hf://OWNER/NAME/FILE; an Ultralytics .pt; a det.txt; public for each sequence's det.txt; or none if the "
        "inputs are crops.",
        group=DETECTOR_GROUP,
    )
    frame_shape: Shape | None = define_option(
        None,
        make_shape_type(64, 2048),
        "The maximum input size of a detector whose size is not fixed.",
        group=DETECTOR_GROUP,
    )
    motion: bool = define_option(
        True, BOOLEAN, "Combine the detector with background subtraction.", group=DETECTOR_GROUP
    )
    score_threshold: float | None = define_option(
        None, PROBABILITY, "The minimum score of a confident detection.", group=DETECTOR_GROUP
    )
    person_class: str | None = define_option(
        None,
        TEXT,
        "The detector's class for people, if it cannot be inferred from the class names.",
        group=DETECTOR_GROUP,
    )

    line: tuple[PerInputValue[Boundary], ...] = define_option(
        (), LINE, "Count crossings of a line; with several inputs, NAME@INPUT.", group=COUNTING_GROUP, repeatable=True
    )
    zone: tuple[PerInputValue[Boundary], ...] = define_option(
        (), ZONE, "Measure occupancy and dwell time in a polygon.", group=COUNTING_GROUP, repeatable=True
    )
    anchor: tuple[PerInputValue[str], ...] = define_option(
        (),
        ANCHOR,
        "The counted point of a box; center suits overhead cameras. By default feet, or center for --detector=motion.",
        group=COUNTING_GROUP,
        repeatable=True,
    )
    interval: float | None = define_option(
        None, DURATION, "The interval of the statistics; by default chosen from the duration.", group=COUNTING_GROUP
    )
    truth: Path | None = define_option(
        None, PATH, "A MOTChallenge gt.txt to score against; by default the sequence's own.", group=COUNTING_GROUP
    )

    threshold: float | None = define_option(
        None,
        make_float_type(0),
        "The maximum embedding distance between visits of one person; calibrated by default.",
        group=PEOPLE_GROUP,
    )
    memory: Path | None = define_option(
        None, PATH, "A file that stores identities between runs. It holds personal data.", group=PEOPLE_GROUP
    )
    forget_after: float | None = define_option(
        None, DURATION, "Remove people from --memory who have not been seen for this long.", group=PEOPLE_GROUP
    )
    save_people: bool = define_option(
        False, BOOLEAN, "Also write one crop per visit, in one directory per person.", group=PEOPLE_GROUP
    )
    save_dataset: Path | None = define_option(
        None, PATH, "A directory for the confident tracks, as a dataset for `train`.", group=PEOPLE_GROUP
    )

    def __post_init__(self) -> None:
        if not self.input:
            raise UserError("Give --input=PATH: a video, a directory of frames, a camera index or a stream URL.")
        if self.end is not None and self.end <= self.begin:
            raise UserError(
                f"--end={self.end:g} is not after --begin={self.begin:g}. Both are times from the start of the input."
            )
        if self.interval is not None and self.interval < MIN_INTERVAL_SECONDS:
            raise UserError(f"--interval={self.interval:g} is too short. The minimum is {MIN_INTERVAL_SECONDS} second.")
        if self.blur and not self.video:
            raise UserError("--blur needs --video.")
        if self.forget_after is not None and not self.memory:
            raise UserError("--forget-after needs --memory=FILE.")
        if self.truth and len(self.input) > 1:
            raise UserError(
                f"--truth applies to one input, but {len(self.input)} were given. "
                "Give them as MOTChallenge sequences, each with its own gt/gt.txt."
            )

        if self.model is None:
            self._reject_embedder_flags()
        if self.has_crop_inputs:
            self._reject_video_flags()

    @property
    def has_crop_inputs(self) -> bool:
        """Whether the inputs are person crops, each of which is one visit."""
        return self.detector == "none"

    @property
    def default_anchor(self) -> str:
        """The counted point without `--anchor`. The bottom of a blob is often a shadow, and not the feet."""
        return "center" if self.detector == "motion" else DEFAULT_ANCHOR

    @property
    def boundaries(self) -> tuple[PerInputValue[Boundary], ...]:
        """The lines, and then the zones."""
        return self.line + self.zone

    @property
    def output_directory(self) -> Path:
        """`output`, which the command always sets."""
        assert self.output is not None
        return self.output

    def check_start_times(self) -> None:
        """Warn about a `--start` in the future, or raise `UserError` if `--memory` would expire people by it."""
        for option in self.start:
            start_time = option.value
            now = datetime.now(start_time.tzinfo)
            if start_time - now <= MAX_START_TIME_LEAD:
                continue

            message = f"--start={start_time.isoformat()} is in the future: today is {now:%Y-%m-%d}."
            if self.memory:
                raise UserError(f"{message} Correct it, since --memory uses it to expire people.")
            logger.warning(message)

    def _reject_embedder_flags(self) -> None:
        is_given_by_flag = {
            "--memory": self.memory is not None,
            "--threshold": self.threshold is not None,
            "--save-people": self.save_people,
            "--detector=none": self.has_crop_inputs,
        }
        for flag, is_given in is_given_by_flag.items():
            if is_given:
                raise UserError(f"{flag} needs --model=PATH, a trained embedder. {EMBEDDER_HINT}")

    def _reject_video_flags(self) -> None:
        values_by_flag = {
            "--line": self.line,
            "--zone": self.zone,
            "--roi": self.roi,
            "--anchor": self.anchor,
            "--video": self.video,
            "--preview": self.preview,
            "--save-dataset": self.save_dataset,
            "--truth": self.truth,
        }
        for flag, value in values_by_flag.items():
            if value:
                raise UserError(f"{flag} needs video frames, but with --detector=none the inputs are crops. Remove it.")

        for address in self.input:
            redacted_address = redact_url(address)
            if redacted_address != address:
                raise UserError(f"--detector=none takes crop files, but --input={redacted_address} is a URL.")
