"""Reading PyTorch's zip and legacy formats."""

import os
from collections import Counter, OrderedDict

import numpy as np
import pytest

from modelpack_reid.errors import UserError
from modelpack_reid.io.pytorch_file import is_pytorch_file, read_pytorch_state_dict
from tests.fixtures.checkpoints import TensorView, write_pytorch_file

VALUES = np.arange(12, dtype=np.float32)

pytestmark = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


def test_training_checkpoint_gives_its_state_dict_in_float32(tmp_path, is_zip):
    state_dict = OrderedDict(
        matrix=VALUES.reshape(3, 4),
        transposed=TensorView(VALUES, offset=2, shape=(2, 3), strides=(1, 4)),
        half=np.array([0.5, -2], np.float16),
        bfloat16=np.array([0x3F80, 0xC020], np.uint16),
        count=np.array(7),
    )
    state_dict._metadata = {"": {"version": 1}}
    content = {"state_dict": state_dict, "rank1": np.float32(0.9), "milestones": Counter([20]), "moment": VALUES}
    path = write_pytorch_file(tmp_path / "model.pth.tar-60", content, is_zip=is_zip)

    arrays = read_pytorch_state_dict(path)

    assert is_pytorch_file(path)
    assert {array.dtype.name for array in arrays.values()} == {"float32"}
    assert {key: array.tolist() for key, array in arrays.items()} == {
        "matrix": VALUES.reshape(3, 4).tolist(),
        "transposed": [[2, 6, 10], [3, 7, 11]],
        "half": [0.5, -2],
        "bfloat16": [1, -2.5],
        "count": 7,
    }


def test_function_in_checkpoint_is_rejected_and_not_called(tmp_path, is_zip):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    path = write_pytorch_file(tmp_path / "model.pth", {"weight": VALUES, "hook": DirectoryCreator()}, is_zip=is_zip)

    with pytest.raises(UserError, match=r"mkdir.*only tensors and plain containers"):
        read_pytorch_state_dict(path)
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    ("offset", "shape", "strides", "expected_message"),
    [
        (8, (5,), (1,), "not a readable"),
        (-1, (5,), (1,), "not a readable"),
        (0, (5,), (-1,), "not a readable"),
        (0, (2**20, 2**20), (0, 0), "more than 4 GiB"),
    ],
)
def test_tensor_outside_its_storage_or_the_limit_is_rejected(
    tmp_path, is_zip, offset, shape, strides, expected_message
):
    content = {"weight": TensorView(VALUES, offset, shape, strides)}
    path = write_pytorch_file(tmp_path / "model.pth", content, is_zip=is_zip)

    with pytest.raises(UserError, match=expected_message):
        read_pytorch_state_dict(path)


def test_truncated_file_is_rejected_at_any_length(tmp_path, is_zip):
    path = write_pytorch_file(tmp_path / "model.pth", {"weight": VALUES}, is_zip=is_zip)
    content = path.read_bytes()

    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match="not a readable PyTorch checkpoint"):
            read_pytorch_state_dict(path)
