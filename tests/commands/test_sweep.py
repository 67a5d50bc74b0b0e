"""The `sweep` command."""

import csv
import re

import pytest

from modelpack_reid.cli.main import main
from modelpack_reid.commands.flags import convert_keywords, parse_flags
from modelpack_reid.commands.sweep.settings import SweepSettings
from modelpack_reid.errors import UserError

PARTIAL_EXIT_STATUS = 3


def test_sweep_continues_after_a_failed_trial_resumes_and_ranks_on_validation(
    no_export_train_flags, tmp_path, capsys, run_cli, run_cli_expecting_error, read_metrics
):
    command = ["sweep", *no_export_train_flags, "--freeze=4", "--epochs=1", f"--output={tmp_path}"]
    assert main([*command, "--over=batch-size=3,32"]) == PARTIAL_EXIT_STATUS
    assert re.search("The trial failed: --batch-size=3 .* Set it to a multiple", capsys.readouterr().err)
    assert re.search("batch-size=3 failed: .* Set it to a multiple", (tmp_path / "report.html").read_text())
    finished_result = (tmp_path / "batch-size=32/trial.json").read_text()

    output = run_cli("sweep", "--resume", f"--output={tmp_path}", "--over=batch-size=16,32")
    assert "Trial 1 of 2" in output.err
    assert "Trial 2" not in output.err
    assert (tmp_path / "batch-size=32/trial.json").read_text() == finished_result
    assert "cannot be resumed with --seed=1" in run_cli_expecting_error(*command, "--seed=1", "--over=batch-size=16,32")

    best_trial, second_trial = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    best_run_directory = tmp_path / best_trial["run"]
    assert best_trial["rank"] == "1"
    assert float(best_trial["score"]) >= float(second_trial["score"])
    assert not list(tmp_path.glob("*/metrics.json"))
    assert "in progress" not in (best_run_directory / "report.html").read_text()

    run_cli("train", "--resume", f"--output={best_run_directory}")
    assert read_metrics(best_run_directory)["reid"]["map"] == pytest.approx(float(best_trial["score"]))


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ([], "--over=margin"),
        (["--over=margn=1,2"], "Did you mean --margin?"),
        (["--over=margin"], "FLAG=VALUE"),
        (["--over=Flip=0.5,50"], "from 0 to 1"),
        (["--over=seed=1", "--over=seed=2"], "twice"),
        (["--over=validation-split=0.1,0.2"], "one validation split"),
        ([f"--over={name}={','.join(map(str, range(1, 40)))}" for name in ("seed", "epochs")], "limit is 1,000"),
    ],
)
def test_sweep_rejects_an_invalid_grid_before_any_trial(run_cli_expecting_error, flags, expected_message):
    assert expected_message in run_cli_expecting_error("sweep", *flags)


@pytest.mark.parametrize(
    ("over", "equivalent_flags"),
    [
        ({"margin": [0.3, "soft", 0.3]}, ["--over=margin=0.3,soft"]),
        ({"margin": "0.3,0.7"}, ["--over=margin=0.3,0.7"]),
        ({"crop_shape": [(64, 32), "32x32"], "seed": range(2)}, ["--over=crop-shape=64x32,32x32", "--over=seed=0,1"]),
        ({"dataset": ["first", "second"]}, ["--over=dataset=first,second"]),
    ],
)
def test_typed_grid_equals_its_flags(over, equivalent_flags):
    assert convert_keywords(SweepSettings, {"over": over}) == parse_flags(SweepSettings, equivalent_flags)


@pytest.mark.parametrize(
    "over",
    [
        {"margin": []},
        {"margin": 0.3},
        {"margin": [-1]},
        {"margn": [1]},
        {"seed": [None]},
        {"dataset": ["a,b"]},
        {1: [1]},
    ],
)
def test_invalid_typed_grid_raises_user_error(over):
    with pytest.raises(UserError):
        convert_keywords(SweepSettings, {"over": over})
