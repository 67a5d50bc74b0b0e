"""The frame source for a MOTChallenge sequence or a directory of images."""

from contextlib import suppress
from functools import cached_property, partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import median_low

from modelpack_reid.data.readers.mot import find_numbered_frames, read_frame_rate
from modelpack_reid.data.readers.tree import DatasetTree
from modelpack_reid.errors import UserError
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.mot import DETECTIONS_FILE, FRAME_DIRECTORY, GROUND_TRUTH_FILE
from modelpack_reid.video.frame import DEFAULT_FRAME_RATE, Frame
from modelpack_reid.video.ordering import get_natural_sort_key
from modelpack_reid.video.source import FrameGenerator, FrameSource
from modelpack_reid.video.spans import FootageSpan
from modelpack_reid.vision.images import ImageFile
from modelpack_reid.vision.types import ImageArray

FINGERPRINT_FRAME_COUNT = 256


class ImageSequenceSource(FrameSource):
    """Reads image files as frames.

    A MOTChallenge sequence keeps the frame numbers in its file names. The images of any other directory are numbered
    from 1, in natural sort order.

    Args:
        directory: The sequence, or the directory that directly contains the images.
        frame_rate: Frames per second. It overrides the rate in seqinfo.ini.
        fallback_frame_rate: Frames per second if neither gives one. Without any rate, `has_timestamps` is False.

    Attributes:
        image_files: The file of each frame, by ascending frame number.

    Raises:
        UserError: If `directory` has no images.
    """

    def __init__(
        self, directory: Path, frame_rate: float | None = None, *, fallback_frame_rate: float | None = None
    ) -> None:
        self._directory = directory
        tree = DatasetTree(directory)

        stated_frame_rate = read_frame_rate(tree)
        known_frame_rate = frame_rate or stated_frame_rate or fallback_frame_rate
        self.frame_rate = known_frame_rate or DEFAULT_FRAME_RATE
        self.has_timestamps = bool(known_frame_rate)

        is_mot_sequence = bool(stated_frame_rate) or (directory / FRAME_DIRECTORY).is_dir()
        if is_mot_sequence:
            numbered_names = sorted(find_numbered_frames(tree).items())
            if tree.has_file(GROUND_TRUTH_FILE):
                self.ground_truth_file = tree.get_file(GROUND_TRUTH_FILE)
            if tree.has_file(DETECTIONS_FILE):
                self.public_detections_file = tree.get_file(DETECTIONS_FILE)
        else:
            top_level_names = [name for name in tree.image_names if "/" not in name]
            numbered_names = list(enumerate(sorted(top_level_names, key=get_natural_sort_key), start=1))

        self.image_files = {number: tree.get_image_file(name) for number, name in numbered_names}
        if not self.image_files:
            raise UserError(
                f"{directory} has no images or videos at its top level. Give each subdirectory as an --input."
            )

        first_number = min(self.image_files)
        self.first_image = self.image_files[first_number].load_image()
        self.first_timestamp = (first_number - 1) / self.frame_rate
        self.duration = self.count_frames() / self.frame_rate

    def __str__(self) -> str:
        return str(self._directory)

    def read_frames(self, start_time: float) -> FrameGenerator:
        """Yield the frames from `start_time` seconds onwards. Each file is read only when its image is loaded."""
        # A sequence may contain only every Nth frame, under its original number.
        number_steps = [later - earlier for earlier, later in pairwise(self.image_files)]
        period = median_low(number_steps or [1]) / self.frame_rate

        for number, file in self.image_files.items():
            timestamp = (number - 1) / self.frame_rate
            # A frame with number 0 has a negative timestamp, and is included when reading from the start.
            if timestamp >= start_time or not start_time:
                yield Frame(number, timestamp, partial(self._load_image, file), period)

    def get_end_time(self) -> float:
        """Return the end of the last frame, in seconds."""
        return self.duration or 0.0

    def count_frames(self) -> int:
        """Return the number of the last frame."""
        return max(self.image_files)

    def get_footage_spans(self, first_frame: int, last_frame: int) -> list[FootageSpan]:
        """Return the inclusive range as one span of this sequence."""
        return [FootageSpan(self._fingerprint, max(first_frame, 0), last_frame)]

    @cached_property
    def _fingerprint(self) -> int:
        """A hash of the first frames, which is unchanged by copying, renaming or appending to the sequence."""
        file_hashes = []
        for file in islice(self.image_files.values(), FINGERPRINT_FRAME_COUNT):
            with suppress(OSError):  # An unreadable file is reported when its frame is loaded.
                file_hashes.append(file.compute_fingerprint())
        return compute_hash(repr(file_hashes).encode())

    def _load_image(self, file: ImageFile) -> ImageArray:
        image = file.load_image()
        if image.shape != self.first_image.shape:
            height, width = image.shape[:2]
            expected_height, expected_width = self.shape
            raise UserError(
                f"{file} differs in size from the first frame: expected {expected_width}x{expected_height} pixels, "
                f"got {width}x{height}. For a directory of person crops, use --detector=none."
            )
        return image
