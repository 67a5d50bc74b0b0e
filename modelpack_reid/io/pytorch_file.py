"""Reading the tensors of a file that `torch.save` wrote, in its zip or its legacy format, without PyTorch.

Both formats contain a pickle, which can name any function. The unpickler here imports nothing: it resolves a fixed
list of names to local code that only builds data, and rejects every other name.
"""

import math
import pickle
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.errors import UserError

MAX_CHECKPOINT_BYTES = 2**32
LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
LEGACY_MAGIC_BYTES = LEGACY_MAGIC_NUMBER.to_bytes(10, "little")
LEGACY_HEADER_PICKLE_COUNT = 3
"""The magic number, the protocol version and a description of the writing system."""
ZIP_MAGIC_BYTES = b"PK\x03\x04"
HEADER_BYTES = 32

STATE_DICT_KEYS = ("state_dict", "model", "model_state_dict")
"""The entries in which training checkpoints store the weights, next to the optimizer state."""

BFLOAT16_STORAGE = "BFloat16Storage"
STORAGE_DTYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    BFLOAT16_STORAGE: "<u2",  # The upper half of a float32.
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
METADATA_GLOBALS = frozenset(
    {
        "_codecs.encode",
        "numpy.core.multiarray.scalar",
        "numpy._core.multiarray.scalar",
        "numpy.dtype",
        "torch.Size",
        "torch.device",
        "collections.Counter",
        "collections.defaultdict",
        "builtins.dict",
        "builtins.set",
        "__builtin__.dict",
        "__builtin__.set",
    }
)
"""The plain values in a checkpoint's scores and optimizer state. They are accepted and discarded."""


class _Storage(NamedTuple):
    type_name: str
    key: str

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(STORAGE_DTYPES[self.type_name])


class _TensorView(NamedTuple):
    """A tensor's location in its storage. `offset` and `strides` are in elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _DiscardedValue(dict[Any, Any]):
    def __setstate__(self, state: object) -> None:
        """Ignore the pickled state."""


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds plain containers and `_TensorView`s. `storages` collects the storages that the pickle refers to."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="latin1")  # Older checkpoints come from Python 2.
        self.storages: dict[str, _Storage] = {}
        self._path = path

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes of the result, so it is an immutable type, a string or a new function.
        qualified_name = f"{module}.{name}"
        if qualified_name == "collections.OrderedDict":
            return OrderedDict
        if module in ("torch", "torch.cuda") and name in STORAGE_DTYPES:
            return name
        if qualified_name in ("torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _TensorView(storage, offset, shape, strides)
        if qualified_name == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if qualified_name in METADATA_GLOBALS:
            return lambda *_: _DiscardedValue()
        raise UserError(
            f"{self._path} refers to {qualified_name[:100]!r}, but only tensors and plain containers are accepted, "
            "because other objects can execute code. Save the weights alone: torch.save(model.state_dict(), PATH)."
        )

    def persistent_load(self, persistent_id: Any) -> _Storage:
        _, type_name, key, *_ = persistent_id
        return self.storages.setdefault(key, _Storage(type_name, key))


def is_pytorch_file(path: Path) -> bool:
    """Return whether `path` is a file that starts as one of PyTorch's formats does, or has one of its suffixes."""
    if not path.is_file() or path.suffix == ".keras":
        return False
    if path.suffix.lower() in (".pt", ".pth"):
        return True
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
    return header.startswith(ZIP_MAGIC_BYTES) or LEGACY_MAGIC_BYTES in header


def read_pytorch_state_dict(path: Path) -> dict[str, NDArray[np.float32]]:
    """Return the weights in a state dict, or in a training checkpoint that contains one, as float32 arrays by key.

    Raises:
        UserError: If the file is damaged, exceeds `MAX_CHECKPOINT_BYTES`, or contains other objects than tensors and
            plain containers.
    """
    try:
        _require_supported_size(path, path.stat().st_size)
        with path.open("rb") as file:
            is_zip = file.peek().startswith(ZIP_MAGIC_BYTES)
            return _read_zip_format(file, path) if is_zip else _read_legacy_format(file, path)
    except UserError:
        raise
    except Exception as error:  # A damaged pickle can raise any exception.
        raise UserError(
            f"{path} is not a readable PyTorch checkpoint ({type(error).__name__}: {str(error)[:200]}). "
            "If its download was incomplete, repeat it."
        ) from error


def _read_zip_format(file: IO[bytes], path: Path) -> dict[str, NDArray[np.float32]]:
    with zipfile.ZipFile(file) as archive:
        _require_supported_size(path, sum(entry.file_size for entry in archive.infolist()))
        root, _, _ = archive.namelist()[0].partition("/")
        with archive.open(f"{root}/data.pkl") as pickle_file:
            content = _RestrictedUnpickler(pickle_file, path).load()
        return _read_tensors(content, lambda storage: archive.read(f"{root}/data/{storage.key}"), path)


def _read_legacy_format(file: IO[bytes], path: Path) -> dict[str, NDArray[np.float32]]:
    for _ in range(LEGACY_HEADER_PICKLE_COUNT):
        _RestrictedUnpickler(file, path).load()
    unpickler = _RestrictedUnpickler(file, path)
    content = unpickler.load()

    # The storages follow in the order of a pickled list of keys, each preceded by its element count.
    bytes_by_key = {}
    for key in _RestrictedUnpickler(file, path).load():
        [element_count] = struct.unpack("<Q", file.read(8))
        byte_count = element_count * unpickler.storages[key].dtype.itemsize
        _require_supported_size(path, byte_count)
        bytes_by_key[key] = file.read(byte_count)
    return _read_tensors(content, lambda storage: bytes_by_key[storage.key], path)


def _read_tensors(
    content: Any, read_storage: Callable[[_Storage], bytes], path: Path
) -> dict[str, NDArray[np.float32]]:
    if not isinstance(content, Mapping):
        raise ValueError("expected a dictionary of tensors")
    state_dict = next((content[key] for key in STATE_DICT_KEYS if isinstance(content.get(key), Mapping)), content)
    views = {str(key): view for key, view in state_dict.items() if isinstance(view, _TensorView)}
    # Views can repeat the same bytes, so the size of the file does not limit that of the arrays.
    _require_supported_size(path, sum(math.prod(map(abs, view.shape)) for view in views.values()) * 4)

    buffers = {storage: read_storage(storage) for storage in {view.storage for view in views.values()}}
    return {key: _copy_view(view, buffers[view.storage]) for key, view in views.items()}


def _copy_view(view: _TensorView, buffer: bytes) -> NDArray[np.float32]:
    """Return the view's values. NumPy rejects a view that extends outside `buffer`."""
    dtype = view.storage.dtype
    strides = [stride * dtype.itemsize for stride in view.strides]
    array = np.ndarray(view.shape, dtype, buffer, offset=view.offset * dtype.itemsize, strides=strides)
    if view.storage.type_name == BFLOAT16_STORAGE:
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32)


def _require_supported_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_CHECKPOINT_BYTES:
        raise UserError(f"{path} declares more than {MAX_CHECKPOINT_BYTES // 2**30} GiB of data, which is the limit.")
