"""Tests of whether directory names are read as classes or as identities."""

import pytest

from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.data.tasks import resolve_directory_labels
from modelpack_reid.vision.images import ImageFile

AS_CLASS = Annotation(label="a")
AS_IDENTITY = Annotation(identity="a")


def make_samples(directory_names, split):
    return [Sample(ImageFile(name), (Annotation(label=name, identity=name),), split) for name in directory_names]


@pytest.mark.parametrize(
    ("test_directories", "task", "expected"),
    [
        (["a", "b"], "auto", AS_CLASS),
        (["c", "d"], "auto", AS_IDENTITY),
        ([], "auto", AS_IDENTITY),
        (["a", "b"], "reid", AS_IDENTITY),
        ([], "classify", AS_CLASS),
    ],
)
def test_resolve_directory_labels_uses_the_task_or_else_the_names_that_splits_share(test_directories, task, expected):
    samples = make_samples(["a", "b"], Split.TRAIN) + make_samples(test_directories, Split.TEST)

    resolved_samples = resolve_directory_labels(samples, task)

    assert resolved_samples[0].annotations == (expected,)
