"""Estimation of a video's static background, on which a report draws its tracks."""

import numpy as np
from PIL import Image, ImageFilter

from modelpack_reid.vision.images import resize_to_fit
from modelpack_reid.vision.types import ImageArray

MAX_SAMPLED_FRAMES = 8
INITIAL_SAMPLING_INTERVAL = 8
"""In frames."""

MAX_SAMPLE_SHAPE = (128, 128)
MAX_OUTPUT_SHAPE = (640, 1000)

OUTPUT_CONTRAST = 0.6
OUTPUT_BRIGHTNESS_OFFSET = 100
BLUR_RADIUS = 0.7


class BackgroundEstimator:
    """Computes the per-pixel median of a few downscaled frames, sampled evenly from a video of unknown length."""

    def __init__(self, first_frame: ImageArray) -> None:
        self._output_shape = resize_to_fit(first_frame, MAX_OUTPUT_SHAPE).shape[:2]
        self._sampled_frames = [resize_to_fit(first_frame, MAX_SAMPLE_SHAPE)]
        self._frame_count = 0
        self._sampling_interval = INITIAL_SAMPLING_INTERVAL

    def should_sample_frame(self) -> bool:
        """Count one frame, and return whether to pass it to `add_frame`. Call this exactly once per frame."""
        self._frame_count += 1
        return self._frame_count % self._sampling_interval == 0

    def add_frame(self, frame: ImageArray) -> None:
        """Store `frame`. Above `MAX_SAMPLED_FRAMES`, drop every second stored frame and double the interval."""
        self._sampled_frames.append(resize_to_fit(frame, MAX_SAMPLE_SHAPE))
        if len(self._sampled_frames) > MAX_SAMPLED_FRAMES:
            self._sampled_frames = self._sampled_frames[::2]
            self._sampling_interval *= 2

    def render_image(self) -> Image.Image:
        """Return the background, lightened and blurred, at the largest size that fits `MAX_OUTPUT_SHAPE`."""
        median = np.median(self._sampled_frames, axis=0)
        lightened = (OUTPUT_CONTRAST * median + OUTPUT_BRIGHTNESS_OFFSET).astype(np.uint8)
        blurred = Image.fromarray(lightened).filter(ImageFilter.GaussianBlur(BLUR_RADIUS))

        height, width = self._output_shape
        return blurred.resize((width, height), Image.Resampling.BICUBIC)
