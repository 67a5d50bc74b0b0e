"""The Python API's keywords give the same values as the equivalent flags."""

import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from modelpack_reid.commands.flags import convert_keywords, parse_flags
from modelpack_reid.commands.registry import COMMANDS
from modelpack_reid.errors import UserError


@pytest.mark.parametrize(
    ("command", "keywords", "flags"),
    [
        ("train", {"epochs": np.int64(3), "Flip": 1}, "--epochs=3 --Flip=1"),
        ("train", {"epochs": "3", "crop_shape": "64x32"}, "--epochs=3 --crop-shape=64x32"),
        ("train", {"crop_shape": [64, 32], "margin": 0.5}, "--crop-shape=64x32 --margin=0.5"),
        ("train", {"dataset": Path("a"), "weights": Path("b")}, "--dataset=a --weights=b"),
        ("train", {"dataset": ("a", Path("b")), "classes": [0, 1]}, "--dataset=a --dataset=b --classes=0 --classes=1"),
        (
            "train",
            {"output": Path("~/a"), "resume": True, "freeze_3x3": "false"},
            "--output=~/a --resume --nofreeze-3x3",
        ),
        ("train", {"name_pattern": re.compile("(?P<identity>.)")}, "--name-pattern=(?P<identity>.)"),
        ("train", {"epochs": None, "classes": []}, ""),
        ("train", {"epochs": 9, "flagfile": "flags/bccd.flags"}, "--flagfile=flags/bccd.flags --epochs=9"),
        ("predict", {"normalization": ((0.5, 0.5, 0.5), 0.25)}, "--normalization=0.5/0.25"),
        ("sweep", {"over": {"margin": [0.3, 0.7]}}, "--over=margin=0.3,0.7"),
        ("sweep", {"over": {"embedding_dim": [128, 512]}}, "--over=embedding-dim=128,512"),
        ("count", {"input": [0, 1], "roi": (0, 0, 200, 200)}, "--input=0 --input=1 --roi=0,0,200,200"),
        ("count", {"line": {"door": (400, 0, 400, 576)}}, "--line=door:400,0,400,576"),
        ("count", {"zone": {"till": [(0, 0), (9, 0), (9, 9)]}}, "--zone=till:0,0,9,0,9,9"),
        ("count", {"begin": timedelta(minutes=2), "end": 150}, "--begin=2m --end=150"),
        ("count", {"start": datetime(2026, 3, 1, 9)}, "--start=2026-03-01T09:00"),
    ],
)
def test_keywords_equal_flags(command, keywords, flags):
    settings_type = COMMANDS[command].SETTINGS

    assert convert_keywords(settings_type, keywords) == parse_flags(settings_type, flags.split())


@pytest.mark.parametrize(
    ("command", "keywords", "expected_hint"),
    [
        ("train", {"Flipp": 0.5}, "Did you mean --Flip"),
        ("train", {"Flip": 50}, "from 0 to 1"),
        ("train", {"Flip": float("nan")}, "from 0 to 1"),
        ("train", {"epochs": 2.5}, "an integer"),
        ("train", {"epochs": True}, "an integer"),
        ("train", {"crop_shape": (8, 8)}, "from 32"),
        ("train", {"crop_shape": 64}, "HEIGHTxWIDTH"),
        ("train", {"backbone": 18}, "resnet18"),
        ("train", {"resume": 2}, "true or false"),
        ("train", {"name_pattern": re.compile("(?P<identity>a)", re.IGNORECASE)}, "regular expression"),
        ("count", {"roi": (0, 0, 5, 5)}, r"--roi=\(0, 0, 5, 5\)"),
        ("count", {"line": {"door": (1, 1, 1, 1)}}, "--line"),
    ],
)
def test_invalid_keyword_is_rejected_with_hint(command, keywords, expected_hint):
    with pytest.raises(UserError, match=expected_hint):
        convert_keywords(COMMANDS[command].SETTINGS, keywords)
