"""Selection of the number of devices for a run, and of the strategy that drives them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from math import gcd

import keras

from modelpack_reid.devices import Device, list_gpus
from modelpack_reid.errors import UserError
from modelpack_reid.hosts import get_current_host
from modelpack_reid.training.config import BatchShape
from modelpack_reid.training.strategy import SingleDeviceStrategy, TrainingStrategy

logger = logging.getLogger(__name__)

MIN_REPLICA_COUNT = 4
"""A distributed step has neither XLA nor fused batch norm, which fewer GPUs are not expected to compensate for."""
MIN_REPLICA_PIXELS = 128 * 256 * 128
"""Pixels per GPU and step, as 128 crops of 256x128. With fewer, a ResNet50's 100 or more all-reduces dominate."""


def create_strategy(
    device: Device,
    batch_shapes: Sequence[BatchShape],
    *,
    device_name: str = "auto",
    device_count: int | None = None,
    requires_xla: bool = False,
) -> TrainingStrategy:
    """Create the strategy for this host's devices and for the hosts in `TF_CONFIG`.

    Args:
        device: The first device.
        batch_shapes: The global shape of the crop batch, the frame batch, or both.
        device_name: The value of `--device`, which limits the available GPUs.
        device_count: Devices per host. By default, as many GPUs as are expected to make a step faster.
        requires_xla: Whether the user asked for XLA, which works only on a single device.

    Raises:
        UserError: If the devices are not available, or cannot divide the batches equally.
    """
    host = get_current_host()
    local_count = device_count or 1
    if keras.backend.backend() != "tensorflow":
        if host.count * local_count > 1:
            raise UserError("The JAX backend trains on one device. Omit --devices and TF_CONFIG, or use TensorFlow.")
        return SingleDeviceStrategy(device)

    gpu_count = len(list_gpus(device_name))
    if device.is_gpu and local_count > gpu_count:
        raise UserError(f"--devices={local_count} exceeds the number of available GPUs, {gpu_count}. Lower or omit it.")
    if device.is_gpu and device_count is None and not requires_xla:
        local_count = choose_gpu_count(batch_shapes, host.count, gpu_count)
        if local_count < gpu_count:
            logger.info(
                "Using %d of %d GPUs: more are not expected to be faster at this --batch-size. "
                "--devices=N overrides this.",
                local_count,
                gpu_count,
            )

    replica_count = host.count * local_count
    _require_divisible_batches(batch_shapes, replica_count)
    if replica_count == 1:
        return SingleDeviceStrategy(device)
    if requires_xla:
        raise UserError(
            f"--xla=on requires a single device, but there are {replica_count}. Omit it or add --devices=1."
        )

    from modelpack_reid.training.distributed import TfDistributeStrategy

    return TfDistributeStrategy(replace(device, use_xla=False), host, local_count)


def choose_gpu_count(batch_shapes: Sequence[BatchShape], host_count: int, gpu_count: int) -> int:
    """Return the default number of GPUs per host.

    This is the largest number that divides each batch equally and gives each GPU at least `MIN_REPLICA_PIXELS`.
    """
    common_divisor = gcd(*(shape.batch_size for shape in batch_shapes))
    max_replica_count = sum(shape.pixel_count for shape in batch_shapes) // MIN_REPLICA_PIXELS

    # Several hosts incur the cost of distribution with any number of GPUs.
    min_count = MIN_REPLICA_COUNT if host_count == 1 else 1
    max_count = min(gpu_count, max_replica_count // host_count)
    valid_counts = [count for count in range(min_count, max_count + 1) if common_divisor % (host_count * count) == 0]
    return max(valid_counts, default=1)


def _require_divisible_batches(batch_shapes: Sequence[BatchShape], replica_count: int) -> None:
    if any(shape.batch_size % replica_count for shape in batch_shapes):
        batch_sizes = " and ".join(str(shape.batch_size) for shape in batch_shapes)
        raise UserError(
            f"Batches of {batch_sizes} cannot be divided equally among {replica_count} devices. "
            f"Set --batch-size, and --joint-frames in a joint run, to multiples of {replica_count}."
        )
