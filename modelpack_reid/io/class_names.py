"""Recognition of the class names that annotation files use for people."""

import re

_PERSON_CLASS = re.compile(r"persons?|people|pedestrians?|humans?|m[ae]n|wom[ae]n|adults?|child(ren)?", re.IGNORECASE)


def is_person_class(class_name: str) -> bool:
    """Return whether `class_name` denotes people, as `person`, `Pedestrians` and `child` do."""
    return bool(_PERSON_CLASS.fullmatch(class_name))
