"""The resolved configuration of each part of training. The command fills in every default before it builds these."""

from dataclasses import dataclass

from modelpack_reid.data.augmentation.augmenter import AugmentationConfig
from modelpack_reid.vision.types import Shape


@dataclass(frozen=True)
class BatchShape:
    """The number of crops or frames per step, summed over all hosts, and their size in pixels."""

    batch_size: int
    height: int
    width: int

    @property
    def pixel_count(self) -> int:
        """Pixels in the whole batch."""
        return self.batch_size * self.height * self.width


@dataclass(frozen=True)
class LoaderConfig:
    """How one stream of batches, of crops or of frames, is built.

    Attributes:
        image_shape: Height and width of the images in a batch, in pixels.
        batch_size: Images per step, summed over all hosts.
        augmentation: The enabled augmentations.
        cache_bytes: Memory budget for decoded images.
        seed: Seed of the sampling order and the augmentation.
    """

    image_shape: Shape
    batch_size: int
    augmentation: AugmentationConfig
    cache_bytes: int
    seed: int


@dataclass(frozen=True)
class ScheduleConfig:
    """A linear warm-up to `peak_learning_rate`, then cosine annealing. `total_steps` includes `warmup_steps`."""

    peak_learning_rate: float
    min_learning_rate: float
    warmup_steps: int
    total_steps: int


@dataclass(frozen=True)
class AdamWConfig:
    """AdamW's hyperparameters. One update applies the mean gradient of `accumulation_steps` steps."""

    weight_decay: float = 0.0
    accumulation_steps: int = 1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-7
