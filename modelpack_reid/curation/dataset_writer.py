"""Reading a crop dataset, and writing a new one that `train` can read: image files and a dataset.csv manifest."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from modelpack_reid.data.datasets import extract_crops, open_dataset
from modelpack_reid.data.readers.manifest import CURATED_MANIFEST_FILE, normalize_identity
from modelpack_reid.data.samples import RetrievalRole, Sample, Split
from modelpack_reid.data.tasks import resolve_directory_labels
from modelpack_reid.errors import UserError
from modelpack_reid.io.writers import open_csv_writer
from modelpack_reid.progress import track_progress
from modelpack_reid.vision.images import IMAGE_SUFFIXES, ImageFile, encode_image

MANIFEST_COLUMNS = ("path", "identity", "camera", "split", "generated")
GENERATED_JPEG_QUALITY = 95
MAX_FILE_STEM_LENGTH = 50


def open_crops(dataset_name: str, name_patterns: Sequence[str] = ()) -> list[Sample]:
    """Open a dataset as identity crops. Boxes that have an identity are cropped from their frames.

    Raises:
        UserError: If the dataset has no training crop.
    """
    samples = resolve_directory_labels(open_dataset(dataset_name, name_patterns), task="reid")
    crops = extract_crops(samples)
    if not any(is_training_crop(crop) for crop in crops):
        raise UserError(
            f"{dataset_name} has no training crops with identities. Only the training split is processed; validation "
            "and test splits are never changed."
        )
    return crops


def is_training_crop(crop: Sample) -> bool:
    """Return whether `crop` has an identity, and is in the training split or in a dataset without splits."""
    return crop.identity is not None and crop.split in (None, Split.TRAIN)


def write_crop_dataset(directory: Path, crops: Iterable[Sample], crop_count: int) -> None:
    """Write `crops` and their manifest to `directory`.

    Source files are copied byte for byte to images/SPLIT/. Other real crops are written there as PNG, and generated
    crops to generated/ as JPEG.

    Args:
        directory: An existing directory.
        crops: May be a generator, so that generated images need not all be in memory.
        crop_count: The number of `crops`, for progress reporting.
    """
    identity_names = _UniqueIdentityNames()
    with (
        open_csv_writer(directory / CURATED_MANIFEST_FILE, MANIFEST_COLUMNS) as write_row,
        track_progress("Writing images", crop_count) as update_progress,
    ):
        for crop_number, crop in enumerate(crops, start=1):
            split_name = _get_split_name(crop)
            # A crop without an identity is a distractor, which is useful only in the gallery.
            if crop.identity is None and split_name != RetrievalRole.GALLERY:
                continue

            subdirectory = "generated" if crop.is_generated else f"images/{split_name}"
            (directory / subdirectory).mkdir(parents=True, exist_ok=True)
            relative_path = f"{subdirectory}/{_make_file_name(crop, crop_number)}"
            (directory / relative_path).write_bytes(_encode_crop(crop))

            identity_name = identity_names.assign_name(crop.identity)
            write_row((relative_path, identity_name, crop.camera or "", split_name, int(crop.is_generated)))
            update_progress(crop_number)


class _UniqueIdentityNames:
    """Renames identities that the manifest reader would reject as misspellings of each other: "anna" and "Anna"."""

    def __init__(self) -> None:
        self._names_by_identity: dict[str | None, str] = {None: ""}
        self._normalized_names = {""}

    def assign_name(self, identity: str | None) -> str:
        """Return the manifest name of `identity`, which is the same on every call; empty for None."""
        if identity not in self._names_by_identity:
            name = str(identity)
            while normalize_identity(name) in self._normalized_names:
                name = f"{name.strip()} ({len(self._names_by_identity)})"
            self._names_by_identity[identity] = name
            self._normalized_names.add(normalize_identity(name))
        return self._names_by_identity[identity]


def _get_split_name(crop: Sample) -> str:
    """Return the value for the manifest's column `split`, which is "query" or "gallery" for a test crop with a role."""
    if crop.role and crop.split == Split.TEST:
        return str(crop.role)
    return str(crop.split or Split.TRAIN)


def _make_file_name(crop: Sample, crop_number: int) -> str:
    """Return a unique name with the source file's stem or else the identity, and a suffix that suits `_encode_crop`."""
    if isinstance(crop.image_source, ImageFile):
        source_path = PurePosixPath(crop.image_source.path)
        stem = source_path.stem
        suffix = source_path.suffix if source_path.suffix.lower() in IMAGE_SUFFIXES else ".jpg"
    else:
        stem = crop.identity or ""
        suffix = ".jpg" if crop.is_generated else ".png"

    safe_stem = re.sub(r"[^\w-]+", "_", stem)[:MAX_FILE_STEM_LENGTH]
    return f"{crop_number:07}-{safe_stem}{suffix}"


def _encode_crop(crop: Sample) -> bytes:
    if isinstance(crop.image_source, ImageFile):
        return crop.image_source.read_bytes()

    image_format = "JPEG" if crop.is_generated else "PNG"
    return encode_image(Image.fromarray(crop.image_source.load_image()), image_format, GENERATED_JPEG_QUALITY)
