"""A whole training run: plan, train, evaluate and export."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras

from modelpack_reid.commands.train.defaults import uses_demo_dataset
from modelpack_reid.commands.train.plan import create_plan, open_datasets
from modelpack_reid.commands.train.report import LiveReportCallback, write_training_report
from modelpack_reid.commands.train.run_directory import PER_HOST_FLAGS, format_arguments, write_flags
from modelpack_reid.commands.train.session import (
    CONVOLUTION_FILE,
    TrainingSession,
    create_plan_strategy,
    create_session,
)
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.samples import Split
from modelpack_reid.devices import select_device
from modelpack_reid.errors import UserError
from modelpack_reid.evaluation.evaluator import Metrics
from modelpack_reid.evaluation.suite import METRICS_FILE
from modelpack_reid.exporting.formats import EXPORT_FORMATS
from modelpack_reid.exporting.writer import write_export
from modelpack_reid.inference.loading import open_network_source
from modelpack_reid.inference.model_card import BEST_WEIGHTS_FILE, MODEL_CARD_FILE, ModelCard
from modelpack_reid.io.hashing import compute_hash
from modelpack_reid.io.outputs import lock_output_directory
from modelpack_reid.io.paths import expand_path
from modelpack_reid.io.writers import write_json
from modelpack_reid.models.backbones.yolox_weights import is_onnx_file
from modelpack_reid.models.heads.yolox import YoloxHead
from modelpack_reid.models.pretrained import load_pretrained_weights, rebuild_batch_norms
from modelpack_reid.models.weight_sources import resolve_weights_file
from modelpack_reid.training.callbacks.base import Callback
from modelpack_reid.training.callbacks.checkpoint import CheckpointCallback
from modelpack_reid.training.callbacks.history import EpochMeansCallback, HistoryCallback, format_epoch_status
from modelpack_reid.training.callbacks.progress import ProgressCallback
from modelpack_reid.training.callbacks.tensorboard import TensorBoardCallback
from modelpack_reid.training.callbacks.validation import ValidationCallback, apply_thresholds
from modelpack_reid.training.checkpoints import LAST_CHECKPOINT_FILE
from modelpack_reid.training.history import format_history_row, select_validation_columns
from modelpack_reid.training.state import TrainState
from modelpack_reid.training.trainer import FitStatus

logger = logging.getLogger(__name__)

SAVED_MODEL_DIRECTORY = "saved_model"
TENSORBOARD_DIRECTORY = "tensorboard"


def run_training(
    settings: TrainSettings, start_time: float, *, evaluate_and_export: bool = True, callbacks: Sequence[Callback] = ()
) -> Metrics:
    """Train on this host. The chief also validates, and writes the run directory.

    Args:
        settings: With `output` set.
        start_time: The `time.monotonic()` value from which `train_seconds` is counted.
        evaluate_and_export: If false, stop after the last epoch.
        callbacks: The user's callbacks, which the chief invokes after the built-in ones.

    Returns:
        The content of metrics.json, or an empty dictionary if this call does not write it.
    """
    device = select_device(settings.device, settings.precision, settings.xla)
    plan = create_plan(settings, open_datasets(settings), is_gpu=device.is_gpu)
    strategy = create_plan_strategy(plan, device)

    with strategy.translate_host_errors(), strategy.device.activate():
        session = create_session(plan, strategy)
        if strategy.host.is_chief:
            return _run_chief(session, start_time, callbacks, evaluate_and_export=evaluate_and_export)

        logger.info("%s on %s.", plan.settings.backbone, strategy)
        _fit_session(session, TrainState(plan.data_fingerprint), [ProgressCallback()])
        return {}


def export_saved_model(run_directory: Path) -> None:
    """Export the run's best weights as a SavedModel, if the backend is TensorFlow."""
    if keras.backend.backend() != "tensorflow":
        logger.info(
            "For a SavedModel, run this where TensorFlow is installed: modelpack-reid export --model=%s", run_directory
        )
        return

    output_path = run_directory / SAVED_MODEL_DIRECTORY
    write_export(open_network_source(run_directory), EXPORT_FORMATS["savedmodel"], output_path)
    logger.info("Wrote %s, and verified it against the trained network.", output_path)


def _run_chief(
    session: TrainingSession, start_time: float, user_callbacks: Sequence[Callback], *, evaluate_and_export: bool
) -> Metrics:
    plan = session.plan
    settings = plan.settings
    run_directory = settings.output
    assert run_directory

    is_resuming = settings.resume and (run_directory / LAST_CHECKPOINT_FILE).exists()
    if not is_resuming:
        _load_initial_weights(session)

    with lock_output_directory(run_directory, require_empty=not settings.resume):
        state = _restore_state(session, run_directory) if is_resuming else TrainState(plan.data_fingerprint)
        # flags.txt comes first: a non-empty directory without it can be neither resumed nor reused.
        write_flags(settings)
        if session.convolution_selection:
            session.convolution_selection.write(run_directory / CONVOLUTION_FILE)
        if not is_resuming:
            plan.card.write(run_directory)

        epochs_text = "1 epoch" if settings.epochs == 1 else f"{settings.epochs} epochs"
        logger.info("%s on %s: %s of %d steps.", settings.backbone, session.strategy, epochs_text, plan.steps_per_epoch)
        if uses_demo_dataset(settings) and not is_resuming and plan.validation_suite.evaluators:
            _log_untrained_scores(session)

        _fit_session(session, state, [*_create_callbacks(session, run_directory, start_time), *user_callbacks])
        if not evaluate_and_export:
            write_training_report(settings)
            return {}

        metrics = _evaluate_best_weights(session, state, run_directory)
        export_saved_model(run_directory)
        return metrics


def _create_callbacks(session: TrainingSession, run_directory: Path, start_time: float) -> list[Callback]:
    """Return the chief's callbacks. Each may use the metrics, the state and the files of those before it."""
    plan = session.plan
    assert plan.settings.epochs
    return [
        ValidationCallback(
            session.model, plan.validation_suite, session.checkpoints, run_directory, epoch_count=plan.settings.epochs
        ),
        HistoryCallback(
            run_directory,
            session.schedule.compute_rate,
            epoch_count=plan.settings.epochs,
            steps_per_epoch=plan.steps_per_epoch,
        ),
        ProgressCallback(format_epoch_status),
        TensorBoardCallback(run_directory / TENSORBOARD_DIRECTORY),
        EpochMeansCallback(),
        LiveReportCallback(plan.settings),
        CheckpointCallback(session.checkpoints, start_time),
    ]


def _fit_session(session: TrainingSession, state: TrainState, callbacks: list[Callback]) -> None:
    """Train to the last epoch. Raises `KeyboardInterrupt`, after the checkpoint is saved, on a stop signal."""
    _sync_with_chief(session, state)
    build_batch = partial(session.plan.loader.build_batch, host=session.strategy.host)
    status = session.trainer.fit(build_batch, state, end_step=session.plan.total_steps, callbacks=callbacks)
    if status is FitStatus.INTERRUPTED:
        run_directory = session.plan.settings.output
        raise KeyboardInterrupt(f"Saved at step {state.step}. Continue with --resume --output={run_directory}")


def _sync_with_chief(session: TrainingSession, state: TrainState) -> None:
    """Verify that all hosts have the same settings and data, and adopt the chief's step and variables."""
    plan = session.plan
    strategy = session.strategy
    shared_arguments = format_arguments(plan.settings, exclude=PER_HOST_FLAGS)
    description = repr((shared_arguments, plan.augmentation.pipeline, plan.total_steps, plan.data_fingerprint))
    plan_hash = compute_hash(description.encode()) >> 1  # 63 bits fit a signed 64-bit integer.
    if len(set(strategy.gather_from_hosts(plan_hash))) > 1:
        raise UserError(
            "The hosts differ in their flags or their data. Start every host with the same ones. A host that lacks the "
            "--weights file needs the network flags that the chief derived from it, which are in its flags.txt."
        )

    state.step = strategy.gather_from_hosts(state.step)[0]
    strategy.broadcast_from_chief(list(session.checkpoints.variables.values()))


def _load_initial_weights(session: TrainingSession) -> None:
    """Load the weights that `--weights` names, unless it is `none`."""
    settings = session.plan.settings
    assert settings.weights and settings.backbone
    source_directory = expand_path(settings.weights)
    if (source_directory / MODEL_CARD_FILE).is_file():
        source_card = ModelCard.read(source_directory)
        if not (source_directory / BEST_WEIGHTS_FILE).is_file():
            raise UserError(
                f"--weights={source_directory} has no {BEST_WEIGHTS_FILE}. Use a run directory with a completed epoch."
            )
        load_pretrained_weights(session.network, source_directory / BEST_WEIGHTS_FILE, source_card.architecture.classes)
        if isinstance(session.network.detection_head, YoloxHead) and not source_card.architecture.frame_shape:
            frames = session.plan.loader.build_batch(step=0)["frames"]
            session.network.initialize_head_statistics(keras.ops.convert_to_tensor(frames))
    elif weights_path := resolve_weights_file(settings.weights, settings.backbone):
        load_pretrained_weights(session.network, weights_path)
        if is_onnx_file(weights_path):
            rebuild_batch_norms(session.network, session.plan.loader.build_batch(step=0))
    session.checkpoints.reset_average()


def _restore_state(session: TrainingSession, run_directory: Path) -> TrainState:
    """Restore the variables from the last checkpoint, and return its state."""
    plan = session.plan
    ModelCard.read(run_directory)  # Rejects an unsupported format version.
    hint = f"It cannot be resumed; start a new run from its weights with --weights={run_directory}."
    state = session.checkpoints.restore_last(plan.data_fingerprint, hint)
    if state.step > plan.total_steps:
        raise UserError(f"The run is already past --epochs={plan.settings.epochs}. Use a larger value.")

    logger.info(f"Resuming at step {state.step:,}.")
    return state


def _log_untrained_scores(session: TrainingSession) -> None:
    calibration = session.plan.validation_suite.calibrate(session.model)
    scores_text = format_history_row(select_validation_columns(calibration.metrics))
    logger.info("Before training, on the held-out identities:  %s", scores_text)


def _evaluate_best_weights(session: TrainingSession, state: TrainState, run_directory: Path) -> Metrics:
    """Restore and evaluate the best weights, and write model.json, metrics.json and report.html."""
    plan = session.plan
    best_epoch = session.checkpoints.read_best_epoch()
    assert best_epoch
    if not plan.validation_suite.evaluators and best_epoch.epoch != plan.settings.epochs:
        # The run was resumed with no step left, after an epoch that saved only the last checkpoint.
        best_epoch = replace(best_epoch, epoch=state.step // plan.steps_per_epoch)
        session.checkpoints.save_best(best_epoch)
    session.checkpoints.restore_best()
    card = apply_thresholds(plan.card, best_epoch.thresholds)
    card.write(run_directory)

    if plan.validation_suite.evaluators:
        logger.info("Keeping the weights of epoch %d, the best on the validation split.", best_epoch.epoch)
    else:
        logger.info("There is no validation split, so the last weights are kept and the model has no threshold.")
    if any(evaluator.split == Split.VALIDATION for evaluator in plan.final_suite.evaluators.values()):
        logger.info(
            "Scores without a test split are from the validation split. It selected the weights, so they are "
            "slightly optimistic."
        )

    results = plan.final_suite.evaluate(replace(session.model, card=card))
    metrics = results.metrics | {"train_seconds": state.elapsed_seconds, "best_epoch": best_epoch.epoch}
    write_json(run_directory / METRICS_FILE, metrics)
    write_training_report(plan.settings, results)
    return metrics
