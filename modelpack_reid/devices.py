"""Selection of the compute device and its precision.

A backend's visible devices are fixed once it has initialised. A selection is therefore a `Device` value, whose
`activate` places variables and operations, and one process can use several devices in any order.
"""

import ctypes
import logging
import os
import platform
import re
import shutil
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelpack_reid.errors import UserError

# The first NVIDIA compute capabilities with tensor cores for each type.
MIN_BFLOAT16_CAPABILITY = 8
MIN_FLOAT16_CAPABILITY = 7

CONVOLUTION_METHODS = ("direct", "rearranged", "matmul")
"""The backend's convolution; the same with narrow feature maps rearranged for oneDNN; a product over image patches."""

CUDA_INSTALL_COMMANDS = {"tensorflow": 'pip install "tensorflow[and-cuda]"', "jax": 'pip install "jax[cuda12]"'}

# Parameter numbers of glibc's mallopt.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

logger = logging.getLogger(__name__)

_is_single_command_process = False


@dataclass(frozen=True)
class Gpu:
    """A GPU. `index` is the N of `--device=gpu:N`, and `compute_capability` the major version."""

    index: int
    name: str
    compute_capability: int


@dataclass(frozen=True)
class Device:
    """A device, and how a network runs on it.

    Attributes:
        precision: The compute type of the backbone. Weights and losses are always float32.
        index: The GPU's index among all of the host's GPUs, visible or not.
        convolution: How a training step computes convolutions: one of `CONVOLUTION_METHODS`.
    """

    is_gpu: bool = False
    precision: str = "float32"
    use_xla: bool = False
    index: int = 0
    name: str = "CPU"
    convolution: str = "direct"

    def __str__(self) -> str:
        return self.describe(_get_backend(), self.precision)

    def describe(self, library: str, precision: str) -> str:
        """Return a log line such as "CPU, tensorflow, float32" for a runtime of `library` on this device."""
        parts = [self.name, library, precision]
        if self.use_xla:
            parts.append("XLA")
        return ", ".join(parts)

    def activate(self) -> AbstractContextManager[Any]:
        """Return a context that places the calling thread's new variables and operations on this device.

        This initialises the backend.
        """
        import keras

        name = "cpu:0"
        if self.is_gpu:  # A backend indexes only its visible GPUs.
            visible_indices = [gpu.index for gpu in list_gpus()]
            name = f"gpu:{visible_indices.index(self.index)}"
        context: AbstractContextManager[Any] = keras.device(name)
        return context


CPU = Device()


def select_device(device: str = "auto", precision: str = "auto", xla: str = "auto") -> Device:
    """Resolve the values of `--device`, `--precision` and `--xla`, without initialising TensorFlow.

    Raises:
        UserError: If `device` names a GPU that the backend does not have.
    """
    backend = _get_backend()
    gpus = list_gpus(device)
    if not gpus and device != "cpu":
        _report_missing_gpu(device, backend)
    hide_unused_gpus(used=gpus)

    if precision == "auto":
        compute_capability = min((gpu.compute_capability for gpu in gpus), default=None)
        cpu_supports_bfloat16 = backend == "tensorflow" and cpu_has_bfloat16()
        precision = select_precision(compute_capability, cpu_supports_bfloat16)
    use_xla = backend == "jax" or xla == "on" or (xla == "auto" and bool(gpus))

    if not gpus:
        _configure_allocator()
        return Device(precision=precision, use_xla=use_xla)
    gpu = gpus[0]
    name = f"GPU {gpu.index} ({gpu.name})"
    return Device(is_gpu=True, precision=precision, use_xla=use_xla, index=gpu.index, name=name)


def select_precision(gpu_capability: int | None, cpu_supports_bfloat16: bool) -> str:
    """Return the fastest natively supported compute type. `gpu_capability` is None for a CPU."""
    if gpu_capability is None:
        return "bfloat16" if cpu_supports_bfloat16 else "float32"
    if gpu_capability >= MIN_BFLOAT16_CAPABILITY:
        return "bfloat16"
    return "float16" if gpu_capability >= MIN_FLOAT16_CAPABILITY else "float32"


def cpu_has_bfloat16() -> bool:
    """Return whether TensorFlow can use bfloat16 instructions, which needs oneDNN. Emulation is slower than float32."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0":
        return False
    return bool(re.search(r"\b(avx512|amx)_bf16\b", read_cpu_info()))


def read_cpu_info() -> str:
    """Return the CPU's model and, on Linux, its instruction set extensions."""
    cpu_info_path = Path("/proc/cpuinfo")
    if not cpu_info_path.exists():
        return platform.processor()
    lines = re.findall(r"^(?:model name|flags|Features|CPU part)\b.*", cpu_info_path.read_text(), re.MULTILINE)
    return "\n".join(sorted(set(lines)))


def declare_single_command_process() -> None:
    """Enable `hide_unused_gpus`. Hiding cannot be undone, so only a program's entry point may call this."""
    global _is_single_command_process
    _is_single_command_process = True


def hide_unused_gpus(used: Collection[Gpu]) -> None:
    """In a single-command process, keep TensorFlow from creating a CUDA context on any GPU outside `used`."""
    if _is_single_command_process and _get_backend() == "tensorflow":
        with suppress(RuntimeError):  # TensorFlow has initialised, and `Device.activate` alone places the model.
            set_visible_gpus([gpu.index for gpu in used])


def list_gpus(device: str = "auto") -> list[Gpu]:
    """Return the backend's visible GPUs that the `--device` value allows."""
    if device == "cpu":
        return []
    gpus = _list_jax_gpus() if _get_backend() == "jax" else _list_tensorflow_gpus()
    _, _, index = device.partition(":")
    return [gpu for gpu in gpus if not index or gpu.index == int(index)]


def set_visible_gpus(indices: Collection[int]) -> None:
    """Hide all GPUs but `indices` from TensorFlow. Raises `RuntimeError` for a change after it has initialised."""
    import tensorflow as tf

    physical_gpus = tf.config.list_physical_devices("GPU")
    tf.config.set_visible_devices([physical_gpus[index] for index in indices], "GPU")


def has_nvidia_driver() -> bool:
    """Return whether there is a driver whose GPUs `CUDA_VISIBLE_DEVICES` does not hide. Imports no backend."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def _report_missing_gpu(device: str, backend: str) -> None:
    """Raise if `device` requires a GPU, and warn if `auto` falls back to the CPU despite an NVIDIA driver."""
    if gpus := list_gpus():
        available = ", ".join(f"gpu:{gpu.index}" for gpu in gpus)
        raise UserError(f"--device={device}, but {backend} detects no such GPU. Use one of {available}, or cpu.")

    if has_nvidia_driver():
        message = (
            f"an NVIDIA driver is installed, but {backend} detects no GPU. If its CUDA libraries are missing, run: "
            f"{CUDA_INSTALL_COMMANDS[backend]}  (Linux or WSL 2; see BUILD.md)."
        )
        if device != "auto":
            raise UserError(f"--device={device}: {message}")
        logger.warning(f"Using the CPU: {message} --device=cpu turns this warning off.")
    elif device != "auto":
        raise UserError(f"--device={device}, but {backend} detects no such GPU. See BUILD.md, or use --device=cpu.")


def _get_backend() -> str:
    import keras

    backend: str = keras.backend.backend()
    if backend not in CUDA_INSTALL_COMMANDS:
        raise UserError(f"The Keras backend is {backend}. Set KERAS_BACKEND to tensorflow or jax.")
    return backend


def _configure_allocator() -> None:
    """Make glibc reuse freed memory. By default it unmaps each large tensor, and page faults cost 10% of a step."""
    library_name, _ = platform.libc_ver()
    if library_name == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**27)


def _list_tensorflow_gpus() -> list[Gpu]:
    import tensorflow as tf

    visible_gpus = tf.config.get_visible_devices("GPU")
    gpus = []
    for index, physical_gpu in enumerate(tf.config.list_physical_devices("GPU")):
        if physical_gpu in visible_gpus:
            details = tf.config.experimental.get_device_details(physical_gpu)
            major_version, *_ = details.get("compute_capability", (0,))
            gpus.append(Gpu(index, details.get("device_name", "unnamed"), major_version))
    return gpus


def _list_jax_gpus() -> list[Gpu]:
    import jax

    gpu_devices = [device for device in jax.devices() if device.platform == "gpu"]
    gpus = []
    for index, device in enumerate(gpu_devices):
        major_version, _, _ = str(getattr(device, "compute_capability", "0")).partition(".")
        gpus.append(Gpu(index, device.device_kind, int(major_version)))
    return gpus
