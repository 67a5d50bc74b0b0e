"""The report.html of `train` and `evaluate`."""

import re
import shutil

import pytest

from modelpack_reid.reports.run import write_run_report
from modelpack_reid.training.history import HISTORY_FILE, write_rows
from tests.fixtures.browser import run_probe_page

NAME_WITH_MARKUP = "<img src=x onerror=alert(1)> & Zoë"
PROBE_PAGE = """<!doctype html><iframe src="report.html" style="width: 1000px"></iframe><script>
onload = () => {
  const page = frames[0].document;
  const selectAll = (selector) => [...page.querySelectorAll(selector)];
  document.body.textContent = encodeURIComponent(JSON.stringify({
    headings: selectAll("h2").map((heading) => heading.textContent),
    images: selectAll("img").map((image) => ({
      title: image.alt,
      width: image.naturalWidth,
      isEmbedded: image.src.startsWith("data:"),
    })),
    text: page.body.innerText,
    horizontalOverflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  }));
};</script>"""
"""Loads report.html in a frame, and replaces its own body with a JSON description of the rendered report."""


def make_epoch_rows(validation_maps, **last_epoch_columns):
    """Return rows of history.csv with a decreasing loss."""
    rows = [
        {"epoch": epoch, "step": 10 * epoch, "loss": 6 - epoch, "validation_map": validation_map}
        for epoch, validation_map in enumerate(validation_maps, start=1)
    ]
    rows[-1] |= last_epoch_columns
    return rows


def test_report_renders_offline_with_escaped_names(
    browser_path, reid_run_directory, reid_dataset, tmp_path, run_cli, read_metrics
):
    dataset = shutil.copytree(reid_dataset, tmp_path / NAME_WITH_MARKUP)
    run_cli("evaluate", f"--model={reid_run_directory}", f"--dataset={dataset}", f"--output={tmp_path}")

    page = run_probe_page(browser_path, tmp_path, PROBE_PAGE)

    assert page["headings"][0] == "Re-identification on the validation split"
    assert "Queries with the lowest AP" in page["headings"]
    expected_titles = {"Losses", "Learning rate", "Training distances", "CMC curve", "Distance distributions", "t-SNE"}
    assert {image["title"] for image in page["images"]} >= expected_titles
    assert all(image["width"] > 100 and image["isEmbedded"] for image in page["images"])
    assert NAME_WITH_MARKUP in page["text"]
    assert f"{read_metrics(tmp_path)['reid']['map']:.1%}" in page["text"]
    assert page["horizontalOverflow"] == 0


def test_joint_model_report_has_detection_and_reid_figures(joint_run_directory):
    html = (joint_run_directory / "report.html").read_text()

    for title in ("Precision-recall curve", "Predictions", "CMC curve"):
        assert title in html


def test_completed_classifier_report_has_confusion_matrix_and_does_not_reload(classifier_run_directory):
    html = (classifier_run_directory / "report.html").read_text()

    assert "Confusion matrix" in html
    assert 'http-equiv="refresh"' not in html


@pytest.mark.parametrize(
    ("epoch_rows", "expected_keywords"),
    [
        (make_epoch_rows([0.4, 0.5, 0.6], input_wait=0.02, negative_distance=1.3), []),
        (make_epoch_rows([0.4, 0.6, 0.5]), []),
        (make_epoch_rows([0.4, 0.6, 0.5, 0.45]), ["overfitting"]),
        (make_epoch_rows([0.4], input_wait=0.4), ["input-bound"]),
        (make_epoch_rows([0.1], negative_distance=0.001), ["collapsed"]),
    ],
)
def test_report_warns_about_training_problems(tmp_path, epoch_rows, expected_keywords):
    write_rows(tmp_path / HISTORY_FILE, epoch_rows)

    write_run_report(tmp_path, "subtitle", run_directory=tmp_path, is_live=True)

    html = (tmp_path / "report.html").read_text()
    warnings = re.findall('<p class="warning">(.*?)</p>', html)
    assert len(warnings) == len(expected_keywords)
    assert all(keyword in warning for keyword, warning in zip(expected_keywords, warnings, strict=True))
    assert 'http-equiv="refresh"' in html


def test_report_omits_curves_of_malformed_history(tmp_path, caplog):
    (tmp_path / HISTORY_FILE).write_text("step,loss\n1,text\n")

    write_run_report(tmp_path, "subtitle", run_directory=tmp_path)

    assert "no training curves" in caplog.text
    assert "Losses" not in (tmp_path / "report.html").read_text()
