"""The flag text and the typed Python values of the options of `count`."""

import math
from datetime import date, datetime, timedelta

import numpy as np
import pytest

import modelpack_reid
from modelpack_reid import UserError
from modelpack_reid.commands.count.option_types import PerInputValue
from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.counting.geometry import Line, Zone

OPTIONS = CountSettings.get_options()
TRIANGLE = ((0, 0), (9, 0), (9, 9))


@pytest.mark.parametrize(
    ("name", "text", "expected_value"),
    [
        ("begin", "90", 90),
        ("begin", "1.5M", 90),
        ("begin", "1:30:05.5", 5405.5),
        ("forget-after", "7d", 604_800),
        ("line", "door:400,0,400,576", PerInputValue(Line("door", (400, 0), (400, 576)))),
        ("line", "gate:2 @ yard:1,2,3,4", PerInputValue(Line("gate:2", (1, 2), (3, 4)), "yard")),
        ("zone", "till:0,0,9,0,9,9", PerInputValue(Zone("till", TRIANGLE))),
        ("roi", "0.9,0,200,200@yard", PerInputValue((0, 0, 200, 200), "yard")),
        ("start", "2027-03-01T09:00@yard", PerInputValue(datetime(2027, 3, 1, 9), "yard")),
    ],
)
def test_flag_text_is_parsed_and_round_trips(name, text, expected_value):
    option = OPTIONS[name]

    assert option.parse(text) == expected_value
    assert option.parse(option.type.format(expected_value)) == expected_value


@pytest.mark.parametrize(
    ("name", "value", "equivalent_text"),
    [
        ("begin", 90, "90"),
        ("begin", timedelta(minutes=1.5), "90"),
        ("roi", (0, 0, 200, 200), "0,0,200,200"),
        ("roi", np.array([0, 0, 200.5, 200]), "0,0,200,200"),
        ("roi", [(0, 0, 200, 200), "8,8,99,99@yard"], ["0,0,200,200", "8,8,99,99@yard"]),
        ("roi", {"yard": [0, 0, 200, 200]}, "0,0,200,200@yard"),
        ("start", datetime(2027, 3, 1, 9), "2027-03-01T09:00"),
        ("start", date(2027, 3, 1), "2027-03-01"),
        ("start", {"a": datetime(2027, 3, 1, 9), "b": "2027-03-01"}, ["2027-03-01T09:00@a", "2027-03-01@b"]),
        ("line", {"door": (400, 0, 400, 576)}, "door:400,0,400,576"),
        ("line", {"door@yard": [(400, 0), (400, 576)]}, "door@yard:400,0,400,576"),
        ("line", {"door": "400,0,400,576"}, "door:400,0,400,576"),
        ("line", Line("door", (400, 0), (400, 576)), "door:400,0,400,576"),
        ("zone", {"till": list(TRIANGLE)}, "till:0,0,9,0,9,9"),
        ("zone", {"till": np.array(TRIANGLE)}, "till:0,0,9,0,9,9"),
        ("zone", [Zone("till", TRIANGLE)], "till:0,0,9,0,9,9"),
        ("input", 0, "0"),
    ],
)
def test_typed_value_equals_its_flag_text(name, value, equivalent_text):
    """`repr` also compares the number types, on which the footage fingerprints of a `--memory` file depend."""
    option = OPTIONS[name]

    assert repr(option.convert(value)) == repr(option.convert(equivalent_text))


def test_roi_keeps_the_repr_that_stored_fingerprints_hash():
    assert repr(OPTIONS["roi"].parse("160,0,320,120").value) == "(160.0, 0.0, 320.0, 120.0)"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("line", "1,2,3,4"),
        ("line", "a:1,2,1,2"),
        ("line", "a:1,2,3"),
        ("line", "a:1,2,nan,4"),
        ("line", "a:0,0,9,0,9,9"),
        ("line", (1, 2, 3, 4)),
        ("line", {"": (1, 2, 3, 4)}),
        ("line", {1: (1, 2, 3, 4)}),
        ("line", {"a": (1, 2, 3, None)}),
        ("line", {"a": [(1, 2, 3), (4, 5, 6)]}),
        ("line", Zone("till", TRIANGLE)),
        ("zone", "a:0,0,1,1,2,2"),
        ("zone", {"a": (0, 0, 9, 9)}),
        ("roi", "0,0,200,15"),
        ("roi", (0, 0, 200)),
        ("roi", (-1, 0, 200, 200)),
        ("roi", (0, 0, math.inf, 200)),
        ("start", 1_800_000_000),
        ("start", "tomorrow"),
        ("begin", "1:75"),
        ("begin", True),
        ("begin", math.nan),
        ("begin", timedelta(seconds=-1)),
    ],
)
def test_invalid_value_is_rejected_with_the_expected_format(name, value):
    with pytest.raises(UserError, match=f"--{name}=.*: expected "):
        OPTIONS[name].convert(value)


@pytest.mark.usefixtures("skip_count_report")
def test_count_accepts_typed_values(make_synthetic_video, left_to_right_trajectory, color_embedder_settings, run_count):
    embedder = modelpack_reid.load(
        color_embedder_settings["model"], normalization=color_embedder_settings["normalization"]
    )

    result = run_count(
        **make_synthetic_video(left_to_right_trajectory).write_count_inputs(),
        model=embedder,
        threshold=0.3,
        roi=(80, 0, 320, 120),
        line={"door": (160, 120, 160, 0)},
        zone={"till": [(200, 10), (260, 10), (260, 115), (200, 115)]},
        start=datetime(2026, 3, 1, 9),
        begin=timedelta(seconds=1),
    )

    assert result["people"] == 1
    assert result["lines"] == {"door": {"in": 1, "out": 0}}
    assert result["zones"]["till"]["entries"] == 1
    assert result["inputs"]["street"]["intervals"][0]["clock"] == "2026-03-01T09:00:01"


def test_count_accepts_a_loaded_detector(make_synthetic_video, joint_run_directory, run_count, skip_count_report):
    video_path = make_synthetic_video(duration_seconds=0.3).write_video()

    result = run_count(input=video_path, detector=modelpack_reid.load(joint_run_directory))

    assert result["inputs"]["street"]["analysed_frames"] == 3
