"""Training of the GAN on `Trainer`, with checkpoints and sample grids."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import keras

from modelpack_reid.curation.gan.data import GanDataset
from modelpack_reid.curation.gan.generation import GanSampler
from modelpack_reid.curation.gan.networks import Gan
from modelpack_reid.devices import Device
from modelpack_reid.io.outputs import write_atomically
from modelpack_reid.models.types import ForwardOptions, Tensor
from modelpack_reid.training.callbacks.base import Callback, StepResult
from modelpack_reid.training.callbacks.progress import ProgressCallback
from modelpack_reid.training.checkpoints import LAST_CHECKPOINT_FILE, CheckpointStore
from modelpack_reid.training.config import AdamWConfig
from modelpack_reid.training.objective import ReplicaContext
from modelpack_reid.training.optimizer import build_optimizer
from modelpack_reid.training.state import TrainState
from modelpack_reid.training.strategy import SingleDeviceStrategy
from modelpack_reid.training.trainer import FitStatus, Trainer
from modelpack_reid.vision.images import encode_image

logger = logging.getLogger(__name__)

LEARNING_RATE = 1e-3
FINAL_LEARNING_RATE_FRACTION = 0.02
OPTIMIZER_CONFIG = AdamWConfig(beta_1=0.5, beta_2=0.99)
CHECKPOINT_INTERVAL_STEPS = 500
SAMPLES_DIRECTORY = "samples"
SAMPLE_JPEG_QUALITY = 90

LOSS_RECORD_KEYS = {"discriminator": "critic", "generator": "painter", "reconstruction": "pixels"}
"""The key of each loss in the rows of `TrainState`. The keys are part of the checkpoint format."""


@dataclass(frozen=True)
class GanConfig:
    """The settings of GAN training. A checkpoint resumes only with the same `data_fingerprint`."""

    total_steps: int
    batch_size: int
    seed: int
    data_fingerprint: str


class TrainedGan(NamedTuple):
    """The result of `train_gan`. `state.step_rows` has the mean losses of each checkpoint interval."""

    sampler: GanSampler
    state: TrainState


@dataclass(frozen=True)
class GanObjective:
    """The `Objective` of the GAN, for a single device."""

    network: Gan
    device: Device

    def __call__(self, batch: Mapping[str, Tensor], replica_context: ReplicaContext | None = None) -> dict[str, Tensor]:
        """Return the GAN's losses."""
        return dict(self.network(batch, options=ForwardOptions(self.device.precision, use_xla=self.device.use_xla)))


class GanCheckpointCallback(Callback):
    """Saves the checkpoint, with the mean losses since the previous one, and a grid of generated images."""

    def __init__(self, checkpoints: CheckpointStore, sampler: GanSampler, samples_directory: Path) -> None:
        self._checkpoints = checkpoints
        self._sampler = sampler
        self._samples_directory = samples_directory

    def on_step_end(self, state: TrainState, result: StepResult) -> None:
        """Record the step's losses."""
        state.pending_metrics.append({key: result.metrics[name] for name, key in LOSS_RECORD_KEYS.items()})

    def on_sync(self, state: TrainState, *, is_final: bool) -> None:
        """Write the checkpoint and the grid."""
        means = {key: fmean(metrics[key] for metrics in state.pending_metrics) for key in LOSS_RECORD_KEYS.values()}
        state.step_rows.append({"step": state.step, **means})
        state.pending_metrics = []
        self._checkpoints.save_last(state)

        with write_atomically(self._samples_directory / f"step-{state.step:06}.jpg") as path:
            path.write_bytes(encode_image(self._sampler.make_sample_grid(), "JPEG", SAMPLE_JPEG_QUALITY))


def train_gan(dataset: GanDataset, config: GanConfig, device: Device, output_directory: Path) -> TrainedGan:
    """Train a GAN to `config.total_steps`, starting from the checkpoint in `output_directory` if there is one.

    Raises:
        KeyboardInterrupt: On a stop signal, after the checkpoint is saved.
    """
    if device.precision == "float16":  # It would need loss scaling.
        device = replace(device, precision="float32")
    logger.info(f"Training a GAN on {device}: {config.total_steps:,} steps.")

    strategy = SingleDeviceStrategy(device)
    with device.activate():
        keras.utils.set_random_seed(config.seed)
        gan = Gan()
        optimizer = _create_optimizer(gan, strategy, config.total_steps)
        sampler = GanSampler(gan, dataset, device)
        checkpoints = CheckpointStore(output_directory, gan, optimizer)

        state = TrainState(config.data_fingerprint)
        if (output_directory / LAST_CHECKPOINT_FILE).exists():
            hint = "Use the same --dataset, --crop-shape, --batch-size and --seed, or choose another --output."
            state = checkpoints.restore_last(config.data_fingerprint, hint)
            logger.info(f"Resuming at step {state.step:,}.")

        trainer = Trainer(
            GanObjective(gan, device),
            optimizer,
            strategy,
            steps_per_epoch=CHECKPOINT_INTERVAL_STEPS,
            divergence_hint="Try another --seed or --precision.",
        )
        status = trainer.fit(
            partial(dataset.make_training_batch, batch_size=config.batch_size),
            state,
            end_step=config.total_steps,
            callbacks=[
                ProgressCallback(),
                GanCheckpointCallback(checkpoints, sampler, output_directory / SAMPLES_DIRECTORY),
            ],
        )

    if status is FitStatus.INTERRUPTED:
        raise KeyboardInterrupt(f"Saved at step {state.step}. Continue by adding --resume --output={output_directory}")
    return TrainedGan(sampler, state)


def _create_optimizer(gan: Gan, strategy: SingleDeviceStrategy, total_steps: int) -> keras.Optimizer:
    schedule = keras.optimizers.schedules.CosineDecay(LEARNING_RATE, total_steps, alpha=FINAL_LEARNING_RATE_FRACTION)
    multipliers = [1.0] * len(gan.trainable_variables)
    optimizer = strategy.backend.create_adamw(schedule, OPTIMIZER_CONFIG, multipliers)
    return build_optimizer(optimizer, gan.trainable_variables, strategy.device.precision)
