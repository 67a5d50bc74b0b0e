"""The public datasets and splits that several benchmarks use."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

MARKET_TRAIN_DIRECTORY = "bounding_box_train"
MARKET_QUERY_DIRECTORY = "query"
MARKET_GALLERY_DIRECTORY = "bounding_box_test"
MARKET_JUNK_IDENTITY = "-1"
MARKET_DISTRACTOR_IDENTITY = "0000"
MARKET_LIGHT_RECIPE_FLAG = "--flagfile=flags/market1501-light.flags"

MOT_TUNING_LAST_FRAMES = {"MOT16-11": 900, "PETS09-S2L1": 397}
"""The sequences on which parameters may be tuned, with the last frame that may be used."""

MOT_REPORT_SEQUENCES = ("PETS09-S2L1", "TUD-Stadtmitte", "MOT16-09")


def get_market_identity(path: Path) -> str:
    """Return the identity in a Market-1501 file name: "0002" for 0002_c1s1_000451_03.jpg."""
    identity, _, _ = path.name.partition("_")
    return identity


def get_market_camera(path: Path) -> int:
    """Return the camera number in a Market-1501 file name: 1 for 0002_c1s1_000451_03.jpg."""
    _, _, remainder = path.name.partition("_c")
    return int(remainder[0])


def write_manifest(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV manifest that `--dataset` accepts."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
