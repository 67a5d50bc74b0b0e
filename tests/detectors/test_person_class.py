"""Selection of a detector's person class."""

import pytest

from modelpack_reid import UserError
from modelpack_reid.detectors.person_class import find_person_class_index


@pytest.mark.parametrize(
    ("class_names", "person_class", "expected_index"),
    [
        pytest.param(["car", "Pedestrian"], None, 1, id="usual name"),
        pytest.param(["walker"], None, 0, id="only class"),
        pytest.param(["car", "walker"], "Walker", 1, id="given name"),
    ],
)
def test_person_class_is_found(class_names, person_class, expected_index):
    assert find_person_class_index(class_names, person_class, "detector.onnx") == expected_index


@pytest.mark.parametrize(("class_names", "person_class"), [(["car", "walker"], None), (["person"], "walker")])
def test_unknown_person_class_raises_an_error_that_names_the_flag(class_names, person_class):
    with pytest.raises(UserError, match="--person-class"):
        find_person_class_index(class_names, person_class, "detector.onnx")
