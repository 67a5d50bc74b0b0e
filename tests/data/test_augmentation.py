"""Tests of augmentation probabilities, and of how boxes follow geometric transforms."""

import numpy as np
import pytest
from hypothesis import given, strategies

from modelpack_reid.data.augmentation.augmenter import AnnotatedFrame, AugmentationConfig, Augmenter
from modelpack_reid.data.augmentation.catalog import CATALOG_AUGMENTATIONS
from modelpack_reid.vision.images import resize_image

FRAME_SHAPE = FRAME_HEIGHT, FRAME_WIDTH = (96, 128)
RED, GREEN, BLUE = range(3)


def create_augmenter(probabilities):
    return Augmenter(AugmentationConfig(probabilities))


def draw_frame(boxes, classes, channels):
    """Return a black frame in which each box is filled with 255 in its colour channel."""
    image = np.zeros((*FRAME_SHAPE, 3), np.uint8)
    for (left, top, right, bottom), channel in zip(boxes, channels, strict=True):
        image[top:bottom, left:right, channel] = 255
    return AnnotatedFrame(image, np.array(boxes, np.float32), np.array(classes))


def test_augmenter_applies_transforms_independently_with_their_probabilities():
    crop = np.zeros((4, 4, 3), np.uint8)
    crop[:, 0, RED] = 255
    augmenter = create_augmenter({"Flip": 0.5, "ToGray": 0.2})

    crops = np.array([augmenter.augment_crop(crop, rng) for rng in np.random.default_rng(0).spawn(3000)])

    top_rows = crops[:, 0]
    is_flipped = top_rows[:, 0, RED] == 0
    is_gray = top_rows[..., GREEN].any(axis=1)
    assert is_flipped.mean() == pytest.approx(0.5, abs=0.025)
    assert is_gray.mean() == pytest.approx(0.2, abs=0.025)
    assert (is_flipped & is_gray).mean() == pytest.approx(0.1, abs=0.025)


@pytest.mark.parametrize(("name", "frame_count"), [("Flip", 1), ("ShiftScaleRotate", 1), ("Mosaic", 4)])
def test_geometric_transform_moves_boxes_and_leaves_no_object_without_a_box(name, frame_count):
    # The class of each box is its colour channel.
    frame = draw_frame(boxes=[(0, 10, 24, 60), (80, 40, 120, 90)], classes=[RED, BLUE], channels=[RED, BLUE])
    total_object_area = 24 * 50 + 40 * 50
    augmenter = create_augmenter({name: 1.0})

    for rng in np.random.default_rng(0).spawn(30):
        augmented = augmenter.augment_frame(frame, lambda: frame, rng)

        assert not np.array_equal(augmented.boxes, frame.boxes)
        is_object = augmented.image > 200
        is_outside_boxes = is_object.copy()
        for box, channel in zip(np.rint(augmented.boxes).astype(int), augmented.classes.astype(int), strict=True):
            left, top, right, bottom = box
            assert is_object[top:bottom, left:right, channel].mean() > 0.75
            is_outside_boxes[max(top - 2, 0) : bottom + 2, max(left - 2, 0) : right + 2, channel] = False

        # An object loses its box only if less than a fifth of it is visible.
        assert is_outside_boxes.sum() < 0.2 * total_object_area * frame_count


@given(
    left=strategies.integers(0, 80),
    top=strategies.integers(0, 80),
    width=strategies.integers(8, 60),
    height=strategies.integers(8, 60),
    seed=strategies.integers(0, 2**31),
)
def test_augmented_box_fits_its_object_and_stays_inside_the_frame(left, top, width, height, seed):
    box = (left, top, min(left + width, FRAME_WIDTH), min(top + height, FRAME_HEIGHT))
    frame = draw_frame(boxes=[box], classes=[7], channels=[RED])
    augmenter = create_augmenter({"Flip": 0.5, "ShiftScaleRotate": 1})

    augmented = augmenter.augment_frame(frame, lambda: frame, np.random.default_rng(seed))

    rows, columns = np.nonzero((augmented.image[..., RED] > 127) & (augmented.image[..., GREEN] < 60))
    if len(augmented.boxes) == 0:
        assert len(rows) < 0.4 * width * height
        return

    [augmented_box] = augmented.boxes
    assert augmented.classes.tolist() == [7]
    assert (augmented_box >= 0).all()
    assert (augmented_box[2:] <= (FRAME_WIDTH, FRAME_HEIGHT)).all()
    np.testing.assert_allclose(augmented_box, [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], atol=3)


@pytest.mark.parametrize("spec", CATALOG_AUGMENTATIONS, ids=lambda spec: spec.name)
def test_catalog_transform_changes_images_repeatably_and_keeps_their_shape(spec):
    image = resize_image(np.random.default_rng(0).integers(30, 256, (12, 16, 3), np.uint8), FRAME_SHAPE)
    frame = AnnotatedFrame(image, np.float32([[40, 30, 80, 70]]), np.array([2]))
    augmenter = create_augmenter({spec.name: 1})

    def augment_frames():
        return [augmenter.augment_frame(frame, None, np.random.default_rng(seed)) for seed in range(3)]

    frames = augment_frames()
    crop = augmenter.augment_crop(image[:32, :40], np.random.default_rng(0))

    assert (crop.shape, crop.dtype) == ((32, 40, 3), np.uint8)
    assert any(not np.array_equal(augmented.image, image) for augmented in frames)
    assert any(2 in augmented.classes for augmented in frames)
    for augmented, repeated in zip(frames, augment_frames(), strict=True):
        assert (augmented.image.shape, augmented.image.dtype) == (image.shape, np.uint8)
        np.testing.assert_array_equal(augmented.image, repeated.image)
