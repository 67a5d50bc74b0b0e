"""Creates the detector that a `--detector` value names."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Any

from modelpack_reid.detectors.background import BackgroundModel
from modelpack_reid.detectors.blobs import BlobDetector
from modelpack_reid.detectors.canvas import CanvasDetector
from modelpack_reid.detectors.detr import DETR_SCORE_THRESHOLD, compute_detr_input_shape, load_detr_model
from modelpack_reid.detectors.fusion import MotionFusion
from modelpack_reid.detectors.model import ModelDetector, get_tracking_threshold, is_trained_model
from modelpack_reid.detectors.mot_file import FootageProperties, MotFileDetector
from modelpack_reid.detectors.person_class import PERSON_CLASS_NAMES, find_person_class_index
from modelpack_reid.detectors.protocol import Detector, FrameDetector, StatelessFrameDetector
from modelpack_reid.detectors.ultralytics_yolo import UltralyticsDetector
from modelpack_reid.detectors.yolox import YOLOX_NAME, load_default_yolox
from modelpack_reid.errors import UserError
from modelpack_reid.exporting.cache import load_optimized_model
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.inference.model import Model
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import DETECTIONS_FILE
from modelpack_reid.io.paths import expand_path
from modelpack_reid.models.hub import HUB_URL_PREFIX, download_hub_model
from modelpack_reid.vision.types import Box, ImageArray, Shape

logger = logging.getLogger(__name__)

DEFAULT_DETECTOR = "default"
DETR_DETECTOR = "detr"
MOTION_DETECTOR = "motion"
PUBLIC_DETECTIONS = "public"
"""Selects the det.txt of each MOTChallenge sequence."""
MOT_FILE_SUFFIXES = (".txt", ".csv")
ULTRALYTICS_SUFFIX = ".pt"


def resolve_detector(detector: str | Model | None, embedder: Model | None) -> str | Model:
    """Return `detector` if it is given, else `embedder` if that can detect people, else `DEFAULT_DETECTOR`."""
    if detector is not None:
        return detector
    if embedder is None or "detect" not in embedder.card.architecture.signatures:
        return DEFAULT_DETECTOR
    if embedder.card.merged_classes:
        class_list = format_truncated_list(embedder.card.merged_classes)
        logger.info(f"The model detects {class_list} as one class, so the default detector is used.")
        return DEFAULT_DETECTOR
    return embedder


class DetectorFactory:
    """Creates one detector per input from one `--detector` value. A run or an export is loaded once for all of them.

    Args:
        detector: `default`, `detr`, `motion` or `public`; the path of a run, an export, a third-party ONNX file, an
            Ultralytics `.pt` file or a det.txt file; `hf://OWNER/NAME/FILE`; or a loaded model.
        score_threshold: Raw score from which a detection is confident. Each kind of detector has a default.
        person_class: Name of the person class, if it is not in `PERSON_CLASS_NAMES`.
        device: The device on which a model is loaded.
        precision: The precision in which a model is loaded.
        max_shape: Maximum input height and width of a detector whose input shape is free.
        detr_score_threshold: Threshold of DETR if `score_threshold` is None.

    Example:
        >>> detector = DetectorFactory("runs/site").create_detector(image.shape[:2])
        >>> [people] = detector.detect([detector.preprocess(image)])
    """

    def __init__(
        self,
        detector: str | Model,
        *,
        score_threshold: float | None = None,
        person_class: str | None = None,
        device: str = "auto",
        precision: str = "auto",
        max_shape: Shape | None = None,
        detr_score_threshold: float = DETR_SCORE_THRESHOLD,
    ) -> None:
        self._detector = detector
        self._score_threshold = score_threshold
        self._person_class = person_class
        self._device = device
        self._precision = precision
        self._max_shape = max_shape
        self._detr_score_threshold = detr_score_threshold

    @property
    def is_default(self) -> bool:
        """Whether the default detector is selected."""
        return self._detector == DEFAULT_DETECTOR

    @property
    def uses_mot_file(self) -> bool:
        """Whether the detections are precomputed, so that `create_mot_file_detector` must be called."""
        return self._detector == PUBLIC_DETECTIONS or self._is_file_with_suffix(*MOT_FILE_SUFFIXES)

    @property
    def name(self) -> str:
        """The detector's name in results. For the default, this loads YOLOX to see whether it is available."""
        if self.is_default:
            return DETR_DETECTOR if self._uses_detr else YOLOX_NAME
        return str(self._detector)

    @property
    def is_resizable(self) -> bool:
        """Whether the input shape is free, and so limited by `max_shape`. This loads the model."""
        return self._uses_detr or self.uses_canvas

    @property
    def uses_canvas(self) -> bool:
        """Whether the detector is a `CanvasDetector`. This loads the model."""
        return self._is_model and getattr(self._model.runtime, "is_resizable", False)

    @property
    def model_input_shape(self) -> Shape | None:
        """The fixed input height and width of a run or an export, which this loads; None for the other detectors."""
        if not self._is_model or self.is_resizable:
            return None
        return self._model.card.architecture.get_input_shape("detect")

    def create_frame_detector(
        self, first_image: ImageArray, roi: Box | None = None, *, use_motion: bool = True
    ) -> FrameDetector:
        """Create the detector of one camera, and run its model once so that no live frame waits for a compilation.

        Args:
            first_image: A frame of that camera.
            roi: The xyxy region in which to detect; the whole image by default.
            use_motion: Whether to combine a model's detections with background subtraction.
        """
        height, width, _ = first_image.shape
        background = BackgroundModel((height, width), roi or (0, 0, width, height))
        if self._detector == MOTION_DETECTOR:
            return BlobDetector(background)

        detector = self.create_detector((height, width), roi)
        detector.detect([detector.preprocess(first_image)])
        if not use_motion:
            return StatelessFrameDetector(detector)
        return MotionFusion(detector, background, is_calibrated=self._is_model and is_trained_model(self._model))

    def create_detector(self, image_shape: Shape, roi: Box | None = None) -> Detector:
        """Create a detector for single images of one shape.

        Args:
            image_shape: Height and width of the images.
            roi: The xyxy region in which to detect; the whole image by default.

        Raises:
            UserError: If the detector does not exist, cannot be loaded, or has no person class.
        """
        height, width = image_shape
        view = roi or (0, 0, width, height)

        if self._uses_detr:
            return self._create_detr_detector(view)
        if self._is_file_with_suffix(ULTRALYTICS_SUFFIX):
            return UltralyticsDetector(
                self._path,
                view,
                person_class=self._person_class,
                score_threshold=self._score_threshold,
                device=self._device,
            )

        model = self._model
        class_index = find_person_class_index(model.classes, self._person_class, self.name)
        score_threshold = self._score_threshold or get_tracking_threshold(model)
        if self.uses_canvas:
            runtime: Any = model.runtime
            return CanvasDetector(
                runtime,
                view,
                person_class_index=class_index,
                score_threshold=score_threshold,
                max_shape=self._max_shape,
            )
        return ModelDetector(model, view, person_class_index=class_index, score_threshold=score_threshold)

    def create_mot_file_detector(
        self, footage: FootageProperties, *, roi: Box | None = None, public_detections: File | None = None
    ) -> MotFileDetector:
        """Read the precomputed detections of one video.

        Args:
            footage: The video to which the detections must belong.
            roi: If given, only boxes whose centre is inside this xyxy region are kept.
            public_detections: The video's own det.txt, if it is a MOTChallenge sequence that has one.

        Raises:
            UserError: If the file is missing or malformed, or does not fit `footage`.
        """
        file = public_detections if self._detector == PUBLIC_DETECTIONS else File(str(self._path))
        if file is None:
            raise UserError(
                f"--detector=public needs a MOTChallenge sequence, but {footage.name} has no {DETECTIONS_FILE}."
            )
        return MotFileDetector(file, score_threshold=self._score_threshold, roi=roi, footage=footage)

    @property
    def _path(self) -> Path:
        assert isinstance(self._detector, str)
        return expand_path(self._detector)

    def _is_file_with_suffix(self, *suffixes: str) -> bool:
        return isinstance(self._detector, str) and self._path.suffix.lower() in suffixes and self._path.exists()

    def _create_detr_detector(self, view: Box) -> Detector:
        if self._person_class and self._person_class.casefold() not in PERSON_CLASS_NAMES:
            raise UserError(
                f"--person-class={self._person_class}: DETR detects only people. "
                "Omit the flag, or give a --detector that has this class."
            )
        model = load_detr_model(compute_detr_input_shape(view, self._max_shape), self._device, self._precision)
        score_threshold = self._score_threshold or self._detr_score_threshold
        return ModelDetector(model, view, person_class_index=0, score_threshold=score_threshold)

    @property
    def _uses_detr(self) -> bool:
        return self._detector == DETR_DETECTOR or (self.is_default and self._default_model is None)

    @property
    def _is_model(self) -> bool:
        """Whether `_model` applies."""
        is_other_kind = self.uses_mot_file or self._is_file_with_suffix(ULTRALYTICS_SUFFIX)
        return not (is_other_kind or self._detector == MOTION_DETECTOR or self._uses_detr)

    @cached_property
    def _default_model(self) -> Model | None:
        return load_default_yolox(self._device, self._precision)

    @cached_property
    def _model(self) -> Model:
        """The run, export, ONNX file or loaded model, after checking that it can detect."""
        if isinstance(self._detector, Model):
            model = self._detector
        elif self.is_default and self._default_model:
            model = self._default_model
        else:
            model = load_optimized_model(self._find_model_path(), device=self._device, precision=self._precision)

        model.card.architecture.require_signature("detect")
        if model.card.merged_classes:
            class_list = format_truncated_list(model.card.merged_classes)
            logger.warning(f"{self._detector} detects {class_list} as one class, so all of them count as people.")
        return model

    def _find_model_path(self) -> Path:
        if self.name.startswith(HUB_URL_PREFIX):
            return download_hub_model(self.name)
        if not self._path.exists():
            raise UserError(
                f"--detector={self._detector} does not exist. Expected a path, hf://OWNER/NAME/FILE, default, detr or "
                "none; count also accepts motion and public."
            )
        return self._path
