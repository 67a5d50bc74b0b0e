"""The `evaluate` command: the protocol on small hand-computed cases, and its input checks."""

import numpy as np
import pytest
from PIL import Image

import modelpack_reid


@pytest.fixture
def evaluate_embeddings(tmp_path, run_cli, read_metrics):
    """Return a function that evaluates its arrays, and returns the `reid` metrics and the standard output."""

    def evaluate(**arrays):
        path = tmp_path / "embeddings.npz"
        np.savez(path, **arrays)
        output = run_cli("evaluate", f"--embeddings={path}", "--distance=euclidean", f"--output={tmp_path}")
        return read_metrics(tmp_path)["reid"], output.out

    return evaluate


def test_evaluate_excludes_junk_and_keeps_distractors(evaluate_embeddings):
    metrics, _ = evaluate_embeddings(
        query=[[0.0]], query_ids=[5], gallery=[[1.0], [2.0], [3.0]], gallery_ids=[-1, 0, 5]
    )

    assert metrics["gallery"] == 2
    assert metrics["rank1"] == 0
    assert metrics["map"] == 0.5


def test_evaluate_counts_unmatched_query_and_reports_rank10_for_small_gallery(evaluate_embeddings):
    metrics, text = evaluate_embeddings(
        query=[[0.0], [5.0], [9.0]],
        query_ids=["a", "b", "c"],
        gallery=[[1.0], [4.0], [7.0]],
        gallery_ids=["a", "b", "d"],
    )

    assert metrics["rank10"] == 1
    assert "2 of 3 queries scored" in text


def test_evaluate_excludes_duplicate_of_query(evaluate_embeddings):
    metrics, _ = evaluate_embeddings(query=[[0.0]], query_ids=[1], gallery=[[0.0], [1.0], [2.0]], gallery_ids=[1, 2, 1])

    assert metrics["rank1"] == 0
    assert metrics["map"] == 0.5


def test_evaluate_accepts_same_camera_matches_if_there_is_one_camera(evaluate_embeddings):
    metrics, text = evaluate_embeddings(
        query=[[0.0]], query_ids=[1], query_cameras=[3], gallery=[[1.0]], gallery_ids=[1], gallery_cameras=[3]
    )

    assert metrics["rank1"] == 1
    assert "no camera rule" in text


def test_evaluate_ranks_tied_negatives_before_match(evaluate_embeddings, tmp_path):
    metrics, _ = evaluate_embeddings(
        query=np.ones((1, 4)), query_ids=[0], gallery=np.ones((20, 4)), gallery_ids=np.arange(20)
    )

    assert metrics["rank10"] == 0
    assert metrics["map"] == 1 / 20
    assert metrics["auc"] == 0.5
    assert "collapsed" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("invalid_arrays", "expected_message"),
    [
        ({"gallery_ids": [2]}, "nothing to score"),
        ({"gallery_ids": [-1]}, "nothing to score"),
        ({"gallery": [[np.nan]]}, "NaN"),
        ({"gallery": [[1.0, 2.0]]}, "query has 1 dimensions and gallery has 2"),
        ({"gallery_ids": [1, 1]}, "Expected (1,)"),
        ({"query_cameras": [1]}, "no gallery_cameras"),
        ({"query_ids": np.array([{}])}, "cannot be read: it is not a complete .npz file of numeric"),
    ],
)
def test_evaluate_rejects_invalid_embeddings(tmp_path, run_cli_expecting_error, invalid_arrays, expected_message):
    valid_arrays = {"query": [[0.5]], "query_ids": [1], "gallery": [[1.0]], "gallery_ids": [1]}
    path = tmp_path / "embeddings.npz"
    np.savez(path, **(valid_arrays | invalid_arrays))

    assert expected_message in run_cli_expecting_error("evaluate", f"--embeddings={path}", f"--output={tmp_path}")


def test_evaluate_prints_identity_and_camera_counts(tmp_path, run_cli, write_mean_color_embedder):
    dataset = tmp_path / "dataset"
    for camera, angle, brightness in [("cam_a", 0, 250), ("cam_b", 90, 240)]:
        (dataset / camera).mkdir(parents=True)
        for identity in range(3):
            color = [20, 20, 20]
            color[identity] = brightness
            Image.new("RGB", (4, 8), tuple(color)).save(dataset / camera / f"{identity:03}_{angle}.bmp")
    model_path = write_mean_color_embedder(tmp_path / "model.onnx", [None, 3, 32, 32])

    flags = [f"--model={model_path}", "--normalization=unit", f"--dataset={dataset}", f"--output={tmp_path / 'output'}"]
    text = run_cli("evaluate", *flags).out

    assert "Rank-1 100.00%" in text
    assert "3 identities, 2 cameras" in text
    assert "cross-camera" in text


def test_evaluate_accepts_loaded_model_and_plots_its_history(reid_run_directory, reid_dataset, read_metrics, tmp_path):
    model = modelpack_reid.load(reid_run_directory, precision="float32")

    result = modelpack_reid.evaluate(model=model, dataset=reid_dataset, output=tmp_path)

    assert result["reid"]["map"] == pytest.approx(read_metrics(reid_run_directory)["reid"]["map"], abs=1e-3)
    assert "Learning rate" in (tmp_path / "report.html").read_text()
