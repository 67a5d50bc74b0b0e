"""Reading and writing of MOT text files."""

import numpy as np
import pytest

from modelpack_reid.errors import UserError
from modelpack_reid.io.files import File
from modelpack_reid.io.mot import (
    MotRow,
    format_ground_truth_row,
    format_sequence_info,
    format_track_row,
    read_mot_detections,
    read_mot_rows,
    read_sequence_info,
)
from modelpack_reid.io.mot_parsing import read_numeric_rows

DETECTION_ROWS = [(1, -1, 1200, 20, 30.5, 40, 0.9), (2, -1, 12, 22, 30, 40, 0.8)]


@pytest.fixture
def write_file(tmp_path):
    def write(text):
        path = tmp_path / "det.txt"
        path.write_bytes(text.encode())
        return File(str(path))

    return write


@pytest.mark.parametrize(
    "text",
    [
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf\n1,-1,1200,20,30.5,40,0.9\n2,-1,12,22,30,40,0.8",
        "frame,id,x1,y1,x2,y2,score\n1,-1,1200,20,1230.5,60,0.9\n2,-1,12,22,42,62,0.8",
        "frame,id,x1,y1,x2,y2,score\n,,px,px,px,px,%\n1,-1,1200,20,1230.5,60,0.9\n2,-1,12,22,42,62,0.8",
        "# frame x0 y0 x1 y1 score\n1 1200 20 1230.5 60 0.9\n2 12 22 42 62 0.8",
        "Door camera\n\nScore;Frame;cx;cy;w;h\r0,9;1;1215,25;40;30,5;40\r0,8;2;27;42;30;40",
        ",frame,id,x,y,w,h,conf\n0,1,-1,1200,20,30.5,40,0.9\n1,2,-1,12,22,30,40,0.8",
        ",0,1,2,3,4,5,6\n0,1,-1,1200,20,30.5,40,0.9\n1,2,-1,12,22,30,40,0.8",
        "0,1,2,3,4,5,6\n1,-1,1200,20,30.5,40,0.9\n2,-1,12,22,30,40,0.8",
        "file,frame,xmin,ymin,xmax,ymax,conf\na.jpg,1,1200,20,1230.5,60,0.9\nb.jpg,2,12,22,42,62,0.8",
        '1,-1,"1,200",20,30.5,40,0.9\n2,-1,12,22,30,40,0.8',
        '1,-1,"1,200.0",20,30.5,40,0.9\n2,-1,12,22,30,40,0.8',
        "1\t-1\t1,200\t20\t30.5\t40\t0.9\n2\t-1\t12\t22\t30\t40\t0.8",
        "1;-1;1.200;20;30,5;40;0,9\n2;-1;12;22;30;40;0,8",
        '1,-1,1200,20,"30,5",40,"0,9"\n2,-1,12,22,30,40,"0,8"',
        '"1,-1,1200,20,30.5,40,0.9"\n"2,-1,12,22,30,40,0.8"',
    ],
)
def test_header_and_number_formats_give_the_same_rows(write_file, text):
    assert read_numeric_rows(write_file(text)) == DETECTION_ROWS


def test_named_classes_keep_only_people(write_file, caplog):
    file = write_file("frame,label,x,y,w,h\n1,person,1,2,3,4\n1,car,5,6,7,8")

    assert read_numeric_rows(file) == [(1, -1, 1, 2, 3, 4, 1, 1)]
    assert "1 rows" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("0,1,-1,10,20,30,40,0.9\n1,1,-1,50,20,30,40,0.9", "row index"),
        ("1,1,1,10,20,30,40,1,1,1\n2,1,2,50,20,30,40,1,1,1\n3,2,1,12,20,30,40,1,1,1", "row index"),
        ('1,1,"1,200",20,30,40,1,1,1', "line 1: '1,200' may have a thousands separator"),
        ("1,1,9,20,30,40,1,1,1\n2,1,1,200,20,30,40,1,1,1\n3,1,9,20,30,40,1,1,1", "line 2: .* 10 columns"),
        ("frame,id,ax,ay,bx,by\n1,1,10,20,30,40", "no column for left"),
        ("frame,id,x2,y2,conf,age\n1,1,10,20,30,40", "no column for left with width or right"),
        ("frame,id,x1,y1,x2,y2\n0,1,1,10,20,30,40", "7 columns, but the header names 6"),
    ],
)
def test_ambiguous_rows_are_rejected_with_the_cause(write_file, text, expected_message):
    with pytest.raises(UserError, match=expected_message):
        read_numeric_rows(write_file(text))


def test_one_row_per_frame_is_not_an_index_column(write_file):
    rows = [(frame, 1 + frame // 6, 10 + 3 * (frame % 5), 20, 30, 40, 1, 1, 1) for frame in range(1, 11)]
    file = write_file("\n".join(",".join(map(str, row)) for row in rows))

    assert read_numeric_rows(file) == rows


def test_read_mot_detections_sorts_by_frame_and_defaults_the_score(write_file):
    detections = read_mot_detections(write_file("2,-1,11,21,30,40\n1,-1,1,1,5,6"))

    np.testing.assert_array_equal(detections.frame_numbers, [1, 2])
    np.testing.assert_array_equal(detections.boxes, [(0, 0, 5, 6), (10, 20, 40, 60)])
    np.testing.assert_array_equal(detections.sizes, [(5, 6), (30, 40)])
    np.testing.assert_array_equal(detections.scores, [1, 1])


def test_track_row_is_one_based_and_round_trips(write_file):
    line = format_track_row(3, 7, (10, 20, 40.5, 60), score=0.9)

    assert line == "3,7,11.00,21.00,30.50,40.00,0.900,-1,-1,-1\n"
    assert read_mot_rows(write_file(line)) == [
        MotRow(frame_number=3, track_id=7, box=(10, 20, 40.5, 60), is_scored=True, class_id=1, is_occluded=False)
    ]


def test_unscored_ground_truth_row_is_a_distractor_relative_to_the_origin(write_file):
    line = format_ground_truth_row(3, 7, (10, 20, 40, 60), is_scored=False, visibility=0.2, origin=(4, 5))

    assert line == "3,7,7.0,16.0,30.0,40.0,0,8,0.20\n"
    assert read_mot_rows(write_file(line)) == [
        MotRow(frame_number=3, track_id=7, box=(6, 15, 36, 55), is_scored=False, class_id=8, is_occluded=True)
    ]


def test_sequence_info_round_trips(write_file):
    file = write_file(format_sequence_info("door", 5, is_model_labelled=True))

    assert read_sequence_info(file) == {
        "name": "door",
        "imdir": "img1",
        "framerate": "5",
        "imext": ".jpg",
        "labels": "model-labelled",
    }
