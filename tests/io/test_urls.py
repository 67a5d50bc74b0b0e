"""No user information, path or query of a URL reaches a name, a label or a message."""

import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import modelpack_reid
from modelpack_reid.video.addresses import parse_input_addresses

SECRET = "9174"
"""All digits, so that it also parses as a port."""
PUNCTUATION = st.text("@:/?#&=%[]. \\'\"x", max_size=3)
SECRET_TEXT = st.tuples(PUNCTUATION, PUNCTUATION, PUNCTUATION).map(SECRET.join)
URLS = st.builds(
    "{}://{}{}{}".format,
    st.sampled_from(["rtsp", "HTTP", "https", "rtmp", "srt"]),
    st.just("") | st.builds("{}:{}@".format, SECRET_TEXT, SECRET_TEXT) | SECRET_TEXT.map("{}@".format),
    st.sampled_from(["camera.invalid", "camera.invalid:554", "127.0.0.1:8554", "[::1]"]),
    st.just("") | st.builds("{}{}".format, st.sampled_from("/?#"), SECRET_TEXT),
)


@settings(max_examples=2000)
@given(URLS, st.sampled_from(["", "gate="]))
def test_input_address_shows_only_scheme_and_host(url, prefix):
    assert SECRET not in repr(parse_input_addresses([prefix + url]))


@pytest.mark.parametrize(
    ("url", "expected_name", "expected_label"),
    [
        ("rtsp://admin:p@ss@camera.invalid:554/live", "camera.invalid-554", "rtsp://camera.invalid:554"),
        ("http://127.0.0.1/v.cgi?user=me@example.com&pwd=x", "127.0.0.1", "http://127.0.0.1"),
        ("rtsp://admin:12/34@camera.invalid/live", "stream", "rtsp://..."),
    ],
)
def test_input_address_shows_host_only_if_unambiguous(url, expected_name, expected_label):
    labels = {name: address.label for name, address in parse_input_addresses([url]).items()}

    assert labels == {expected_name: expected_label}


@pytest.mark.parametrize(
    "arguments",
    [
        ["count", "URL"],
        ["URL"],
        ["count", "--input=URL", "--input=URL"],
        ["count", "--input=URL", "--detector=none", "--model=run"],
        ["count", "--input=URL\nx"],
        ["count", "--video=URL"],
        ["count", "--fps=URL"],
        ["count", "--flagfile=URL"],
        ["count", "--flagfile=url.flags"],
        ["count", f"--input=admin:{SECRET}@camera.invalid/live"],
        ["count", f"--input=rtsp:/admin:{SECRET}@camera.invalid/live"],
        ["count", f"--input=camera.invalid/v.cgi?pwd={SECRET}"],
        ["predict", "--model=URL", "--input=x"],
        ["predict", "--model=run", "--input=URL"],
        ["train", "--dataset=URL"],
    ],
)
def test_error_message_omits_password(run_cli_expecting_error, arguments, tmp_path, monkeypatch):
    url = f"rtsp://admin:a {SECRET}@camera.invalid/{SECRET}"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "url.flags").write_text(url)
    assert SECRET not in run_cli_expecting_error(*(argument.replace("URL", url) for argument in arguments))


def test_api_traceback_omits_password(tmp_path):
    url = (tmp_path / SECRET).as_uri()
    with pytest.raises(modelpack_reid.UserError, match="gate cannot be read as video") as caught:
        modelpack_reid.count(input=f"gate={url}", output=tmp_path / "out")
    assert SECRET not in "".join(traceback.format_exception(caught.value))
