"""Summaries of the labels of crops, for comparison with expected values."""

from pathlib import Path

from modelpack_reid.data.findings import FindingLog
from modelpack_reid.data.readers.layouts import read_samples


def get_labels_by_file_name(samples):
    """Return the identity, camera, split and role of each crop, by the file name of its image."""
    return {
        Path(str(sample.image_source)).name: (sample.identity, sample.camera, sample.split, sample.role)
        for sample in samples
    }


def read_sorted_labels(root, *name_patterns):
    """Return the sorted (identity, camera, role or else split) of a dataset's crops, asserting there is no finding.

    A missing identity or split is an empty string, so that the tuples can be sorted.
    """
    log = FindingLog()
    samples = read_samples(root, log, name_patterns)
    assert not log.findings
    return sorted((sample.identity or "", sample.camera, str(sample.role or sample.split or "")) for sample in samples)
