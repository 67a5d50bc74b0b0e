"""Reading of text files."""

import pytest

from modelpack_reid.io.files import File


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "text", ["\n", "Zoë", "José\r\n", "a.jpg,Søren", "ÉÈ", "€5", "car\n" * 60_000 + "vélo"], ids=len
)
def test_read_text_detects_windows_encodings(tmp_path, encoding, text):
    path = tmp_path / "a.txt"
    path.write_bytes(text.encode(encoding))

    assert File(str(path)).read_text() == text
