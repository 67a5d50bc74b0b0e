"""`count --memory`: persistence, repeated footage, expiry and failures."""

import errno
import shutil
import stat
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from modelpack_reid import UserError
from tests.identities.trajectories import make_trajectory

SECONDS_PER_DAY = 86_400

skip_report = pytest.mark.usefixtures("skip_count_report")


def format_days_ago(day_count):
    return (datetime.now() - timedelta(days=day_count)).isoformat()


def read_arrays(path):
    with np.load(path) as arrays:
        return dict(arrays)


@pytest.fixture
def memory_path(tmp_path):
    return tmp_path / "known.npz"


@pytest.fixture
def settings(make_synthetic_video, color_embedder_settings, memory_path):
    """Keyword arguments of `count` for a video of a red and then a blue person, with a `--memory` file."""
    video = make_synthetic_video(make_trajectory("red", 0), make_trajectory("blue", 10))
    return video.write_count_inputs() | color_embedder_settings | {"memory": memory_path}


@pytest.fixture
def green_person_inputs(make_synthetic_video):
    """The `input` and `detector` of a video with a third person."""
    return make_synthetic_video(make_trajectory("green", 0)).write_count_inputs()


@skip_report
def test_memory_keeps_people_between_runs_until_they_expire(
    make_synthetic_video, run_count, read_count_csv, color_embedder_settings, memory_path
):
    runs = [
        ("2026-03-01T09:00", ("red", "blue"), 0, ["1", "2"]),
        ("2026-03-05T09:00", ("green", "red"), 1, ["3", "1"]),
        ("2026-03-10T09:00", ("blue", "red"), 1, ["4", "1"]),
    ]
    for start, (first_color, second_color), expected_known_count, expected_person_ids in runs:
        video = make_synthetic_video(make_trajectory(first_color, 0), make_trajectory(second_color, 10))

        result = run_count(
            **video.write_count_inputs(), **color_embedder_settings, memory=memory_path, forget_after="7d", start=start
        )

        assert result["known_people"] == expected_known_count
        assert [row["person"] for row in read_count_csv(result, "visits.csv")] == expected_person_ids
    assert stat.S_IMODE(memory_path.stat().st_mode) == 0o600


@skip_report
def test_memory_accepts_only_one_model_and_its_exports(
    green_person_inputs, run_count, reid_run_directory, export_run, color_embedder_settings, memory_path
):
    settings = green_person_inputs | {"memory": memory_path}
    quantized_export = export_run(reid_run_directory, "openvino", "int8")

    assert run_count(**settings, model=reid_run_directory)["new_people"] == 1
    assert run_count(**settings, model=quantized_export)["known_people"] == 1

    expected_content = memory_path.read_bytes()
    with pytest.raises(UserError, match="another model"):
        run_count(**settings, **color_embedder_settings)
    assert memory_path.read_bytes() == expected_content


@skip_report
def test_counting_the_same_footage_again_changes_nothing(run_count, read_count_csv, settings, memory_path, tmp_path):
    run_count(**settings)
    expected_arrays = read_arrays(memory_path)
    renamed_video = shutil.copy(settings["input"], tmp_path / "renamed.mp4")

    for overrides in ({}, {"input": renamed_video, "fps": 5}):
        result = run_count(**settings | overrides)

        assert result["known_people"] == 2
        assert result["repeated_visits"] == 2
        assert [row["person"] for row in read_count_csv(result, "visits.csv")] == ["1", "2"]
        np.testing.assert_equal(read_arrays(memory_path), expected_arrays)


@skip_report
def test_completing_a_partial_count_adds_only_the_new_visits(run_count, settings, memory_path):
    run_count(**settings, end=3)

    result = run_count(**settings)

    assert result["repeated_visits"] == 1
    assert read_arrays(memory_path)["visits"].tolist() == [1, 1]


@skip_report
@pytest.mark.usefixtures("color_detector")
def test_recounting_a_directory_adds_only_its_new_file(
    make_synthetic_video, run_count, color_embedder_settings, memory_path, tmp_path
):
    directory = tmp_path / "door"
    directory.mkdir()

    for name, color, expected_visit_counts in (("2.mp4", "red", [1]), ("1.mp4", "blue", [1, 1])):
        make_synthetic_video(make_trajectory(color, 1), duration_seconds=6).write_video().rename(directory / name)
        run_count(input=directory, memory=memory_path, **color_embedder_settings)

        assert read_arrays(memory_path)["visits"].tolist() == expected_visit_counts


@pytest.mark.parametrize("file_name", ["summary.json", "report.html"])
def test_full_disk_error_names_the_file_and_memory_is_not_written(
    run_count, settings, memory_path, monkeypatch, file_name
):
    original_write_text = Path.write_text

    def write_text_or_fail(path, *arguments, **options):
        if file_name in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        return original_write_text(path, *arguments, **options)

    monkeypatch.setattr(Path, "write_text", write_text_or_fail)

    with pytest.raises(OSError, match=f"No space left on device: '.*count1/{file_name}'"):
        run_count(**settings)
    assert not memory_path.exists()


@skip_report
def test_people_expire_in_a_run_that_cannot_count_people(
    run_count, run_cli, settings, green_person_inputs, memory_path, tmp_path
):
    run_count(**settings, start=format_days_ago(150))
    flags = settings | green_person_inputs | {"forget-after": "7d", "output": tmp_path / "output"}
    del flags["threshold"]

    output = run_cli("count", *(f"--{name}={value}" for name, value in flags.items())).out

    assert "People: not counted" in output
    assert "Memory: 2 people expired" in output
    arrays = read_arrays(memory_path)
    assert arrays["means"].size == 0
    assert arrays["footage_spans"].size == 0


@skip_report
def test_expiry_uses_the_clock_of_footage_with_no_visits(make_synthetic_video, run_count, settings):
    run_count(**settings, start=format_days_ago(150))
    empty_inputs = make_synthetic_video(duration_seconds=2).write_count_inputs()

    result = run_count(**settings | empty_inputs, start=format_days_ago(149), forget_after="7d")

    assert result["expired_people"] == 0


@skip_report
def test_future_start_is_rejected_and_expires_no_identity(run_count, settings, memory_path):
    run_count(**settings)
    expected_content = memory_path.read_bytes()

    with pytest.raises(UserError, match="is in the future"):
        run_count(**settings, forget_after="7d", start=format_days_ago(-45 * 365))
    assert memory_path.read_bytes() == expected_content


@skip_report
def test_timestamp_jump_into_the_future_expires_no_identity(make_synthetic_video, run_count, settings):
    run_count(**settings)
    timestamps = [index / 10 for index in range(50)] + [index / 10 + 30 * SECONDS_PER_DAY for index in range(50, 100)]
    video = make_synthetic_video(make_trajectory("green", 0), timestamps=timestamps)
    inputs = {"input": video.write_video("street.mkv"), "detector": video.write_mot_file()}

    result = run_count(**settings | inputs, forget_after="7d", start=format_days_ago(0))

    assert result["expired_people"] == 0


@skip_report
def test_memory_is_written_through_a_symbolic_link(run_count, settings, green_person_inputs, memory_path, tmp_path):
    run_count(**settings)
    link_path = tmp_path / "link.npz"
    link_path.symlink_to(memory_path)

    run_count(**settings | green_person_inputs | {"memory": link_path})

    assert link_path.is_symlink()
    assert read_arrays(memory_path)["numbers"].tolist() == [1, 2, 3]
