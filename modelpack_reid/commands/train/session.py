"""Assembly of the objects that train a plan. This is where the settings become the configs of `training`."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import keras

from modelpack_reid.commands.train.plan import TrainingPlan
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.devices import Device
from modelpack_reid.inference.model import Model
from modelpack_reid.inference.runtimes.keras_network import KerasRuntime
from modelpack_reid.losses.terms import LossConfig
from modelpack_reid.models.network import Network
from modelpack_reid.training.averaging import AveragingObjective
from modelpack_reid.training.checkpoints import CheckpointStore
from modelpack_reid.training.config import AdamWConfig, BatchShape, ScheduleConfig
from modelpack_reid.training.objective import Objective, SupervisedObjective
from modelpack_reid.training.optimizer import (
    build_optimizer,
    compute_learning_rate_multipliers,
)
from modelpack_reid.training.schedule import WarmupCosineSchedule
from modelpack_reid.training.strategy import TrainingStrategy
from modelpack_reid.training.strategy_factory import create_strategy
from modelpack_reid.training.trainer import Trainer

if TYPE_CHECKING:
    from modelpack_reid.training.convolution_tuning import ConvolutionSelection

CONVOLUTION_FILE = "checkpoints/convolution.json"


@dataclass(frozen=True)
class TrainingSession:
    """A plan with its network and the objects that train it. `model` runs `network`, or its average, for evaluation."""

    plan: TrainingPlan
    strategy: TrainingStrategy
    network: Network
    model: Model
    schedule: WarmupCosineSchedule
    trainer: Trainer
    checkpoints: CheckpointStore
    convolution_selection: "ConvolutionSelection | None"


def create_plan_strategy(plan: TrainingPlan, device: Device) -> TrainingStrategy:
    """Create the strategy for the batches of `plan`."""
    settings = plan.settings
    batch_shapes = []
    if plan.loader.crops and settings.crop_shape:
        batch_shapes.append(BatchShape(plan.loader.crops.sampler.batch_size, *settings.crop_shape))
    if plan.loader.frames and settings.frame_shape:
        batch_shapes.append(BatchShape(plan.loader.frames.sampler.batch_size, *settings.frame_shape))

    return create_strategy(
        device,
        batch_shapes,
        device_name=settings.device,
        device_count=settings.devices,
        requires_xla=settings.xla == "on",
    )


def create_session(plan: TrainingPlan, strategy: TrainingStrategy) -> TrainingSession:
    """Build a randomly initialised network, its optimizer and its trainer. Call this with the device activated."""
    settings = plan.settings
    assert settings.output and settings.freeze is not None
    schedule = WarmupCosineSchedule(create_schedule_config(settings, plan.steps_per_epoch))

    with strategy.replicate_variables():
        keras.utils.set_random_seed(settings.seed)
        network = Network(plan.card.architecture)
        network.backbone.freeze(settings.freeze, freeze_spatial_kernels=settings.freeze_3x3)
        optimizer = _create_optimizer(settings, network, schedule, strategy)
        averaged_network = Network(plan.card.architecture) if settings.ema else None

    device, convolution_selection = _resolve_convolution(plan, network, strategy.device)
    supervised_objective = SupervisedObjective(
        network, plan.loss, _create_loss_config(settings), device, is_pretrained=settings.weights != "none"
    )
    objective: Objective = supervised_objective
    if averaged_network is not None:
        objective = AveragingObjective(supervised_objective, averaged_network, settings.ema)
    return TrainingSession(
        plan,
        strategy,
        network,
        model=Model(plan.card, KerasRuntime(averaged_network or network, strategy.device)),
        schedule=schedule,
        trainer=Trainer(objective, optimizer, strategy, steps_per_epoch=plan.steps_per_epoch),
        checkpoints=CheckpointStore(settings.output, network, optimizer, averaged_network),
        convolution_selection=convolution_selection,
    )


def create_schedule_config(settings: TrainSettings, steps_per_epoch: int) -> ScheduleConfig:
    """Convert the schedule in resolved `settings` from epochs to steps."""
    assert settings.epochs and settings.learning_rate and settings.warmup_epochs is not None
    return ScheduleConfig(
        peak_learning_rate=settings.learning_rate,
        min_learning_rate=settings.min_learning_rate,
        warmup_steps=round(settings.warmup_epochs * steps_per_epoch),
        total_steps=settings.epochs * steps_per_epoch,
    )


def _resolve_convolution(
    plan: TrainingPlan, network: Network, device: Device
) -> "tuple[Device, ConvolutionSelection | None]":
    """Return `device` with the method that `--convolution` selects, and the selection if it was measured."""
    settings = plan.settings
    if settings.convolution != "auto":
        return replace(device, convolution=settings.convolution), None
    if device.is_gpu:
        return device, None
    if device.use_xla:  # On a CPU, XLA's convolution gradients take over twice as long as its matrix products.
        return replace(device, convolution="matmul"), None

    from modelpack_reid.training.convolution_tuning import select_convolution

    batch_sizes = {}
    for signature in network.architecture.signatures:
        builder = plan.loader.frames if signature == "detect" else plan.loader.crops
        assert builder
        batch_sizes[signature] = builder.sampler.batch_size

    assert settings.output
    selection = select_convolution(network, batch_sizes, device.precision, settings.output / CONVOLUTION_FILE)
    return replace(device, convolution=selection.method), selection


def _create_optimizer(
    settings: TrainSettings, network: Network, schedule: WarmupCosineSchedule, strategy: TrainingStrategy
) -> keras.Optimizer:
    assert settings.backbone_rate and settings.norm_rate and settings.layer_decay
    config = AdamWConfig(weight_decay=settings.weight_decay, accumulation_steps=settings.accumulate)
    multipliers = compute_learning_rate_multipliers(
        network, backbone_rate=settings.backbone_rate, norm_rate=settings.norm_rate, layer_decay=settings.layer_decay
    )
    optimizer = strategy.backend.create_adamw(schedule, config, multipliers)
    return build_optimizer(optimizer, network.trainable_variables, strategy.device.precision)


def _create_loss_config(settings: TrainSettings) -> LossConfig:
    assert settings.identity_scale and settings.identity_margin is not None
    return LossConfig(
        mining=settings.mining,
        distance=settings.distance,
        margin=settings.margin,
        identity_scale=settings.identity_scale,
        identity_margin=settings.identity_margin,
        label_smoothing=settings.label_smoothing,
        identity_loss=settings.identity_loss,
    )
