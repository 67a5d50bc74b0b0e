"""The text summary of metrics.json."""

from modelpack_reid.evaluation.summary import format_metrics


def test_format_metrics_lists_excluded_images_by_reason():
    text = format_metrics({"left_out": {"trained_on": 1200, "other_split": 3}})

    assert text == "Excluded images: 1,200 used in training, 3 in other splits"


def test_format_metrics_lists_predictions_of_each_class_that_has_images():
    section = {
        "accuracy": 0.75,
        "recall": {"car": 0.75},
        "classes": ["car", "person"],
        "confusion": [[3, 1], [0, 0]],
        "images": 4,
        "split": "test",
    }

    assert format_metrics({"classification": section}).splitlines() == [
        "Classification on the test split:",
        "  Accuracy 75.00%  (4 images)",
        "  car: recall 75.00%; predictions: 3 car, 1 person",
    ]
