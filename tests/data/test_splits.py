"""Tests of validation splits and leakage warnings."""

import pytest

from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.data.splits import filter_by_split, split_validation, warn_about_leakage
from modelpack_reid.data.synthetic import generate_street_scenes
from modelpack_reid.vision.images import ImageFile


def make_crops(identity_count):
    """Return two crops per identity, with distinct fingerprints and no split."""
    return [
        Sample(
            ImageFile(f"{identity}/{index}"),
            (Annotation(identity=str(identity)),),
            fingerprint=10 * identity + index,
        )
        for identity in range(identity_count)
        for index in range(2)
    ]


def collect_identities(samples, split):
    annotations = [annotation for sample in filter_by_split(samples, split) for annotation in sample.annotations]
    return {annotation.identity for annotation in annotations} - {None}


@pytest.mark.parametrize(("identity_count", "expected_count"), [(4, 2), (12, 4), (50, 10), (751, 75)])
def test_split_validation_holds_out_enough_whole_identities_in_any_input_order(identity_count, expected_count):
    crops = make_crops(identity_count)

    samples = split_validation(crops, fraction=0.1)
    reversed_samples = split_validation(crops[::-1], fraction=0.1)

    validation_identities = collect_identities(samples, Split.VALIDATION)
    assert len(validation_identities) == expected_count
    assert validation_identities.isdisjoint(collect_identities(samples, Split.TRAIN))
    assert collect_identities(reversed_samples, Split.VALIDATION) == validation_identities


def test_split_validation_keeps_an_existing_validation_split():
    crops = [crop.copy_with(split=Split.VALIDATION) if crop.identity == "3" else crop for crop in make_crops(9)]

    samples = split_validation(crops, fraction=0.5)

    assert collect_identities(samples, Split.VALIDATION) == {"3"}


def test_split_validation_drops_generated_crops_of_held_out_identities():
    real_crops = make_crops(12)
    generated_crops = [crop.copy_with(is_generated=True) for crop in real_crops]

    samples = split_validation(real_crops + generated_crops, fraction=0.1)

    generated_identities = {sample.identity for sample in samples if sample.is_generated}
    assert generated_identities == collect_identities(samples, Split.TRAIN)


def test_split_validation_holds_out_the_end_of_a_video_with_disjoint_identities():
    scenes = generate_street_scenes(identity_counts=(9, 0, 0), camera_count=1, frames_per_crossing=20)
    frames = [frame.copy_with(split=None, fingerprint=frame.image_source.compute_fingerprint()) for frame in scenes]

    samples = split_validation(frames, fraction=0.1)

    training_times = [frame.timestamp for frame in filter_by_split(samples, Split.TRAIN)]
    validation_times = [frame.timestamp for frame in filter_by_split(samples, Split.VALIDATION)]
    assert len(validation_times) == 10
    assert max(training_times) < min(validation_times)

    training_identities = collect_identities(samples, Split.TRAIN)
    validation_identities = collect_identities(samples, Split.VALIDATION)
    assert len(training_identities) == 6
    assert len(validation_identities) == 3
    assert training_identities.isdisjoint(validation_identities)


def test_warn_about_leakage_reports_an_identity_in_training_and_test(caplog):
    training_crop, test_crop = make_crops(1)

    warn_about_leakage([training_crop.copy_with(split=Split.TRAIN), test_crop.copy_with(split=Split.TEST)])

    assert "1 identities are in both the training and the test split" in caplog.text
