"""The interfaces of person detectors."""

from collections.abc import Sequence
from typing import Any, Protocol

from modelpack_reid.video.frame import Frame
from modelpack_reid.vision.detections import Detections
from modelpack_reid.vision.types import ImageArray


class Detector(Protocol):
    """Detects people in RGB images.

    Detection has two steps, so that worker threads can preprocess later frames while the model runs.

    Attributes:
        batch_size: The preferred number of inputs per call of `detect`.
    """

    batch_size: int

    def preprocess(self, image: ImageArray) -> Any:
        """Convert one `[height, width, 3]` uint8 RGB image to an input for `detect`. It must be thread-safe."""

    def detect(self, inputs: Sequence[Any]) -> list[Detections]:
        """Return the people in each preprocessed image.

        Boxes are xyxy, in the pixels of the original image. Scores are scaled by `scores.rescale_scores`, so
        detections below the detector's threshold are included, with scores below `CONFIDENT_SCORE`.
        """


class FrameDetector(Protocol):
    """Detects people in the frames of one camera, which it gets in order. It may keep state between them.

    Attributes:
        batch_size: The preferred number of inputs per call of `detect`.
    """

    batch_size: int

    def prepare_frame(self, frame: Frame) -> Any:
        """Convert a frame to an input for `detect`, or raise `UnreadableImageError`. It must be thread-safe."""

    def detect(self, inputs: Sequence[Any]) -> list[Detections]:
        """Return the people in each of the next frames, as `Detector.detect` does."""


class StatelessFrameDetector:
    """The `FrameDetector` that runs `detector` on the whole of every frame."""

    def __init__(self, detector: Detector) -> None:
        self.batch_size = detector.batch_size
        self._detector = detector

    def prepare_frame(self, frame: Frame) -> Any:
        """Decode and preprocess `frame`."""
        return self._detector.preprocess(frame.load_image())

    def detect(self, inputs: Sequence[Any]) -> list[Detections]:
        """Return the people in each frame."""
        return self._detector.detect(inputs)
