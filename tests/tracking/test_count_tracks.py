"""Tracking through `count`, on synthetic videos with detections from a file."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("skip_count_report")


@pytest.mark.parametrize("frame_rate", [30, 10, 3])
def test_counts_are_independent_of_the_frame_rate(
    make_synthetic_video, run_count, left_to_right_trajectory, door_line, frame_rate
):
    right_to_left_trajectory = ("blue", (1, 290, 110), (5, 30, 110))
    video = make_synthetic_video(left_to_right_trajectory, right_to_left_trajectory, frame_rate=frame_rate)

    result = run_count(**video.write_count_inputs(), line=door_line)

    assert result["visits"] == 2
    assert result["lines"] == {"door": {"in": 1, "out": 1}}


def test_person_occluded_while_crossing_is_one_visit_and_one_crossing(
    make_synthetic_video, run_count, left_to_right_trajectory, door_line
):
    video = make_synthetic_video(left_to_right_trajectory)
    detections = video.write_mot_file(is_hidden=lambda timestamp, person_id: 1.3 < timestamp < 2.8)
    ground_truth = video.write_mot_file("gt.txt")

    result = run_count(input=video.write_video(), detector=detections, line=door_line, truth=ground_truth)

    assert result["visits"] == 1
    assert result["lines"]["door"] == {"in": 1, "out": 0}
    scores = result["inputs"]["street"]["scores"]
    assert scores["idf1"] == scores["mota"] == 1
    assert scores["crossings"]["missed"] == 0


def test_undetected_stationary_person_has_one_zone_entry_with_the_whole_dwell_time(make_synthetic_video, run_count):
    """The person is inside the zone, from x = 100 to 200, between 2 s and 62 s."""
    video = make_synthetic_video(("red", (0, 45, 90), (4, 155, 90), (60, 155, 90), (64, 245, 90)), frame_rate=5)
    detections = video.write_mot_file(is_hidden=lambda timestamp, person_id: 15 < timestamp < 27 or 35 < timestamp < 55)

    result = run_count(input=video.write_video(), detector=detections, zone="desk:100,60,200,60,200,110,100,110")

    assert result["visits"] == 1
    assert result["zones"]["desk"]["entries"] == 1
    assert result["zones"]["desk"]["mean_dwell_seconds"] == pytest.approx(60, abs=0.3)


def test_people_who_reverse_while_undetected_are_linked_by_appearance(make_synthetic_video, run_count, door_line):
    video = make_synthetic_video(
        ("red", (0, 60, 90), (3, 150, 90), (6, 60, 90)), ("blue", (0, 260, 90), (3, 170, 90), (6, 260, 90))
    )
    detections = video.write_mot_file(is_hidden=lambda timestamp, person_id: 2.5 < timestamp < 3.5)

    result = run_count(input=video.write_video(), detector=detections, line=door_line)

    assert result["visits"] == 2
    assert result["lines"]["door"] == {"in": 0, "out": 0}


def test_tracks_30_seconds_apart_on_both_sides_of_a_line_are_no_crossing(make_synthetic_video, run_count, door_line):
    video = make_synthetic_video(("red", (0, 100, 90), (2, 140, 90)), ("red", (32, 180, 90), (34, 220, 90)))

    result = run_count(**video.write_count_inputs(), line=door_line)

    assert result["visits"] == 2
    assert result["lines"]["door"] == {"in": 0, "out": 0}


@pytest.mark.parametrize("frame_rate", [10, 0.5])
def test_single_detection_is_no_visit_and_invalid_boxes_are_reported(
    make_synthetic_video, run_count, tmp_path, frame_rate
):
    invalid_rows = [f"{number},-1,{box},1" for number in range(1, 6) for box in ("90,20,-20,50", "200,20,1,1")]
    detections = tmp_path / "det.txt"
    detections.write_text("\n".join(["3,-1,20,20,20,50,1", *invalid_rows]))
    video = make_synthetic_video(duration_seconds=10, frame_rate=frame_rate)

    result = run_count(input=video.write_video(), detector=detections)

    assert result["visits"] == 0
    assert result["inputs"]["street"]["skipped_boxes"] == 10


def test_short_track_is_confirmed_only_at_video_boundaries(make_synthetic_video, run_count, read_count_csv):
    trajectories = [
        ("red", (start_time, x, 90), (start_time + 0.25, x + 5, 90))
        for start_time, x in ((0, 40), (10, 160), (19.7, 280))
    ]
    video = make_synthetic_video(*trajectories, duration_seconds=20)

    result = run_count(**video.write_count_inputs())

    assert [visit["first_frame"] for visit in read_count_csv(result, "visits.csv")] == ["1", "198"]


def test_unnormalized_scores_in_any_row_order_give_the_same_tracks(
    make_synthetic_video, run_count, left_to_right_trajectory
):
    inputs = make_synthetic_video(left_to_right_trajectory).write_count_inputs()

    def count_and_read_tracks():
        return Path(run_count(**inputs)["output"], "tracks", "street.txt").read_text()

    expected_tracks = count_and_read_tracks()
    assert "\n11,1,91.00,41.00,20.00,50.00,1.000,-1,-1,-1\n" in expected_tracks

    # Use a score of 37.5, semicolons, a byte order mark, CRLF line ends, blank lines and the reverse order.
    rows = inputs["detector"].read_text().replace(",1,-1,-1,-1", ",37.5").replace(",", ";").splitlines()
    inputs["detector"].write_text("\ufeff" + "\r\n\r\n".join(reversed(rows)))
    assert count_and_read_tracks() == expected_tracks


def test_unambiguous_track_is_embedded_only_when_it_ends(make_synthetic_video, run_count, color_embedder_settings):
    video = make_synthetic_video(("red", (0, 40, 90), (20, 280, 90)))

    result = run_count(**video.write_count_inputs(), **color_embedder_settings)

    assert result["people"] == 1
    assert result["embedded_crops"] == 8
