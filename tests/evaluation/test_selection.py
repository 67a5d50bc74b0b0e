"""Which samples a trained model is evaluated on."""

from dataclasses import replace

import pytest

from modelpack_reid.commands.train.plan import create_plan, open_datasets
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.data.samples import Annotation, Sample, Split
from modelpack_reid.data.splits import filter_by_split, split_validation
from modelpack_reid.evaluation.loading import open_evaluation_datasets
from modelpack_reid.evaluation.selection import create_evaluation_suite, select_samples
from modelpack_reid.vision.images import ImageFile


def make_crops(first_identity, identity_count, split=None):
    """Return four crops per identity, each with a distinct fingerprint."""
    return [
        Sample(
            ImageFile(f"{identity}/{image_number}.png"),
            (Annotation(identity=str(identity)),),
            split,
            fingerprint=10 * identity + image_number,
        )
        for identity in range(first_identity, first_identity + identity_count)
        for image_number in range(1, 5)
    ]


def get_fingerprints(samples):
    return {sample.fingerprint for sample in samples}


RUN_DATASET = make_crops(first_identity=0, identity_count=30)
VALIDATION_CROPS = [
    crop.copy_with(split=None) for crop in filter_by_split(split_validation(RUN_DATASET, 0.1), Split.VALIDATION)
]
TRAINING_CROPS = [crop for crop in RUN_DATASET if crop not in VALIDATION_CROPS]
UNSEEN_CROPS = make_crops(first_identity=100, identity_count=50)
UNSEEN_TEST_CROPS = make_crops(first_identity=100, identity_count=50, split=Split.TEST)


@pytest.fixture(scope="module")
def card():
    """The card of a model that is trained on `RUN_DATASET`."""
    return create_plan(TrainSettings(cache_mb=0), [RUN_DATASET]).card


@pytest.mark.parametrize(
    ("datasets", "expected_split", "expected_crops", "expected_excluded_counts"),
    [
        ([RUN_DATASET], "validation", VALIDATION_CROPS, {"trained_on": 80}),
        ([UNSEEN_CROPS], "all", UNSEEN_CROPS, {}),
        ([UNSEEN_CROPS + VALIDATION_CROPS[:8]], "all", UNSEEN_CROPS + VALIDATION_CROPS[:8], {}),
        ([UNSEEN_CROPS + VALIDATION_CROPS], "all", UNSEEN_CROPS + VALIDATION_CROPS, {}),
        ([UNSEEN_CROPS + TRAINING_CROPS[:6]], "untrained", UNSEEN_CROPS, {"trained_on": 6}),
        ([UNSEEN_CROPS + RUN_DATASET], "untrained", UNSEEN_CROPS + VALIDATION_CROPS, {"trained_on": 80}),
        ([RUN_DATASET, UNSEEN_CROPS], "mixed", UNSEEN_CROPS + VALIDATION_CROPS, {"trained_on": 80}),
        ([RUN_DATASET, UNSEEN_TEST_CROPS], "test", UNSEEN_TEST_CROPS, {"trained_on": 80, "other_split": 40}),
    ],
)
def test_select_samples_excludes_training_images(
    card, datasets, expected_split, expected_crops, expected_excluded_counts
):
    selection = select_samples(card, datasets)

    assert selection.subsets["reid"].split == expected_split
    assert get_fingerprints(selection.subsets["reid"].samples) == get_fingerprints(expected_crops)
    assert selection.excluded_counts == expected_excluded_counts


def test_select_samples_warns_if_all_images_are_training_images(card, caplog):
    selection = select_samples(card, [TRAINING_CROPS])

    assert selection.subsets["reid"].split == "all"
    assert get_fingerprints(selection.subsets["reid"].samples) == get_fingerprints(TRAINING_CROPS)
    assert selection.excluded_counts == {}
    assert "trained on 80 of the scored images" in caplog.text


@pytest.mark.parametrize(
    ("dataset", "other_validation_fingerprints", "expected_crops"),
    [
        pytest.param(RUN_DATASET, [], VALIDATION_CROPS, id="only_training_dataset"),
        pytest.param(RUN_DATASET, range(9000, 9100), VALIDATION_CROPS, id="one_of_several_training_datasets"),
        pytest.param(UNSEEN_CROPS + VALIDATION_CROPS[:8], [], UNSEEN_CROPS + VALIDATION_CROPS[:8], id="other_dataset"),
    ],
)
def test_select_samples_infers_training_dataset_if_card_has_no_training_fingerprints(
    card, dataset, other_validation_fingerprints, expected_crops
):
    validation_fingerprints = (*get_fingerprints(VALIDATION_CROPS), *other_validation_fingerprints)
    old_format_card = replace(card, validation_fingerprints=validation_fingerprints, training_fingerprints=())

    selection = select_samples(old_format_card, [dataset])

    assert get_fingerprints(selection.subsets["reid"].samples) == get_fingerprints(expected_crops)


@pytest.mark.parametrize("dataset_fixture", ["jde_dataset", "reid_dataset"])
def test_suite_for_training_dataset_matches_validation_suite_of_run(request, dataset_fixture):
    settings = TrainSettings(dataset=(str(request.getfixturevalue(dataset_fixture)),), cache_mb=0)
    plan = create_plan(settings, open_datasets(settings))

    suite = create_evaluation_suite(plan.card, open_evaluation_datasets(plan.card, settings.dataset))

    assert suite.evaluators.keys() == plan.validation_suite.evaluators.keys()
    for section, evaluator in suite.evaluators.items():
        assert evaluator.split == "validation"
        assert str(evaluator) == str(plan.validation_suite.evaluators[section])
