"""Locking of output directories and of atomically written files."""

import pytest

from modelpack_reid.errors import UserError
from modelpack_reid.io.outputs import lock_output_directory, write_atomically
from modelpack_reid.io.writers import write_text


def test_locked_output_directory_rejects_second_writer(tmp_path):
    with (
        lock_output_directory(tmp_path),
        pytest.raises(UserError, match="Another run"),
        lock_output_directory(tmp_path),
    ):
        pass


def test_atomic_write_rejects_second_writer(tmp_path):
    with write_atomically(tmp_path / "model") as path:
        path.write_text("first")
        with pytest.raises(UserError, match="Another command"):
            write_text(tmp_path / "model", "second")

    assert (tmp_path / "model").read_text() == "first"
