"""The public Python API, and its examples in the docs."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import modelpack_reid

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def test_import_prints_nothing_and_loads_no_framework(run_python):
    assert run_python("import sys, modelpack_reid; print({'numpy', 'keras'} & sys.modules.keys())") == "set()\n"


@pytest.mark.parametrize(
    ("keywords", "expected_hint"),
    [({"Flipp": 0.5}, "Did you mean --Flip"), ({"Flip": 50}, "from 0 to 1"), ({"crop_shape": (8, 8)}, "from 32")],
)
def test_train_validates_its_keywords(keywords, expected_hint):
    with pytest.raises(modelpack_reid.UserError, match=expected_hint):
        modelpack_reid.train(**keywords)


def test_public_names_are_not_shadowed_by_submodules():
    package_directory = Path(modelpack_reid.__file__).parent

    assert {path.stem for path in package_directory.iterdir()}.isdisjoint(modelpack_reid.__all__)


def test_api_logs_and_reports_progress_without_printing(
    reid_dataset, write_mean_color_embedder, tmp_path, capsys, caplog
):
    model_path = write_mean_color_embedder(tmp_path / "model.onnx", ["batch", 3, 16, 8])
    reports = []

    result = modelpack_reid.predict(
        model=model_path, normalization="unit", input=reid_dataset, output=tmp_path / "output", progress=reports.append
    )

    assert capsys.readouterr() == ("", "")
    assert "Running the embedder on CPU" in caplog.text
    assert reports[-1].is_finished
    assert reports[-1].completed == result["images"]


def test_loaded_model_gives_same_scores_as_its_path(reid_run_directory, export_run, reid_dataset, tmp_path):
    model_path = export_run(reid_run_directory, "onnx")
    model = modelpack_reid.load(model_path)

    from_path = modelpack_reid.evaluate(model=model_path, dataset=reid_dataset, output=tmp_path / "from_path")
    from_model = modelpack_reid.evaluate(model=model, dataset=reid_dataset, output=tmp_path / "from_model")

    assert from_model["reid"] == from_path["reid"]
    with pytest.raises(modelpack_reid.UserError, match="loaded model"):
        modelpack_reid.predict(model=model, input=reid_dataset, crop_shape=(32, 32), output=tmp_path / "predictions")


@pytest.fixture
def example_directory(
    reid_run_directory,
    joint_run_directory,
    classifier_run_directory,
    reid_dataset,
    jde_dataset,
    export_run,
    tmp_path,
    monkeypatch,
):
    """Change to a directory with the files that the docs' examples name."""
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    links = {
        "runs/people": reid_run_directory,
        "runs/street": joint_run_directory,
        "runs/classifier": classifier_run_directory,
        "people": reid_dataset,
        "people.onnx": export_run(reid_run_directory, "onnx"),
        "street.onnx": export_run(joint_run_directory, "onnx"),
    }
    for name, target in links.items():
        Path(name).symlink_to(target)

    for name, source in zip(("anna.jpg", "visitor.jpg"), reid_dataset.glob("0000/*"), strict=False):
        Image.open(source).save(name)
    shutil.copy(jde_dataset / "078.png", "street.png")


@pytest.mark.parametrize("page", ["python.md", "export.md"])
def test_documented_python_examples_run(page, example_directory):
    backbone = modelpack_reid.load("people.onnx").card.architecture.backbone
    text = (DOCS_DIRECTORY / page).read_text().replace('backbone="resnet18"', f'backbone="{backbone}"')
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    namespace = {}

    for example in examples:
        exec(example, namespace)

    assert len(examples) > 1
    assert namespace["embeddings"].shape[1] == 128
