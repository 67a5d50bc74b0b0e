"""Resolution of the settings against the data: the task, the splits, the loss, the model card and the loader.

This module imports no framework, so that `inspect` can use it.
"""

import gc
import json
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from modelpack_reid.commands.train import defaults
from modelpack_reid.commands.train.frame_defaults import apply_frame_defaults
from modelpack_reid.commands.train.network_defaults import apply_network_defaults, require_supported_flags
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.augmentation.augmenter import AugmentationConfig
from modelpack_reid.data.augmentation.core import AugmentationTarget
from modelpack_reid.data.augmentation.pipeline_file import read_pipeline_file
from modelpack_reid.data.augmentation.validation import validate_pipeline
from modelpack_reid.data.classes import filter_to_trained_classes, list_classes, select_classes
from modelpack_reid.data.datasets import describe_samples, extract_crops, merge_datasets, open_dataset, select_frames
from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.data.splits import filter_by_split, split_validation, warn_about_leakage
from modelpack_reid.data.tasks import resolve_directory_labels
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.suite import EvaluationSuite
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.losses.terms import WeightedLoss
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.models.config import DEFAULT_FINEST_STRIDE, Architecture
from modelpack_reid.training.config import LoaderConfig
from modelpack_reid.training.drop_path import DropPathSampler
from modelpack_reid.training.loaders import (
    TrainingLoader,
    create_class_batch_builder,
    create_frame_batch_builder,
    create_identity_batch_builder,
    require_positive_pairs,
)
from modelpack_reid.training.suites import create_run_suites
from modelpack_reid.training.tasks import DETECTION_TASKS, EMBEDDING_TASKS, select_task_and_loss
from modelpack_reid.vision.types import Shape

logger = logging.getLogger(__name__)

AGNOSTIC_CLASS = "object"
BYTES_PER_MIB = 2**20


@dataclass(frozen=True)
class TrainingPlan:
    """Everything about a run that is decided before its network is built.

    Attributes:
        settings: With every default that the task needs filled in.
        validation_suite: Scores each epoch. It is empty if the run trains on all data.
        final_suite: Scores the best weights: on the test split, or else on the validation split.
        data_fingerprint: Changes with any training image or label.
    """

    settings: TrainSettings
    loss: WeightedLoss
    card: ModelCard
    augmentation: AugmentationConfig
    loader: TrainingLoader
    validation_suite: EvaluationSuite
    final_suite: EvaluationSuite
    data_fingerprint: str

    @property
    def steps_per_epoch(self) -> int:
        """Steps in one epoch."""
        return self.loader.steps_per_epoch

    @property
    def total_steps(self) -> int:
        """Steps in the whole run."""
        assert self.settings.epochs
        return self.settings.epochs * self.steps_per_epoch


@dataclass(frozen=True)
class _TrainingInputs:
    """The part of the training split that a task uses. A list is empty if the task does not use it."""

    crops: list[Sample]
    frames_by_dataset: list[list[Sample]]
    model_labelled_frames: list[Sample]

    def list_frames(self) -> list[Sample]:
        """Return the frames of all datasets."""
        return [frame for dataset_frames in self.frames_by_dataset for frame in dataset_frames]


@contextmanager
def _suspend_garbage_collection() -> Iterator[None]:
    """Disable the cyclic collector. Samples have no cycles, and scanning millions of them takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # Move all objects to the oldest generation, so that the next young collection does not scan them.
            gc.freeze()
            gc.unfreeze()
            gc.enable()


@_suspend_garbage_collection()
def open_datasets(settings: TrainSettings) -> list[list[Sample]]:
    """Return the verified samples of each `--dataset`."""
    return [
        resolve_directory_labels(open_dataset(name, settings.name_pattern), settings.task) for name in settings.dataset
    ]


@_suspend_garbage_collection()
def create_plan(settings: TrainSettings, datasets: list[list[Sample]], *, is_gpu: bool = False) -> TrainingPlan:
    """Plan a run on `datasets`, and log the decisions.

    Raises:
        UserError: If the data cannot be trained or validated with these settings.
    """
    settings = apply_network_defaults(settings)
    require_supported_flags(settings)
    datasets = select_classes(datasets, settings.classes)
    datasets = [split_validation(dataset, settings.validation_split) for dataset in datasets]
    samples = merge_datasets(datasets)
    training_samples = filter_by_split(samples, Split.TRAIN)
    if not training_samples:
        raise UserError("The data has no training split. Add one, or use `evaluate` to score a model on this data.")

    classes = list_classes(training_samples)
    task, loss = select_task_and_loss(
        training_samples, classes, requested_task=settings.task, term_weights=settings.term_weights
    )
    inputs = _select_inputs(task, training_samples, datasets)
    _log_inputs(task, inputs)

    if task in DETECTION_TASKS:
        settings = apply_frame_defaults(settings, task, inputs.list_frames(), is_gpu=is_gpu)
    settings = defaults.apply_task_defaults(settings, task, is_gpu=is_gpu)
    if task in EMBEDDING_TASKS:
        image_counts = Counter(crop.identity for crop in inputs.crops if not crop.is_generated).values()
        require_positive_pairs(image_counts)
        settings = defaults.apply_sampling_defaults(settings, task, image_counts, is_gpu=is_gpu)

    card = _create_card(settings, task, loss, classes, identity_count=len({crop.identity for crop in inputs.crops}))
    if task != "reid":
        samples = filter_to_trained_classes(samples, classes)
    warn_about_leakage(samples)
    suites = create_run_suites(samples, card, requires_validation=settings.validation_split > 0)
    card = replace(
        card,
        validation_fingerprints=tuple(suites.validation_fingerprints),
        training_fingerprints=_list_training_fingerprints(samples),
    )

    augmentation = _create_augmentation_config(settings, card.architecture)
    loader = _create_loader(settings, task, inputs, card, augmentation)
    settings = defaults.apply_epoch_defaults(settings, task, loader.steps_per_epoch, is_gpu=is_gpu)
    return TrainingPlan(
        settings,
        loss,
        card,
        augmentation,
        loader,
        validation_suite=suites.validation,
        final_suite=suites.final,
        data_fingerprint=_compute_data_fingerprint(training_samples),
    )


def _select_inputs(task: str, training_samples: list[Sample], datasets: list[list[Sample]]) -> _TrainingInputs:
    crops = []
    if task != "detect":
        crops = [crop for crop in extract_crops(training_samples) if crop.identity or crop.label]

    frames_by_dataset = []
    if task in DETECTION_TASKS:
        frames_by_dataset = [select_frames(filter_by_split(dataset, Split.TRAIN)) for dataset in datasets]

    model_labelled_frames = [frame for frame in select_frames(training_samples) if frame.is_model_labelled]
    return _TrainingInputs(crops, frames_by_dataset, model_labelled_frames)


def _log_inputs(task: str, inputs: _TrainingInputs) -> None:
    descriptions = [describe_samples(samples) for samples in (inputs.crops, inputs.list_frames()) if samples]
    logger.info("Task: %s. Training: %s.", task, " and ".join(descriptions))

    if inputs.model_labelled_frames:
        logger.info(
            f"{len(inputs.model_labelled_frames):,} frames are model-labelled: two tracks are negatives only if they "
            "appear in the same frame, and scores on these frames measure agreement with the tracker."
        )


def _create_card(
    settings: TrainSettings, task: str, loss: WeightedLoss, classes: tuple[str, ...], identity_count: int
) -> ModelCard:
    """Describe a network that has only the heads of the enabled loss terms."""
    merged_classes: tuple[str, ...] = ()
    if task == "reid":
        classes = ()
    elif len(classes) > 1 and "classification" not in loss.weights:
        logger.info(
            "The detector is class-agnostic: it detects %s as one class, %s.",
            format_truncated_list(classes),
            AGNOSTIC_CLASS,
        )
        merged_classes = classes
        classes = (AGNOSTIC_CLASS,)

    assert settings.backbone and settings.pooling and settings.neck and settings.stem
    architecture = Architecture(
        settings.backbone,
        crop_shape=settings.crop_shape if task != "detect" else None,
        embedding_dim=settings.embedding_dim if task in EMBEDDING_TASKS else None,
        frame_shape=settings.frame_shape if task in DETECTION_TASKS else None,
        classes=classes,
        identity_count=identity_count if "identity" in loss.weights else 0,
        last_stride=settings.last_stride,
        pooling=settings.pooling,
        neck=settings.neck,
        stem=settings.stem,
        non_local=bool(settings.non_local),
        finest_stride=(task in DETECTION_TASKS and settings.finest_stride) or DEFAULT_FINEST_STRIDE,
    )
    return ModelCard(architecture, settings.distance, merged_classes=merged_classes)


def _create_augmentation_config(settings: TrainSettings, architecture: Architecture) -> AugmentationConfig:
    pipeline = None
    if settings.augmentation:
        pipeline = read_pipeline_file(settings.augmentation)
        for signature in architecture.signatures:
            target = AugmentationTarget(architecture.get_input_shape(signature), is_frame=signature == "detect")
            validate_pipeline(pipeline, target)
    return AugmentationConfig({**settings.core_probabilities, **settings.catalog_probabilities}, pipeline)


def _create_loader(
    settings: TrainSettings, task: str, inputs: _TrainingInputs, card: ModelCard, augmentation: AugmentationConfig
) -> TrainingLoader:
    stream_count = 2 if task == "joint" else 1
    cache_bytes = settings.cache_mb * BYTES_PER_MIB // stream_count

    def create_config(image_shape: Shape | None, batch_size: int | None) -> LoaderConfig:
        assert image_shape and batch_size
        return LoaderConfig(image_shape, batch_size, augmentation, cache_bytes, settings.seed)

    crop_builder = None
    if task in EMBEDDING_TASKS:
        assert settings.images_per_identity
        crop_builder = create_identity_batch_builder(
            inputs.crops,
            create_config(settings.crop_shape, settings.batch_size),
            images_per_identity=settings.images_per_identity,
            generated_fraction=settings.generated_share,
            model_labelled_frames=inputs.model_labelled_frames,
        )
    elif task == "classify":
        crop_builder = create_class_batch_builder(
            inputs.crops,
            create_config(settings.crop_shape, settings.batch_size),
            class_indices=card.get_class_indices(),
            generated_fraction=settings.generated_share,
        )

    frame_builder = None
    if task in DETECTION_TASKS:
        frames_per_step = settings.joint_frames if task == "joint" else settings.batch_size
        frame_builder = create_frame_batch_builder(
            inputs.frames_by_dataset,
            create_config(settings.frame_shape, frames_per_step),
            class_indices=card.get_class_indices(),
            cell_strides=card.architecture.cell_strides,
            is_assignment_dynamic=BACKBONES[card.architecture.backbone].is_yolox,
        )

    drop_path = None
    if settings.drop_path:
        block_count = BACKBONES[card.architecture.backbone].transformer_block_count
        drop_path = DropPathSampler(settings.drop_path, block_count, settings.seed)
    return TrainingLoader(crop_builder, frame_builder, drop_path)


def _list_training_fingerprints(samples: list[Sample]) -> tuple[int, ...]:
    """Return the distinct fingerprints of the real images in the training split."""
    return tuple({sample.fingerprint for sample in filter_by_split(samples, Split.TRAIN) if not sample.is_generated})


def _compute_data_fingerprint(samples: Sequence[Sample]) -> str:
    """Hash the images and labels. Checkpoints store the result, so a new field of `Annotation` must not change it."""

    def serialize_annotations(annotations: Sequence[Annotation]) -> list[tuple[object, ...]]:
        return [
            (annotation.label, annotation.identity, annotation.box, annotation.is_occluded)
            for annotation in annotations
        ]

    rows = [
        (sample.fingerprint, [serialize_annotations(sample.annotations), serialize_annotations(sample.ignore_regions)])
        for sample in samples
    ]
    return str(compute_hash(json.dumps(rows).encode()))
