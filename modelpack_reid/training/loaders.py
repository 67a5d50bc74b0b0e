"""Construction of the training batches from samples: a stream of crops, a stream of frames, or both."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from modelpack_reid.data.augmentation.augmenter import Augmenter
from modelpack_reid.data.batches import Batch, CropBatchBuilder, FrameBatchBuilder
from modelpack_reid.data.negatives import KnownNegatives
from modelpack_reid.data.samplers import (
    BatchSampler,
    EpochOrder,
    SyntheticMixSampler,
    make_balanced_order,
    make_identity_order,
)
from modelpack_reid.data.samples import Sample
from modelpack_reid.data.targets import get_cell_grid
from modelpack_reid.errors import UserError
from modelpack_reid.hosts import SINGLE_HOST, Host
from modelpack_reid.training.config import LoaderConfig
from modelpack_reid.training.drop_path import DropPathSampler

DATASET_BALANCE_STRENGTH = 0.5
"""Frame datasets are sampled in proportion to the square root of their sizes, so that a long video cannot dominate."""


@dataclass(frozen=True)
class TrainingLoader:
    """Builds the batch of any step, as a function of the step index and the seed only.

    The trainer holds no reference to a loader between calls of `fit`. To train on new labels, create a loader from the
    relabelled samples and pass its `build_batch` to the next call.
    """

    crops: CropBatchBuilder | None = None
    frames: FrameBatchBuilder | None = None
    drop_path: DropPathSampler | None = None

    @property
    def steps_per_epoch(self) -> int:
        """Steps in one pass over the longer stream."""
        return max(builder.sampler.steps_per_epoch for builder in (self.crops, self.frames) if builder)

    def build_batch(self, step: int, host: Host = SINGLE_HOST) -> Batch:
        """Return the arrays of both streams for `host`'s part of the 0-based `step`."""
        batch: Batch = {}
        if self.crops:
            batch |= self.crops.build_batch(step, host)
            if self.drop_path:
                batch_size = self.crops.sampler.batch_size
                branch_scales = self.drop_path.sample_branch_scales(step, batch_size)
                batch["crop_branch_scales"] = branch_scales[host.get_batch_slice(batch_size)]
        if self.frames:
            batch |= self.frames.build_batch(step, host)
        return batch


def create_identity_batch_builder(
    crops: Sequence[Sample],
    config: LoaderConfig,
    *,
    images_per_identity: int,
    generated_fraction: float = 0.0,
    model_labelled_frames: Sequence[Sample] = (),
) -> CropBatchBuilder:
    """Create the crop stream of an embedder, with batches of P identities by K images.

    Args:
        crops: Each has an identity. Identities are indexed in the order of their first real crop.
        config: `batch_size` is P * K.
        images_per_identity: K.
        generated_fraction: The fraction of each batch for the crops that are marked as generated, if there are any.
        model_labelled_frames: The tracker's frames from which some crops were extracted. Two of their tracks count as
            different people only if they appear in one frame.

    Raises:
        UserError: If a batch is not two or more whole identities.
    """
    if config.batch_size % images_per_identity or config.batch_size < 2 * images_per_identity:
        raise UserError(
            f"--batch-size={config.batch_size} does not hold two or more whole identities of "
            f"--images-per-identity={images_per_identity}. Set it to a multiple of {images_per_identity}, "
            f"and to at least {2 * images_per_identity}."
        )

    crops = _sort_real_first(crops)
    identity_indices: dict[str | None, int] = {}
    targets = [identity_indices.setdefault(crop.identity, len(identity_indices)) for crop in crops]
    epoch_order = make_identity_order(targets[: _count_real(crops)], images_per_identity)
    known_negatives = KnownNegatives(model_labelled_frames, identity_indices) if model_labelled_frames else None
    return _create_crop_batch_builder(crops, targets, epoch_order, config, generated_fraction, known_negatives)


def create_class_batch_builder(
    crops: Sequence[Sample], config: LoaderConfig, *, class_indices: Mapping[str, int], generated_fraction: float = 0.0
) -> CropBatchBuilder:
    """Create the crop stream of a classifier, in which all classes are sampled equally often."""
    crops = _sort_real_first(crops)
    targets = [class_indices[crop.label or ""] for crop in crops]
    epoch_order = make_balanced_order(targets[: _count_real(crops)], strength=1)
    return _create_crop_batch_builder(crops, targets, epoch_order, config, generated_fraction)


def create_frame_batch_builder(
    frames_by_dataset: Sequence[Sequence[Sample]],
    config: LoaderConfig,
    *,
    class_indices: Mapping[str, int],
    cell_strides: tuple[int, ...],
    is_assignment_dynamic: bool,
) -> FrameBatchBuilder:
    """Create the frame stream of a detector from the training frames of each dataset."""
    frames = [frame for dataset_frames in frames_by_dataset for frame in dataset_frames]
    dataset_indices = [index for index, dataset_frames in enumerate(frames_by_dataset) for _ in dataset_frames]
    epoch_order = make_balanced_order(dataset_indices, strength=DATASET_BALANCE_STRENGTH)
    return FrameBatchBuilder(
        frames,
        class_indices,
        grid=get_cell_grid(config.image_shape, cell_strides),
        is_assignment_dynamic=is_assignment_dynamic,
        sampler=BatchSampler(epoch_order, config.batch_size, config.seed),
        augmenter=Augmenter(config.augmentation),
        cache_bytes=config.cache_bytes,
        seed=config.seed,
    )


def require_positive_pairs(image_counts: Collection[int]) -> None:
    """Raise `UserError` unless a triplet can be formed, given the number of real images of each training identity."""
    if len(image_counts) < 2:
        raise UserError(
            "The training split has fewer than two identities. Add identities, or use --task=detect for boxes only."
        )
    if max(image_counts) < 2:
        raise UserError("No training identity has two images, so there is no positive pair to train on. Add images.")


def _sort_real_first(crops: Sequence[Sample]) -> list[Sample]:
    return sorted(crops, key=lambda crop: crop.is_generated)


def _count_real(crops: Sequence[Sample]) -> int:
    return sum(not crop.is_generated for crop in crops)


def _create_crop_batch_builder(
    crops: Sequence[Sample],
    targets: list[int],
    epoch_order: EpochOrder,
    config: LoaderConfig,
    generated_fraction: float,
    known_negatives: KnownNegatives | None = None,
) -> CropBatchBuilder:
    """Create a crop stream. The real crops come first, and `epoch_order` covers only those."""
    real_count = _count_real(crops)
    if real_count == len(crops):
        sampler = BatchSampler(epoch_order, config.batch_size, config.seed)
    else:
        sampler = SyntheticMixSampler(
            epoch_order,
            config.batch_size,
            config.seed,
            identities=targets,
            real_count=real_count,
            generated_fraction=generated_fraction,
        )
    return CropBatchBuilder(
        crops,
        targets,
        shape=config.image_shape,
        sampler=sampler,
        augmenter=Augmenter(config.augmentation),
        cache_bytes=config.cache_bytes,
        seed=config.seed,
        known_negatives=known_negatives,
    )
