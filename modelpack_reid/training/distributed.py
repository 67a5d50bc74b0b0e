"""Data-parallel training through tf.distribute. The update equals that of one device on the global batch."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import keras
import tensorflow as tf

from modelpack_reid.devices import Device, list_gpus, set_visible_gpus
from modelpack_reid.errors import UserError
from modelpack_reid.hosts import Host
from modelpack_reid.training.backends import load_backend
from modelpack_reid.training.backends.tensorflow_backend import compute_gradients
from modelpack_reid.training.objective import Objective, StepFunction

logger = logging.getLogger(__name__)

LOST_HOST_ERRORS = (
    tf.errors.UnavailableError,
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
)


class TfReplicaContext:
    """The `ReplicaContext` of the current replica. Create it inside `tf.distribute.Strategy.run`."""

    def __init__(self) -> None:
        self._context = tf.distribute.get_replica_context()

    def all_reduce_mean(self, value: Any) -> Any:
        """Return the mean of `value`, a tensor or a nested structure of tensors, over all replicas."""
        return self._context.all_reduce(tf.distribute.ReduceOp.MEAN, value)

    def all_gather(self, tensor: tf.Tensor) -> tf.Tensor:
        """Concatenate `tensor` from all replicas along the batch axis."""
        if tensor.dtype == tf.bool:
            return self.all_gather(tf.cast(tensor, tf.float32)) > 0

        # A slice of the input batch has no device until `tf.identity` places it on this replica.
        gathered = self._context.all_gather(tf.identity(tensor), axis=0)
        global_batch_size = tensor.shape[0] * self._context.num_replicas_in_sync
        return tf.ensure_shape(gathered, (global_batch_size, *tensor.shape[1:]))


class TfDistributeStrategy:
    """The `TrainingStrategy` for `local_device_count` devices on each of one or more hosts."""

    def __init__(self, device: Device, host: Host, local_device_count: int) -> None:
        self.device = device
        self.host = host
        self.backend = load_backend()
        self._local_device_count = local_device_count
        try:
            if host.count > 1:
                self._strategy = _create_multi_host_strategy(device, host, local_device_count)
            else:
                self._strategy = _get_mirrored_strategy(_get_device_type(device), local_device_count)
        except RuntimeError as error:
            raise UserError(f"Multiple devices must be configured before TensorFlow is initialised: {error}") from error

        def gather_scalar(value: tf.Tensor) -> Any:
            return self._run_on_replicas(lambda: TfReplicaContext().all_gather(value[None]))

        self._gather_scalar = tf.function(gather_scalar, autograph=False)

    def __str__(self) -> str:
        generic_device = replace(self.device, name=_get_device_type(self.device))
        return f"{self._strategy.num_replicas_in_sync} devices ({generic_device})"

    @contextmanager
    def replicate_variables(self) -> Iterator[None]:
        """Give each variable created in this context a copy on every device."""

        def create_unaggregated_variable(create_variable: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
            # Every replica computes the same new value, so each may assign its own copy.
            return create_variable(**options | {"aggregation": tf.VariableAggregation.NONE})

        with self._strategy.scope(), tf.variable_creator_scope(create_unaggregated_variable):
            yield

    @contextmanager
    def translate_host_errors(self) -> Iterator[None]:
        """Raise `UserError` if a collective operation in this context fails because a host is lost."""
        try:
            yield
        except LOST_HOST_ERRORS as error:
            raise UserError(
                "Another host has stopped or is unreachable. The last checkpoint is intact: "
                "restart every host with --resume."
            ) from error

    def compile_step(self, objective: Objective, optimizer: keras.Optimizer) -> StepFunction:
        """Compile a step that splits this host's part of a batch among its devices."""

        def run_replica_step(replica_batch: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            context = TfReplicaContext()
            gradients, metrics = compute_gradients(objective, optimizer, replica_batch, context)
            # Every replica computes the loss of the global batch, so the true gradient is the mean and not the sum.
            optimizer.apply(context.all_reduce_mean(gradients), objective.network.trainable_variables)
            return metrics

        def run_step(batch: Mapping[str, tf.Tensor]) -> Any:
            shards = {key: tf.split(tensor, self._local_device_count) for key, tensor in batch.items()}

            def select_shard(context: tf.distribute.experimental.ValueContext) -> dict[str, tf.Tensor]:
                local_index = context.replica_id_in_sync_group % self._local_device_count
                return {key: tensors[local_index] for key, tensors in shards.items()}

            distributed_batch = self._strategy.experimental_distribute_values_from_function(select_shard)
            return self._run_on_replicas(run_replica_step, distributed_batch)

        step_function: StepFunction = tf.function(run_step, autograph=False)
        return step_function

    def gather_from_hosts(self, value: int) -> list[int]:
        """Return the 64-bit signed `value` of each host, in rank order."""
        if self.host.count == 1:
            return [value]
        replica_values: list[int] = self._gather_scalar(tf.constant(value, tf.int64)).numpy().tolist()
        return replica_values[:: self._local_device_count]

    def broadcast_from_chief(self, variables: Sequence[keras.Variable]) -> None:
        """Assign the chief's values on every host, by an all-reduce to which the other replicas contribute zeros."""
        if self.host.count == 1:
            return

        def assign_chief_values() -> tf.Tensor:
            context = tf.distribute.get_replica_context()
            is_first_replica = tf.equal(context.replica_id_in_sync_group, 0)
            for dtype in sorted({variable.dtype for variable in variables}):
                group = [variable.value for variable in variables if variable.dtype == dtype]
                contributions = [tf.where(is_first_replica, variable, tf.zeros_like(variable)) for variable in group]
                chief_values = context.all_reduce(tf.distribute.ReduceOp.SUM, contributions)
                for variable, value in zip(group, chief_values, strict=True):
                    variable.assign(value)
            return is_first_replica

        tf.function(lambda: self._run_on_replicas(assign_chief_values), autograph=False)()

    def _run_on_replicas(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run `function` on every replica, and return the result of this host's first replica."""
        return self._strategy.experimental_local_results(self._strategy.run(function, arguments))[0]


def _get_device_type(device: Device) -> str:
    return "GPU" if device.is_gpu else "CPU"


@cache
def _get_mirrored_strategy(device_type: str, device_count: int) -> tf.distribute.Strategy:
    """Return the strategy for the first `device_count` GPUs of this host, or for that many logical CPUs.

    All runs in a process share it. A second instance would reuse the first one's keys for its collective operations,
    and TensorFlow rejects a known key with another tensor shape.
    """
    if device_type == "CPU":
        [cpu] = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * device_count)
    return tf.distribute.MirroredStrategy([f"{device_type}:{index}" for index in range(device_count)])


def _create_multi_host_strategy(device: Device, host: Host, device_count: int) -> tf.distribute.Strategy:
    """Return the strategy for `device_count` devices per host. This blocks until all hosts have started."""
    if not device.is_gpu and device_count > 1:
        raise UserError(f"With TF_CONFIG, each process uses one CPU device, but --devices={device_count}. Omit it.")

    # This strategy takes no list of devices: it uses every visible GPU, and the CPU only if there is none.
    gpu_indices = [gpu.index for gpu in list_gpus() if device.is_gpu and gpu.index >= device.index]
    set_visible_gpus(gpu_indices[:device_count])

    # AUTO would select the gRPC ring on GPUs too.
    implementations = tf.distribute.experimental.CommunicationImplementation
    options = tf.distribute.experimental.CommunicationOptions(
        implementation=implementations.NCCL if device.is_gpu else implementations.RING
    )
    logger.info("This is host %d of %d. Waiting for the other hosts.", host.rank + 1, host.count)
    return tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
