"""Parsing of command-line flags and flag files."""

from pathlib import Path

import pytest

from modelpack_reid.commands.flags import parse_flags, read_flag_file
from modelpack_reid.commands.registry import COMMANDS
from modelpack_reid.commands.sweep.settings import SweepSettings
from modelpack_reid.commands.train.run_directory import write_flags
from modelpack_reid.commands.train.settings import TrainSettings

RECIPES = sorted((Path(__file__).parents[2] / "flags").glob("*.flags"))


def parse_settings(*arguments, settings_type=TrainSettings):
    return settings_type.from_values(parse_flags(settings_type, arguments))


def test_defaults_match_modelpack():
    defaults = parse_settings()

    assert list(defaults.core_probabilities.items())[:6] == [
        ("Flip", 0.5),
        ("RandomBrightnessContrast", 0.2),
        ("ToGray", 0.2),
        ("ChannelShuffle", 0.01),
        ("RandomFog", 0.01),
        ("ShiftScaleRotate", 0.3),
    ]
    assert list(defaults.term_weights.values()) == [1.0] * 5


@pytest.mark.parametrize(
    ("arguments", "expected_hint"),
    [
        (["--Flipp=0.5"], "Did you mean --Flip?"),
        (["--ColourJitter=0.5"], "Did you mean --ColorJitter?"),
        (["--flip=0.5"], "Did you mean --Flip?"),
        (["--weighted_triplet=1"], "Did you mean --weighted-triplet?"),
        (["--Flip=50"], "from 0 to 1"),
        (["--Flip=nan"], "from 0 to 1"),
        (["--weighted-triplet=-1"], "0 or more"),
        (["--weighted-triplet=inf"], "0 or more"),
        ([f"--weighted-{name}=0" for name in parse_settings().term_weights], "Every loss weight is 0"),
        (["--embedding-dim=64"], "from 128 to 4096"),
        (["--crop-shape=256"], "HEIGHTxWIDTH"),
        (["--mining=easy"], "hard, semihard or all"),
        (["--margin=wide"], "or soft"),
        (["--resume"], "--output"),
        (["--epochs"], "--epochs"),
        (["--noresume=1"], "does not take an argument"),
        (["market1501"], "not a flag"),
        (["--flagfile=absent.flags"], "no such file"),
    ],
)
def test_invalid_flags_are_rejected_with_hint(run_cli_expecting_error, arguments, expected_hint):
    assert expected_hint in run_cli_expecting_error("train", *arguments)


def test_later_flags_override_earlier_ones(tmp_path):
    path = tmp_path / "recipe"
    path.write_text("--epochs=3\n--seed=4\n--dataset=a\n--dataset=b\n")

    settings = parse_settings("--epochs=9", f"--flagfile={path}", "--seed", "5")

    assert settings == parse_settings("--epochs=3", "--seed=5", "--dataset=a", "--dataset=b")
    assert parse_settings("--flagfile", str(path), "--dataset=c").dataset == ("c",)


def test_shipped_recipe_is_found_from_any_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert parse_settings("--flagfile=flags/market1501-quick.flags").last_stride == 2


def test_flag_file_accepts_bom_crlf_and_spaces(tmp_path):
    path = tmp_path / "recipe"
    path.write_bytes('\ufeff--epochs = 3 \r\n\r\n# note\r\n--dataset "Zoë 1"\r\n--margin=Soft'.encode())

    assert parse_settings(f"--flagfile={path}") == parse_settings("--epochs=3", "--dataset=Zoë 1", "--margin=soft")


@pytest.mark.parametrize(
    ("content", "expected_hint"),
    [
        ("epochs: 3", "line 1"),
        ("--seed=1\n\n--Flip=0,5", "line 3: --Flip=0,5"),
        ("--flagfile={path}", "includes itself"),
        ("--output=take #2", "line 1: the # in 'take #2' may start a comment"),
    ],
)
def test_flag_file_error_names_file_and_cause(run_cli_expecting_error, tmp_path, content, expected_hint):
    path = tmp_path / "recipe"
    path.write_text(content.format(path=path))

    message = run_cli_expecting_error("train", f"--flagfile={path}")

    assert expected_hint in message
    assert str(path) in message


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.name)
def test_recipe_round_trips_through_formatted_flags(recipe):
    settings_type = SweepSettings if recipe.name.startswith("sweep") else TrainSettings
    settings = parse_settings(f"--flagfile={recipe}", settings_type=settings_type)

    arguments = [argument for group in settings.format_flags().values() for argument in group]

    assert parse_settings(*arguments, settings_type=settings_type) == settings
    assert settings != parse_settings()


@pytest.mark.parametrize(
    ("line", "expected_output"),
    [
        ("--output=monday  # the first day", "monday"),
        ("--output monday\t// the first day", "monday"),
        ('--output="take #2" # the "good" one', "take #2"),
        ("--output=take#2", "take#2"),
        ("--output=site #1", "site #1"),
    ],
)
def test_trailing_comment_is_stripped_from_value(tmp_path, monkeypatch, line, expected_output):
    monkeypatch.chdir(tmp_path)
    Path("site #1").mkdir()
    Path("run.flags").write_text(f"{line}\n--resume  # a Boolean flag\n")

    assert read_flag_file(TrainSettings, "run.flags") == {"output": Path(expected_output), "resume": True}


def test_stored_flags_preserve_value_containing_hash(tmp_path):
    datasets = (str(tmp_path / "site # 1"),)

    write_flags(TrainSettings(dataset=datasets, output=tmp_path))

    assert read_flag_file(TrainSettings, tmp_path / "flags.txt")["dataset"] == datasets


def test_class_name_replaces_the_default_of_the_flag_with_the_same_transform():
    assert parse_settings("--HorizontalFlip=0").core_probabilities["Flip"] == 0
    assert parse_settings("--HorizontalFlip=0", "--Flip=0.2").core_probabilities["Flip"] == 0.2


def test_swept_class_name_replaces_the_default_too():
    settings = parse_settings("--over=HorizontalFlip=0,0.5", settings_type=COMMANDS["sweep"].SETTINGS)

    assert settings.core_probabilities["Flip"] == 0
