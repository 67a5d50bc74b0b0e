"""Selecting a convolution method by measurement, and reusing the selection."""

from unittest.mock import Mock

import pytest

from modelpack_reid.models.config import Architecture
from modelpack_reid.models.network import Network
from modelpack_reid.training import convolution_tuning
from modelpack_reid.training.convolution_tuning import select_convolution


@pytest.fixture(scope="module")
def network():
    return Network(Architecture("resnet_tiny", crop_shape=(32, 32), embedding_dim=128))


@pytest.fixture
def select_with_timings(network, tmp_path, monkeypatch):
    """Return a function that selects with the given seconds per method, and with the cache directory `cache_name`."""

    def select_method(cache_name="cache", **seconds_by_method):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache_name))
        monkeypatch.setattr(
            convolution_tuning, "_time_convolution", lambda _, options: seconds_by_method[options.convolution]
        )
        return select_convolution(network, {"embed": 4}, "float32", tmp_path / "run.json")

    return select_method


@pytest.mark.parametrize(
    ("rearranged", "matmul", "expected"), [(50, 0.95, "direct"), (0.5, 0.8, "rearranged"), (0.8, 0.5, "matmul")]
)
def test_clearly_fastest_method_is_selected(select_with_timings, rearranged, matmul, expected):
    assert select_with_timings(direct=1, rearranged=rearranged, matmul=matmul).method == expected


def test_selection_is_reused_from_the_cache_and_the_run_but_not_on_another_cpu(
    select_with_timings, tmp_path, monkeypatch
):
    selection = select_with_timings(direct=2, rearranged=1, matmul=2)
    assert select_with_timings(direct=1, rearranged=9, matmul=9) == selection

    selection.write(tmp_path / "run.json")
    assert select_with_timings("empty cache", direct=1, rearranged=9, matmul=9) == selection

    monkeypatch.setattr(convolution_tuning, "read_cpu_info", Mock(return_value="another CPU"))
    assert select_with_timings(direct=1, rearranged=9, matmul=9).method == "direct"


def test_unwritable_cache_still_gives_a_selection(select_with_timings, tmp_path):
    (tmp_path / "file").touch()

    assert select_with_timings("file", direct=2, rearranged=2, matmul=1).method == "matmul"
