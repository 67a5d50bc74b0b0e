"""Unique people in `count`: return visits, several cameras, single crops, privacy and training on saved tracks."""

from pathlib import Path

import pytest
from PIL import Image

import modelpack_reid
from modelpack_reid.data.datasets import open_dataset
from tests.identities.trajectories import LOWER_LANE_Y, UPPER_LANE_Y, make_trajectory

skip_report = pytest.mark.usefixtures("skip_count_report")


@skip_report
def test_return_after_five_minutes_is_the_same_person(
    make_synthetic_video, run_count, read_count_csv, color_embedder_settings
):
    trajectories = [make_trajectory("red", 0), make_trajectory("blue", 100), make_trajectory("red", 304)]
    video = make_synthetic_video(*trajectories, frame_rate=3)

    result = run_count(**video.write_count_inputs(), **color_embedder_settings)

    assert result["people"] == 2
    assert result["visits"] == 3
    assert result["threshold"] == 0.3
    assert [row["person"] for row in read_count_csv(result, "visits.csv")] == ["1", "2", "1"]


@skip_report
def test_cooccurring_visits_are_different_people_at_any_threshold(
    make_synthetic_video, run_count, color_embedder_settings
):
    video = make_synthetic_video(
        make_trajectory("red", 0, UPPER_LANE_Y), make_trajectory("red", 1, LOWER_LANE_Y), make_trajectory("red", 20)
    )

    result = run_count(**video.write_count_inputs(), **color_embedder_settings | {"threshold": 2})

    assert result["people"] == 2
    assert result["visits"] == 3
    assert {point["people"] for point in result["people_by_threshold"]} == {2}


def test_without_an_embedder_people_is_null_and_no_crop_is_written(
    make_synthetic_video, run_count, left_to_right_trajectory
):
    result = run_count(**make_synthetic_video(left_to_right_trajectory).write_count_inputs())

    file_names = {path.name for path in Path(result["output"]).rglob("[!.]*") if path.is_file()}
    assert file_names == {"events.csv", "visits.csv", "street.txt", "summary.json", "report.html"}
    assert result["embedded_crops"] == 0
    assert result["people"] is None
    assert "modelpack-reid train" in result["people_unknown_because"]


def test_crops_are_written_only_with_save_people(make_synthetic_video, run_count, color_embedder_settings):
    video = make_synthetic_video(make_trajectory("red", 0), make_trajectory("blue", 10), make_trajectory("red", 20))
    settings = video.write_count_inputs() | color_embedder_settings

    default_output = Path(run_count(**settings)["output"])
    crop_output = Path(run_count(**settings, save_people=True)["output"])

    assert {path.suffix for path in default_output.rglob("*.*")} - {""} == {".json", ".csv", ".html", ".txt"}
    assert sorted(str(path.relative_to(crop_output / "people")) for path in crop_output.rglob("*.jpg")) == [
        "000001/visit-000001.jpg",
        "000001/visit-000003.jpg",
        "000002/visit-000002.jpg",
    ]


def test_cameras_share_people_and_report_flows(make_synthetic_video, run_count, color_embedder_settings):
    gate = make_synthetic_video(make_trajectory("red", 0), make_trajectory("green", 10)).write_sequence()
    hall = make_synthetic_video(make_trajectory("blue", 0), make_trajectory("red", 10)).write_sequence()

    result = run_count(
        input=[f"hall={hall}", f"gate={gate}"],
        detector="public",
        start=["2026-03-01T09:00@gate", "2026-03-01T09:01@hall"],
        line=["door@gate:160,120,160,0", "door@hall:160,0,160,120"],
        **color_embedder_settings,
    )

    assert result["people"] == 3
    assert result["visits"] == 4
    assert result["inputs"]["hall"]["people"] == 2
    assert result["flows"] == [{"from": "gate", "to": "hall", "moves": 1, "people": 1, "median_seconds": 66}]
    assert result["lines"] == {"door@gate": {"in": 2, "out": 0}, "door@hall": {"in": 0, "out": 2}}


def test_without_start_times_shared_people_have_no_direction(make_synthetic_video, run_count, color_embedder_settings):
    inputs = []
    for name, second_color in (("a", "green"), ("b", "blue")):
        video = make_synthetic_video(make_trajectory("red", 0), make_trajectory(second_color, 6))
        inputs.append(f"{name}={video.write_sequence()}")

    for ordered_inputs in (inputs, inputs[::-1]):
        result = run_count(input=ordered_inputs, detector="public", **color_embedder_settings)

        assert result["flows"] == []
        assert "--start" in result["flows_unknown_because"]
        assert result["shared_people"] == [{"inputs": ["a", "b"], "people": 1}]


def test_single_crops_are_written_to_one_directory_per_person(run_count, color_embedder_settings, tmp_path):
    crop_directory = tmp_path / "crops"
    crop_directory.mkdir()
    for name, color in {"a": "red", "b": "blue", "c": "crimson", "d": "mediumblue", "e": "lime"}.items():
        Image.new("RGB", (20, 50), color).save(crop_directory / f"{name}.png")

    result = run_count(input=crop_directory, detector="none", save_people=True, **color_embedder_settings)

    person_directories = sorted(Path(result["output"], "people").iterdir())
    names_by_person = [sorted(path.stem[-1] for path in directory.iterdir()) for directory in person_directories]
    assert names_by_person == [["a", "c"], ["b", "d"], ["e"]]
    assert result["people"] == 3
    assert result["visits"] == 5


@skip_report
def test_threshold_is_calibrated_from_cooccurring_visits(make_synthetic_video, run_count, color_embedder_settings):
    trajectories = []
    for index, (upper_color, lower_color) in enumerate([("red", "blue"), ("green", "red"), ("blue", "green")]):
        trajectories.append(make_trajectory(upper_color, 10 * index, UPPER_LANE_Y))
        trajectories.append(make_trajectory(lower_color, 10 * index, LOWER_LANE_Y))
    video = make_synthetic_video(*trajectories)

    result = run_count(**video.write_count_inputs(), **color_embedder_settings | {"threshold": None})

    assert result["people"] == 3
    assert result["visits"] == 6
    assert result["threshold_from"] == "the footage"


@skip_report
def test_people_is_null_without_a_threshold_or_cooccurring_visits(
    make_synthetic_video, run_count, color_embedder_settings
):
    video = make_synthetic_video(make_trajectory("red", 0, UPPER_LANE_Y))

    result = run_count(**video.write_count_inputs(), **color_embedder_settings | {"threshold": None})

    assert result["people"] is None
    assert "--threshold" in result["people_unknown_because"]


@skip_report
def test_saved_tracks_train_a_joint_model_that_counts(
    make_synthetic_video, run_count, run_cli, small_model_flags, tmp_path
):
    colors = ("red", "blue", "green")
    lanes = (UPPER_LANE_Y, LOWER_LANE_Y)
    trajectories = [make_trajectory(colors[index % 3], 2.5 * index, lanes[index % 2]) for index in range(8)]
    inputs = make_synthetic_video(*trajectories).write_count_inputs()
    dataset_directory = tmp_path / "tracks"
    run_directory = tmp_path / "run"

    run_count(**inputs, save_dataset=dataset_directory)
    frames = open_dataset(str(dataset_directory))
    assert all(frame.is_model_labelled for frame in frames)
    assert frames[5].timestamp == 1
    assert frames[5].annotations[0].box == pytest.approx((90, 5, 110, 55), abs=0.5)

    recipe_flags = ("--flagfile=flags/footage.flags", "--frame-shape=64x128", "--epochs=1")
    run_cli("train", *recipe_flags, *small_model_flags, f"--dataset={dataset_directory}", f"--output={run_directory}")
    model = modelpack_reid.load(run_directory / "saved_model")
    assert model.card.architecture.signatures == ("detect", "embed")

    assert run_count(**inputs, model=model)["people"] >= 2
