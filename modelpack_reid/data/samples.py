"""The sample type. Every reader yields it, so no code after the readers depends on a dataset's file layout."""

import unicodedata
from dataclasses import dataclass, fields
from enum import StrEnum
from operator import attrgetter
from typing import Any

from modelpack_reid.vision.types import Box, ImageSource, Shape


def normalize_name(name: str) -> str:
    """Return `name` case-folded and in Unicode NFC, for comparisons that ignore those differences."""
    return unicodedata.normalize("NFC", name).casefold()


class Split(StrEnum):
    """A partition of a dataset."""

    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"


class RetrievalRole(StrEnum):
    """The set that a dataset assigns an image to for retrieval. An image with no role is in both."""

    QUERY = "query"
    GALLERY = "gallery"


@dataclass(frozen=True, slots=True)
class Annotation:
    """One labelled object in an image.

    Attributes:
        label: The class name.
        identity: The identity, unique across datasets and sequences.
        box: The bounding box; None in a crop.
        is_occluded: Whether the object is mostly occluded. It is then scored, but not trained on.
    """

    label: str | None = None
    identity: str | None = None
    box: Box | None = None
    is_occluded: bool = False


@dataclass(frozen=True, slots=True)
class Sample:
    """A crop, which has one annotation without a box, or a frame, whose annotations all have boxes.

    Attributes:
        split: The split that the dataset assigns, if any.
        role: The retrieval role that the dataset assigns, if any.
        timestamp: Seconds from the start of `sequence`.
        ignore_regions: Regions of a frame that are neither foreground nor background, for the class of their label
            or, without a label, for all classes.
        labelled_classes: The classes that are exhaustively labelled in a frame, in its dataset's order. None for a
            crop.
        reference_shape: The image size that box coordinates refer to; (1, 1) if they are normalised. Image
            verification converts them to pixels, and sets this to the shape of the image.
        is_generated: Whether a generative model made the image from other samples. Such a sample is never held out.
        is_model_labelled: Whether a tracker assigned the identities. Two of them may then be one person, unless they
            appear in the same frame.
        fingerprint: The content hash of `image_source`, set by image verification.
    """

    image_source: ImageSource
    annotations: tuple[Annotation, ...]
    split: Split | None = None
    role: RetrievalRole | None = None
    camera: str | None = None
    sequence: str | None = None
    timestamp: float | None = None
    ignore_regions: tuple[Annotation, ...] = ()
    labelled_classes: tuple[str, ...] | None = None
    reference_shape: Shape | None = None
    is_generated: bool = False
    is_model_labelled: bool = False
    fingerprint: int = 0

    def copy_with(self, **changes: Any) -> "Sample":
        """Return a copy with the fields in `changes` replaced. Twice as fast as `dataclasses.replace`."""
        values = list(_get_field_values(self))
        for name, value in changes.items():
            values[_FIELD_INDICES[name]] = value
        return Sample(*values)

    @property
    def is_frame(self) -> bool:
        return self.labelled_classes is not None

    @property
    def identity(self) -> str | None:
        """The identity of a crop. None for a frame, and for a distractor, which matches no query."""
        return None if self.is_frame else self.annotations[0].identity

    @property
    def label(self) -> str | None:
        """The class name of a crop. None for a frame."""
        return None if self.is_frame else self.annotations[0].label


_FIELD_INDICES = {field.name: index for index, field in enumerate(fields(Sample))}
_get_field_values = attrgetter(*_FIELD_INDICES)
