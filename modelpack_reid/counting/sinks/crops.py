"""The output of `--save-people`: the best crop of each visit, in one directory per person."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from modelpack_reid.counting.results import JPEG_QUALITY, FrameResult
from modelpack_reid.counting.visit_log import VisitRecord
from modelpack_reid.vision.images import encode_image


class VisitCropWriter:
    """A sink that writes the highest-quality crop of each visit to `directory`, which it creates on first use."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def write(self, result: FrameResult) -> None:
        """Write the crops of the visits that ended."""
        for visit in result.ended_visits:
            best_crop = max(visit.crops, key=lambda crop: crop.quality)
            jpeg = encode_image(Image.fromarray(best_crop.image), "JPEG", JPEG_QUALITY)
            self._directory.mkdir(exist_ok=True)
            self._get_crop_path(visit.visit_id).write_bytes(jpeg)

    def group_by_person(self, records: Sequence[VisitRecord], person_ids: Sequence[int | None]) -> None:
        """Move the crop of each record to the directory of its person, unless that person is None."""
        for record, person_id in zip(records, person_ids, strict=True):
            if person_id is not None:
                crop_path = self._get_crop_path(record.visit_id)
                crop_path.rename(create_person_directory(self._directory, person_id) / crop_path.name)

    def _get_crop_path(self, visit_id: int) -> Path:
        return self._directory / f"visit-{visit_id:06}.jpg"


def create_person_directory(people_directory: Path, person_id: int) -> Path:
    """Return the subdirectory for the crops of `person_id`, creating it if needed."""
    directory = people_directory / f"{person_id:06}"
    directory.mkdir(parents=True, exist_ok=True)
    return directory
