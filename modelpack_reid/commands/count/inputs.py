"""Opening the `--input` values, each with its name, clock, region of interest, lines and zones."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from modelpack_reid.commands.count.geometry_checks import check_camera_geometry, check_pixel_units, check_roi
from modelpack_reid.commands.count.option_types import PerInputValue, append_input_name
from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.counting.camera import CameraConfig, InputClock
from modelpack_reid.counting.geometry import DEFAULT_ANCHOR, Boundary
from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.video.addresses import InputAddress, parse_input_addresses
from modelpack_reid.video.factory import open_source
from modelpack_reid.video.source import FrameSource
from modelpack_reid.video.spans import FootageSpan
from modelpack_reid.vision.types import Box

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.05


@dataclass(frozen=True)
class CountInput:
    """An open frame source, with the options that apply to it.

    Attributes:
        start_override: The value of `--start`, if any.
        boundaries: The lines and zones, under the names that the results give them.
    """

    name: str
    source: FrameSource
    start_override: datetime | None
    roi: Box | None
    boundaries: tuple[Boundary, ...]
    anchor: str = DEFAULT_ANCHOR

    @property
    def start_datetime(self) -> datetime | None:
        """The wall-clock time of timestamp 0, if it is known."""
        return self.start_override or self.source.start_datetime

    @cached_property
    def clock(self) -> InputClock:
        """The conversion of this input's timestamps for the results."""
        return InputClock(self.source.has_timestamps, lambda: self.start_datetime)

    @cached_property
    def camera(self) -> CameraConfig:
        """The geometry. It requires `source.is_ready`, since a stream that is down has no frame shape yet."""
        return CameraConfig(
            self.name, self.source.shape, self.source.frame_rate, self.roi, self.boundaries, self.anchor
        )

    def get_footage_spans(self, first_frame: int, last_frame: int) -> list[FootageSpan]:
        """Identify frames by their content and the region of interest, since another region has other visits."""
        spans = self.source.get_footage_spans(first_frame, last_frame)
        region = self.camera.crop_region
        region_hash = compute_hash(repr(region).encode()) if region else 0
        return [span._replace(fingerprint=span.fingerprint ^ region_hash) for span in spans]


def open_inputs(settings: CountSettings) -> list[CountInput]:
    """Open all inputs and validate their flags, so that an error is reported before any model is loaded.

    Returns:
        The inputs, of which at least one is ready; all, for `--preview`. A stream that is down keeps reconnecting
        until `stop_inputs` is called.
    """
    addresses = parse_input_addresses(settings.input)
    _check_per_input_options(settings, list(addresses))

    inputs: list[CountInput] = []
    try:
        for name, address in addresses.items():
            inputs.append(_open_input(name, address, settings))
        _wait_until_ready(inputs, required_count=len(inputs) if settings.preview else 1)
        for count_input in inputs:
            _check_input(count_input, settings)
    except BaseException:
        stop_inputs(inputs)
        raise
    return inputs


def stop_inputs(inputs: Iterable[CountInput]) -> None:
    """Stop the reader threads of the live inputs."""
    for count_input in inputs:
        count_input.source.stop()


def _check_per_input_options(settings: CountSettings, input_names: Sequence[str]) -> None:
    referenced_names = [
        option.input_name
        for options in (settings.boundaries, settings.start, settings.roi, settings.anchor)
        for option in options
    ]
    for name in referenced_names:
        if name is not None and name not in input_names:
            raise UserError(f"There is no input called {name}. The inputs are: {', '.join(input_names)}.")

    for option in settings.boundaries:
        boundary = option.value
        if option.input_name is None and len(input_names) > 1:
            raise UserError(
                f"With several inputs, the line or zone {boundary.name} must name its input, as in "
                f"{boundary.name}@{input_names[0]}:..."
            )
        check_pixel_units(boundary)


def _open_input(name: str, address: InputAddress, settings: CountSettings) -> CountInput:
    boundaries = _select_boundaries(settings.boundaries, name)
    if address.is_single_image and not settings.preview:
        raise UserError(f"{address.label} is one image. Give its directory, or use `predict` to detect people in it.")

    source = open_source(
        address,
        name=name,
        reconnect_seconds=settings.reconnect,
        frame_rate=settings.frame_rate,
        fallback_frame_rate=settings.fps,
    )
    if settings.truth:
        source.ground_truth_file = File(str(settings.truth))
    return CountInput(
        name,
        source,
        start_override=_select_value(settings.start, name),
        roi=_select_value(settings.roi, name),
        boundaries=boundaries,
        anchor=_select_value(settings.anchor, name) or settings.default_anchor,
    )


def _select_boundaries(options: Sequence[PerInputValue[Boundary]], input_name: str) -> tuple[Boundary, ...]:
    """Return the lines and zones of one input. A name that another input also uses becomes NAME@INPUT."""
    name_counts = Counter(option.value.name for option in options)
    boundaries: dict[str, Boundary] = {}
    for option in options:
        if option.input_name not in (None, input_name):
            continue

        name = option.value.name
        if name in boundaries:
            raise UserError(f"Two lines or zones of {input_name} share the name {name}. Give them distinct names.")
        result_name = name if name_counts[name] == 1 else append_input_name(name, option.input_name)
        boundaries[name] = replace(option.value, name=result_name)
    return tuple(boundaries.values())


def _select_value[Value](options: Sequence[PerInputValue[Value]], input_name: str) -> Value | None:
    """Return the last value that names this input, or else the last that names none."""
    values_by_input = {option.input_name: option.value for option in options}
    return values_by_input.get(input_name, values_by_input.get(None))


def _wait_until_ready(inputs: Sequence[CountInput], required_count: int) -> None:
    """Wait until `required_count` inputs are ready, or raise `UserError` once too many have failed for that."""
    while sum(count_input.source.is_ready for count_input in inputs) < required_count:
        failed_inputs = [
            count_input
            for count_input in inputs
            if count_input.source.failure_reason and not count_input.source.is_ready
        ]
        if len(inputs) - len(failed_inputs) < required_count:
            failed_input = failed_inputs[0]
            raise UserError(f"{failed_input.name} cannot be read as video: {failed_input.source.failure_reason}.")
        time.sleep(POLL_INTERVAL_SECONDS)


def _check_input(count_input: CountInput, settings: CountSettings) -> None:
    source = count_input.source
    if source.is_ready and settings.preview:
        check_roi(count_input.camera)  # Misplaced lines and zones are drawn, so that the user can correct them.
    elif source.is_ready:
        check_camera_geometry(count_input.camera)

    if not source.has_timestamps:
        if count_input.start_datetime or settings.begin or settings.end or settings.interval:
            raise UserError(
                f"{source} has no timestamps, which --start, --begin, --end and --interval need. Give its --frame-rate."
            )
        logger.info(f"{source} has no timestamps, so the results have no times. Give --frame-rate to add them.")
    for warning in source.warnings:
        logger.warning(f"{count_input.name}: {warning}")

    # A preview needs only the frame at --begin.
    max_seconds = settings.begin + 1 if settings.preview else settings.end
    source.measure_duration(max_seconds or math.inf)
    if source.duration is not None and settings.begin >= source.duration:
        raise UserError(
            f"--begin={settings.begin:g} is past the end of {count_input.name}, which lasts {source.duration:.1f} s."
        )
