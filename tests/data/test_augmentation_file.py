"""`--augmentation=FILE`: reading, validating and recording a serialised pipeline."""

import json

import albumentations
import numpy as np
import pytest

from modelpack_reid.commands.flags import read_flag_file
from modelpack_reid.commands.train.run_directory import merge_resume_values, read_train_settings, write_flags
from modelpack_reid.commands.train.settings import TrainSettings
from modelpack_reid.errors import UserError
from tests.fixtures.training import create_plan_from_flags

FLIP = {"__class_fullname__": "VerticalFlip", "p": 1}


def write_pipeline(path, *transforms):
    path.write_text(json.dumps({"transform": {"__class_fullname__": "Compose", "transforms": transforms}}))
    return path


def build_first_crops(flags, path):
    return create_plan_from_flags(*flags, f"--augmentation={path}").loader.build_batch(0)["crops"]


@pytest.mark.parametrize(("data_format", "encoding"), [("json", "utf-8-sig"), ("yaml", "utf-16")])
def test_saved_pipeline_replaces_the_default_augmentations(tiny_train_flags, tmp_path, data_format, encoding):
    box_parameters = albumentations.BboxParams("yolo", label_fields=["labels"])
    path = tmp_path / "pipeline.txt"
    albumentations.save(albumentations.Compose([albumentations.VerticalFlip(p=1)], box_parameters), path, data_format)
    path.write_text(path.read_text(), encoding, newline="\r\n")

    crops = build_first_crops(tiny_train_flags, path)

    original_crops = build_first_crops(tiny_train_flags, write_pipeline(tmp_path / "empty.json"))
    np.testing.assert_array_equal(crops, original_crops[:, ::-1])


def test_pipeline_with_its_own_seed_and_size_gives_repeatable_varied_batches(tiny_train_flags, tmp_path):
    crop = albumentations.RandomCrop(20, 10)
    path = tmp_path / "pipeline.json"
    albumentations.save(albumentations.Compose([albumentations.OneOf([crop], p=1)], seed=3), path)
    loader = create_plan_from_flags(*tiny_train_flags, f"--augmentation={path}").loader

    crops = loader.build_batch(0)["crops"]

    assert crops.shape == (32, 32, 32, 3)
    np.testing.assert_array_equal(loader.build_batch(0)["crops"], crops)


@pytest.mark.parametrize(
    ("transform", "expected_message"),
    [
        ({"__class_fullname__": "ColourJitter", "p": 1}, "Did you mean ColorJitter"),
        ({"__class_fullname__": "Blur", "p": 1, "blur_limt": 3}, "blur_limt"),
        (
            {"__class_fullname__": "RandomCrop", "p": 1e-9, "height": 99, "width": 9},
            "RandomCrop fails on crops of 32x32",
        ),
        ({"__class_fullname__": "Normalize", "p": 1}, "Normalize does not return an RGB uint8 image"),
        ({"__class_fullname__": "Lambda", "__name__": "custom"}, "non-serializable transform with name custom"),
        ({"p": 1}, "the key '__class_fullname__' is missing"),
    ],
)
def test_unusable_transform_is_rejected_before_training(tiny_train_flags, tmp_path, transform, expected_message):
    with pytest.raises(UserError, match=expected_message):
        build_first_crops(tiny_train_flags, write_pipeline(tmp_path / "pipeline.json", transform))


ALIAS_EXPANSION = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(30))


@pytest.mark.parametrize(
    "text", ["", "[1, 2]", "{", "transform: !!python/name:os.mkdir", ALIAS_EXPANSION], ids=range(5)
)
def test_malformed_file_is_rejected(tiny_train_flags, tmp_path, text):
    (tmp_path / "pipeline.yaml").write_text(text)

    with pytest.raises(UserError, match="expected JSON or YAML"):
        build_first_crops(tiny_train_flags, tmp_path / "pipeline.yaml")


def test_run_keeps_its_own_copy_and_resumes_only_with_an_equal_pipeline(tmp_path):
    path = write_pipeline(tmp_path / "pipeline.json", FLIP)
    run_directory = tmp_path / "run"
    run_directory.mkdir()
    write_flags(TrainSettings.from_values({"augmentation": path, "output": run_directory, "ToGray": 0.3}))
    run_directory = run_directory.rename(tmp_path / "moved")

    def resume_with_original():
        stored_settings = read_train_settings(run_directory)
        return merge_resume_values(stored_settings, {"augmentation": path}, changeable_flags=(), hint="start again")

    assert read_flag_file(TrainSettings, run_directory / "flags.txt")["Flip"] == 0
    assert resume_with_original().core_probabilities["ToGray"] == 0.3
    write_pipeline(path, FLIP, FLIP)
    with pytest.raises(UserError, match="cannot be resumed with --augmentation"):
        resume_with_original()


def test_validation_follows_alternatives_and_skipped_transforms(tiny_train_flags, tmp_path):
    def define_transform(name, size, probability=1):
        return {"__class_fullname__": name, "height": size, "width": size, "p": probability}

    crops = [define_transform("RandomCrop", 20), define_transform("RandomCrop", 30)]
    path = write_pipeline(tmp_path / "pipeline.json", {"__class_fullname__": "OneOf", "transforms": crops, "p": 1})
    assert build_first_crops(tiny_train_flags, path).shape[1:3] == (32, 32)

    write_pipeline(path, define_transform("Resize", 48, probability=0.999), define_transform("RandomCrop", 40))
    with pytest.raises(UserError, match="RandomCrop fails on crops of 32x32"):
        build_first_crops(tiny_train_flags, path)
