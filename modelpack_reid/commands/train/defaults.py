"""Defaults that depend on the task, the data and the device. They fill in the settings that are None.

They are applied in stages, as the task, the boxes, the identities and the steps per epoch become known.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.datasets import DEMO_DATASET
from modelpack_reid.models.backbones.registry import BACKBONES
from modelpack_reid.training.tasks import EMBEDDING_TASKS

# The crop shape is constant: in 2-epoch runs on Market-1501, progressive resizing gave no gain at equal training time.
_REID = {"crop_shape": (128, 64), "batch_size": 64, "learning_rate": 7e-4, "backbone_rate": 1.0, "epochs": 12}
_DETECT = {"frame_shape": (384, 512), "batch_size": 4, "learning_rate": 1e-3, "backbone_rate": 0.1, "epochs": 12}
_CLASSIFY = {"crop_shape": (224, 224), "batch_size": 16, "learning_rate": 1e-3, "backbone_rate": 0.03, "epochs": 6}

TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    # On Market-1501, a norm_rate of 10 raised a short ResNet18 run from 55.8 to 58.5 validation mAP. ResNet50 showed
    # no gain.
    "reid": {**_REID, "norm_rate": 10.0},
    "detect": _DETECT,
    "joint": {**_DETECT, **_REID, "joint_frames": 2},
    "classify": _CLASSIFY,
}
GPU_OVERRIDES: dict[str, dict[str, Any]] = {
    "reid": {"crop_shape": (256, 128), "epochs": 60},
    "detect": {"frame_shape": (512, 640), "batch_size": 16, "epochs": 50},
    "joint": {"crop_shape": (256, 128), "frame_shape": (512, 640), "joint_frames": 8, "epochs": 60},
    "classify": {"epochs": 12},
}
DEMO_OVERRIDES: dict[str, Any] = {"crop_shape": (64, 32), "frame_shape": (128, 192), "joint_frames": 4, "epochs": 2}
DEMO_JOINT_OVERRIDES = {"batch_size": 24, "freeze": 2}
"""The demo's frames determine the length of an epoch, in which a batch of 24 covers its crops twice."""
# The first blocks need a low rate. After one epoch on Market-1501 at 84x28, DINOv2-small's validation mAP was 74.6 with
# these values, 63.5 with a layer_decay of 0.9, and 49.0 at twice the backbone_rate too. Freezing two stages gave 63.8.
TRANSFORMER_OVERRIDES = {
    "learning_rate": 2e-3,
    "backbone_rate": 0.1,
    "norm_rate": 1.0,
    "layer_decay": 0.72,
    "freeze": 0,
}
TRANSFORMER_LOW_BACKBONE_RATE = 0.01
"""For detection and classification, whose small batches would cause catastrophic forgetting at a higher rate."""
TRANSFORMER_CROP_SHAPES = {(128, 64): (126, 56), (256, 128): (252, 126)}
"""The nearest shapes that consist of whole patches, and so need no resizing inside the network."""
# Selected in short runs on validation data, at about equal training time; see docs/detection.md.
YOLOX_OVERRIDES: dict[str, dict[str, Any]] = {
    "yolox_nano": {"frame_shape": (352, 448), "batch_size": 2, "backbone_rate": 0.3},
    "yolox_s": {"frame_shape": (288, 352), "batch_size": 2, "backbone_rate": 0.3, "learning_rate": 3e-4},
}
"""For detection alone. In a joint run, the embedder needs the rates of its task."""
FROM_SCRATCH_OVERRIDES = {"freeze": 0, "backbone_rate": 1.0, "norm_rate": 1.0, "layer_decay": 1.0}

MIN_TOTAL_STEPS = {"reid": 200, "detect": 800, "joint": 800, "classify": 100}
"""A small dataset gets more epochs, up to `MAX_EXTENDED_EPOCHS`, to reach about this many steps."""
MAX_EXTENDED_EPOCHS = 60
WARMUP_FRACTION = 0.1

# K, the images per identity in a batch. A K of 2 learns fastest at first, but overfits the training identities in a
# long run: after 12 epochs on Market-1501, ResNet18 reached 34.4, 37.1 and 39.6 validation mAP with 2, 4 and 8.
DEFAULT_IMAGES_PER_IDENTITY = 2
LONG_RUN_IMAGES_PER_IDENTITY = (8, 4)
LONG_RUN_MIN_EPOCHS = 8
MIN_IDENTITIES_PER_BATCH = 8
MAX_REPEAT_FRACTION = 0.3
"""The maximum growth of an epoch from repeating images to a multiple of K. On Market-1501, a K of 8 adds 0.2."""


def uses_demo_dataset(settings: TrainSettings) -> bool:
    """Return whether the run trains on the synthetic demo dataset alone."""
    return settings.dataset == (DEMO_DATASET,)


def apply_task_defaults(settings: TrainSettings, task: str, *, is_gpu: bool) -> TrainSettings:
    """Fill in the shapes, batch sizes, learning rates and frozen stages that `task` needs."""
    defaults: dict[str, Any] = {
        "norm_rate": 1.0,
        "layer_decay": 1.0,
        "freeze": 0 if is_gpu else 1,
    } | get_task_defaults(settings, task, is_gpu=is_gpu)
    del defaults["epochs"]  # `apply_epoch_defaults` sets it.
    defaults.pop("frame_shape", None)  # `apply_frame_defaults` sets it.
    if task == "joint" and uses_demo_dataset(settings):
        defaults |= DEMO_JOINT_OVERRIDES
    if settings.backbone and BACKBONES[settings.backbone].is_transformer:
        defaults |= TRANSFORMER_OVERRIDES
        if task not in EMBEDDING_TASKS:
            defaults["backbone_rate"] = TRANSFORMER_LOW_BACKBONE_RATE
        if defaults.get("crop_shape") in TRANSFORMER_CROP_SHAPES:
            defaults["crop_shape"] = TRANSFORMER_CROP_SHAPES[defaults["crop_shape"]]
    if settings.weights == "none":
        defaults |= FROM_SCRATCH_OVERRIDES

    if task in EMBEDDING_TASKS:
        images_per_identity = settings.images_per_identity or DEFAULT_IMAGES_PER_IDENTITY
        identities_per_batch = max(2, defaults["batch_size"] // images_per_identity)
        defaults["batch_size"] = identities_per_batch * images_per_identity
    return fill_missing(settings, defaults)


def apply_sampling_defaults(
    settings: TrainSettings, task: str, image_counts: Collection[int], *, is_gpu: bool
) -> TrainSettings:
    """Fill in `images_per_identity`, given the number of real images of each training identity."""
    assert settings.batch_size
    epoch_count = settings.epochs or get_task_defaults(settings, task, is_gpu=is_gpu)["epochs"]
    if task == "reid" and epoch_count >= LONG_RUN_MIN_EPOCHS:
        for candidate in LONG_RUN_IMAGES_PER_IDENTITY:
            if _is_suitable_images_per_identity(candidate, settings.batch_size, image_counts):
                return fill_missing(settings, {"images_per_identity": candidate})
    return fill_missing(settings, {"images_per_identity": DEFAULT_IMAGES_PER_IDENTITY})


def apply_epoch_defaults(settings: TrainSettings, task: str, steps_per_epoch: int, *, is_gpu: bool) -> TrainSettings:
    """Fill in `epochs` and `warmup_epochs`."""
    epoch_count = get_task_defaults(settings, task, is_gpu=is_gpu)["epochs"]
    if not uses_demo_dataset(settings):
        extended_epoch_count = min(MIN_TOTAL_STEPS[task] // steps_per_epoch, MAX_EXTENDED_EPOCHS)
        epoch_count = max(epoch_count, extended_epoch_count)

    warmup_epochs = round(WARMUP_FRACTION * (settings.epochs or epoch_count), 2)
    return fill_missing(settings, {"epochs": epoch_count, "warmup_epochs": warmup_epochs})


def _is_suitable_images_per_identity(images_per_identity: int, batch_size: int, image_counts: Collection[int]) -> bool:
    repeat_count = sum(-count % images_per_identity for count in image_counts if count > 1)
    return (
        batch_size % images_per_identity == 0
        and batch_size >= MIN_IDENTITIES_PER_BATCH * images_per_identity
        and repeat_count <= MAX_REPEAT_FRACTION * sum(image_counts)
    )


def get_task_defaults(settings: TrainSettings, task: str, *, is_gpu: bool) -> dict[str, Any]:
    """Return the defaults of `task` by field name. An override never adds a field that the task does not use."""
    if uses_demo_dataset(settings):
        overrides = DEMO_OVERRIDES
    elif is_gpu:
        overrides = GPU_OVERRIDES[task]
    else:
        overrides = {}
    if task == "detect":
        overrides = YOLOX_OVERRIDES.get(settings.backbone or "", {}) | overrides
    return {name: overrides.get(name, value) for name, value in TASK_DEFAULTS[task].items()}


def fill_missing(settings: TrainSettings, defaults: Mapping[str, Any]) -> TrainSettings:
    """Return `settings` with `defaults`, by field name, in place of the values that are None."""
    missing_values = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return replace(settings, **missing_values)
