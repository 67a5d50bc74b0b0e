"""The `search` command: its results, the gallery cache, and stored embeddings."""

import itertools
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from modelpack_reid import Model, UserError, load, predict, search


@pytest.fixture(scope="module")
def reid_model(reid_run_directory):
    return load(reid_run_directory)


@pytest.fixture
def query_path(sample_images):
    return str(sample_images[0])


@pytest.fixture(scope="module")
def joint_embeddings_path(joint_run_directory, jde_dataset, tmp_path_factory):
    """The embeddings.npz that `predict` writes for the joint model's detections in ten frames."""
    output_directory = tmp_path_factory.mktemp("predictions")
    predict(model=joint_run_directory, input=f"{jde_dataset}/07*.png", output=output_directory)
    return output_directory / "embeddings.npz"


def test_search_ranks_marks_and_draws_results(reid_model, reid_dataset, query_path, tmp_path):
    gallery_embeddings = reid_model.embed(sorted(reid_dataset.glob("*/*")))
    distances = np.linalg.norm(gallery_embeddings - reid_model.embed(query_path), axis=1)

    output = search(model=reid_model, query=query_path, gallery=reid_dataset, top=30, output=tmp_path)

    results = output["queries"][0]["results"]
    assert [result["distance"] for result in results] == pytest.approx(np.sort(distances)[:30], abs=0.02)
    assert results[0]["path"] == query_path
    assert all(result["match"] == (result["distance"] <= reid_model.card.threshold) for result in results)
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 1 + 30
    [strip_path] = (tmp_path / "strips").iterdir()
    assert Image.open(strip_path).width > 20 * 80


def test_search_reports_query_without_match(reid_run_directory, reid_dataset, query_path, tmp_path, run_cli):
    flags = [f"--model={reid_run_directory}", f"--query={query_path}", f"--gallery={reid_dataset / '0009'}"]

    output = run_cli("search", *flags, "--threshold=0.001", f"--output={tmp_path}")

    assert "no match" in output.out


def test_search_embeds_only_modified_gallery_images(
    reid_run_directory, reid_dataset, query_path, tmp_path, monkeypatch, cache_directory
):
    gallery_directory = shutil.copytree(reid_dataset / "0005", tmp_path / "gallery")
    monkeypatch.setattr("modelpack_reid.data.index.MIN_FILE_AGE_NANOSECONDS", 0)

    embedded_counts = []
    iterate_predictions = Model.iterate_predictions

    def record_image_count(model, signature, image_sources, **options):
        embedded_counts.append(len(image_sources))
        return iterate_predictions(model, signature, image_sources, **options)

    monkeypatch.setattr(Model, "iterate_predictions", record_image_count)
    output_directories = (tmp_path / f"search_{index}" for index in itertools.count())

    def search_top_result(expected_gallery_count, **options):
        embedded_counts.clear()
        options["output"] = next(output_directories)
        output = search(model=reid_run_directory, query=query_path, gallery=gallery_directory, **options)
        assert embedded_counts == [1, expected_gallery_count]
        return output["queries"][0]["results"][0]

    initial_entries = set(cache_directory.glob("galleries/*.npz"))
    uncached_result = search_top_result(expected_gallery_count=8, cache=False)
    assert set(cache_directory.glob("galleries/*.npz")) == initial_entries

    assert search_top_result(expected_gallery_count=8) == uncached_result
    assert search_top_result(expected_gallery_count=0) == uncached_result

    # The change must be detected even if the modification time is restored.
    modified_path = next(gallery_directory.iterdir())
    original_stat = modified_path.stat()
    shutil.copyfile(query_path, modified_path)
    os.utime(modified_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert search_top_result(expected_gallery_count=1)["path"] == str(modified_path)


def test_search_with_export_accepts_embeddings_of_its_run(
    joint_run_directory, joint_embeddings_path, export_run, tmp_path
):
    onnx_path = export_run(joint_run_directory, "onnx")

    output = search(
        model=onnx_path, query=joint_embeddings_path, gallery=joint_embeddings_path, top=1, strips=1, output=tmp_path
    )

    assert all(query["box"] == query["results"][0]["box"] for query in output["queries"])


def test_search_rejects_embeddings_of_another_model(reid_model, joint_embeddings_path, query_path, tmp_path):
    with pytest.raises(UserError, match="another model"):
        search(model=reid_model, query=query_path, gallery=joint_embeddings_path, output=tmp_path)


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ({"embeddings": np.ones((4, 3))}, r"Expected a non-empty \[images, 128\]"),
        ({"embeddings": np.full((4, 128), np.nan)}, "NaN"),
        ({"embeddings": np.ones((4, 128)), "paths": ["a.png"]}, r"paths has shape \(1,\)"),
        ({"embeddings": np.array([{}])}, "cannot be read"),
        ({"format_version": 9}, "version 9"),
    ],
)
def test_search_rejects_invalid_embeddings_file(reid_model, query_path, tmp_path, arrays, expected_message):
    np.savez(tmp_path / "gallery.npz", **arrays)

    with pytest.raises(UserError, match=expected_message):
        search(model=reid_model, query=query_path, gallery=tmp_path / "gallery.npz", output=tmp_path / "output")
