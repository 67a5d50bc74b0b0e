"""Construction of training batches as NumPy arrays. A batch depends only on the seed and the step."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.data.augmentation.augmenter import MOSAIC_FRAME_COUNT, AnnotatedFrame, AugmentationConfig, Augmenter
from modelpack_reid.data.image_cache import ImageCache
from modelpack_reid.data.negatives import KnownNegatives
from modelpack_reid.data.parallel import create_shared_array
from modelpack_reid.data.samplers import BatchSampler
from modelpack_reid.data.samples import Sample
from modelpack_reid.data.targets import IGNORED_CLASS, CellGrid, encode_candidates, encode_targets
from modelpack_reid.hosts import SINGLE_HOST, Host
from modelpack_reid.vision.images import FrameCrop, pad_to_shape, resize_image, resize_to_fit
from modelpack_reid.vision.types import ImageArray, Shape

Batch = dict[str, NDArray[Any]]

# These separate the random streams of crops and of frames, which have the same seed and step.
CROP_STREAM_ID = 1
FRAME_STREAM_ID = 2


class CropBatchBuilder:
    """Builds batches of augmented crops, for an embedder or a classifier.

    Args:
        samples: The training crops.
        targets: The identity index or class index of each sample.
        shape: Height and width to which each crop is resized.
        cache_bytes: The memory budget for decoded images.
        known_negatives: Required if some identities are model-labelled.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        targets: Sequence[int],
        *,
        shape: Shape,
        sampler: BatchSampler,
        augmenter: Augmenter,
        cache_bytes: int,
        seed: int,
        known_negatives: KnownNegatives | None = None,
    ) -> None:
        self.shape = shape
        self.sampler = sampler
        self.augmenter = augmenter
        self._targets = np.array(targets, np.int32)
        self._seed = seed
        self._known_negatives = known_negatives

        def load_crop(index: int) -> ImageArray:
            return resize_image(samples[index].image_source.load_image(), shape)

        self._cache = ImageCache(load_crop, len(samples), shape, cache_bytes)

        # Consecutive crops of one frame share a decode. In shuffled order, each would decode its whole frame.
        frame_crops = [index for index, sample in enumerate(samples) if isinstance(sample.image_source, FrameCrop)]
        self._cache.preload(frame_crops)

    def build_batch(self, step: int, host: Host = SINGLE_HOST) -> Batch:
        """Return `host`'s slice of the batch of `step`.

        Returns:
            `crops`, uint8 `[batch, height, width, 3]`, and `crop_targets`, int32 `[batch]`. With `known_negatives`,
            also `crop_negative_mask`, `[batch, identities]`: the identities known to differ from each crop's.
        """
        indices = []
        crops = []
        for index, rng in _iterate_batch_items(self.sampler, self._seed, step, CROP_STREAM_ID, host):
            indices.append(index)
            crops.append(self.augmenter.augment_crop(self._cache[index], rng))

        targets = self._targets[indices]
        batch: Batch = {"crops": np.stack(crops), "crop_targets": targets}
        if self._known_negatives is not None:
            batch["crop_negative_mask"] = self._known_negatives.compute_mask(targets)
        return batch

    def copy_with_augmentation(self, config: AugmentationConfig) -> Self:
        """Return a builder that has other augmentations and shares this one's image cache."""
        builder = copy(self)
        builder.augmenter = Augmenter(config)
        return builder


class FrameBatchBuilder:
    """Builds batches of letterboxed, augmented frames with their detection targets.

    Args:
        samples: The training frames.
        class_indices: The index of each class, by name. Several names may have the same index.
        grid: The detector's cells. Each frame is letterboxed to its `frame_shape`.
        is_assignment_dynamic: Whether the training step assigns boxes to cells, among candidates that a batch lists.
        cache_bytes: The memory budget for decoded images.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        class_indices: Mapping[str, int],
        *,
        grid: CellGrid,
        sampler: BatchSampler,
        augmenter: Augmenter,
        cache_bytes: int,
        seed: int,
        is_assignment_dynamic: bool = False,
    ) -> None:
        self.shape = grid.frame_shape
        self.sampler = sampler
        self.augmenter = augmenter
        self._samples = samples
        self._class_indices = class_indices
        self._class_count = max(class_indices.values()) + 1
        self._seed = seed

        self._encode_targets: Callable[..., Batch] = partial(encode_targets, grid=grid)
        if is_assignment_dynamic:
            max_box_count = MOSAIC_FRAME_COUNT * max(1, *(len(sample.annotations) for sample in samples))
            self._encode_targets = partial(encode_candidates, grid=grid, max_box_count=max_box_count)

        # The worker that caches a frame also records its xyxy scale, which the other workers need for its boxes.
        self._box_scales = create_shared_array((len(samples), 4), np.float64)
        self._cache = ImageCache(self._load_letterboxed_image, len(samples), self.shape, cache_bytes)

        # A mosaic combines only frames that have the same labelled classes.
        self._indices_by_labelled_classes = defaultdict(list)
        for index, sample in enumerate(samples):
            self._indices_by_labelled_classes[sample.labelled_classes].append(index)

    def build_batch(self, step: int, host: Host = SINGLE_HOST) -> Batch:
        """Return `host`'s slice of the batch of `step`.

        Returns:
            `frames`, uint8 `[batch, height, width, 3]`; `frame_class_mask`, float32 `[batch, classes]`, which is 1 for
            the classes that a frame labels exhaustively; and the arrays of `encode_targets` or
            `encode_candidates`, with a batch axis.
        """
        items = _iterate_batch_items(self.sampler, self._seed, step, FRAME_STREAM_ID, host)
        examples = [self._build_example(index, rng) for index, rng in items]
        return {key: np.stack([example[key] for example in examples]) for key in examples[0]}

    def copy_with_augmentation(self, config: AugmentationConfig) -> Self:
        """Return a builder that has other augmentations and shares this one's image cache."""
        builder = copy(self)
        builder.augmenter = Augmenter(config)
        return builder

    def _build_example(self, index: int, rng: np.random.Generator) -> Batch:
        labelled_classes = self._samples[index].labelled_classes or ()
        mosaic_candidates = self._indices_by_labelled_classes[labelled_classes]

        def sample_mosaic_frame() -> AnnotatedFrame:
            return self._load_frame(mosaic_candidates[rng.integers(len(mosaic_candidates))])

        frame = self.augmenter.augment_frame(self._load_frame(index), sample_mosaic_frame, rng)
        targets = self._encode_targets(frame.boxes, frame.classes)

        class_mask = np.zeros(self._class_count, np.float32)
        class_mask[[self._class_indices[name] for name in labelled_classes]] = 1
        return {"frames": frame.image, "frame_class_mask": class_mask, **targets}

    def _load_frame(self, index: int) -> AnnotatedFrame:
        """Return the letterboxed frame at `index`. Occluded objects and ignore regions get `IGNORED_CLASS`."""
        sample = self._samples[index]
        image = self._cache[index]  # This sets `self._box_scales[index]`.

        annotations = (*sample.annotations, *sample.ignore_regions)
        boxes = np.array([annotation.box for annotation in annotations]).reshape(-1, 4)
        boxes = (boxes * self._box_scales[index]).astype(np.float32)

        classes = [
            IGNORED_CLASS if annotation.is_occluded else self._class_indices[annotation.label or ""]
            for annotation in sample.annotations
        ]
        classes += [IGNORED_CLASS] * len(sample.ignore_regions)
        return AnnotatedFrame(image, boxes, np.array(classes))

    def _load_letterboxed_image(self, index: int) -> ImageArray:
        image = self._samples[index].image_source.load_image()
        resized = resize_to_fit(image, self.shape)

        scale_y, scale_x = np.divide(resized.shape[:2], image.shape[:2])
        self._box_scales[index] = (scale_x, scale_y, scale_x, scale_y)
        return pad_to_shape(resized, self.shape)


def _iterate_batch_items(
    sampler: BatchSampler, seed: int, step: int, stream_id: int, host: Host
) -> Iterator[tuple[int, np.random.Generator]]:
    """Yield the sample index and the random generator of each item in `host`'s slice of the batch of `step`.

    An item's generator does not depend on the number of hosts.
    """
    indices = sampler.get_indices(step)
    generators = np.random.default_rng([seed, step, stream_id]).spawn(len(indices))
    host_slice = host.get_batch_slice(len(indices))
    return zip(indices[host_slice].tolist(), generators[host_slice], strict=True)
