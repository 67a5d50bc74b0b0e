"""Selection of the person class among a detector's classes."""

from collections.abc import Sequence

from modelpack_reid.errors import UserError
from modelpack_reid.formatting import format_truncated_list
from modelpack_reid.models.coco import PERSON_CLASS_NAMES


def find_person_class_index(class_names: Sequence[str], person_class: str | None, detector_name: str) -> int:
    """Return the index of the person class in `class_names`, ignoring letter case.

    Args:
        class_names: The detector's classes.
        person_class: The name that the user gave. If None, a name in `PERSON_CLASS_NAMES` or the only class is used.
        detector_name: Names the detector in the error message.

    Raises:
        UserError: If no class matches.
    """
    normalized_names = [name.casefold() for name in class_names]
    accepted_names = (person_class,) if person_class else PERSON_CLASS_NAMES
    for name in accepted_names:
        if name.casefold() in normalized_names:
            return normalized_names.index(name.casefold())
    if not person_class and len(class_names) == 1:
        return 0

    raise UserError(
        f"{detector_name} has no class named {' or '.join(map(repr, accepted_names))}. Its classes are "
        f"{format_truncated_list(class_names)}. Select the person class with --person-class."
    )
