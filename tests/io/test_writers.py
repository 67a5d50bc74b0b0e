"""The CSV writer."""

import errno
from pathlib import Path

import pytest

from modelpack_reid.io.writers import open_csv_writer


def test_csv_writer_escapes_spreadsheet_formula(tmp_path):
    path = tmp_path / "table.csv"

    with open_csv_writer(path, ["name", "value"]) as write_row:
        write_row(["=1+1", -2.5])

    assert path.read_text().splitlines() == ["name,value", "'=1+1,-2.5"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_streamed_write_error_names_file():
    with pytest.raises(OSError) as caught, open_csv_writer(Path("/dev/full"), ["header"]):
        pass

    assert caught.value.errno == errno.ENOSPC
    assert caught.value.filename == "/dev/full"
