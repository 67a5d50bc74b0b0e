"""The `synthesize` command."""

from collections import Counter

import numpy as np
from PIL import Image

from modelpack_reid.curation.dataset_writer import open_crops
from tests.fixtures.training import create_plan_from_flags


def test_synthesize_resumes_and_adds_marked_images_that_are_never_evaluated(
    reid_dataset, tmp_path, run_cli, run_cli_expecting_error
):
    command = [
        "synthesize",
        f"--dataset={reid_dataset}",
        "--crop-shape=32x32",
        "--batch-size=4",
        f"--output={tmp_path}",
    ]
    run_cli(*command, "--steps=3", "--per-identity=12")
    assert "--resume" in run_cli_expecting_error(*command)
    assert "--seed" in run_cli_expecting_error(*command, "--resume", "--seed=1")
    assert "Resuming at step 3" in run_cli(*command, "--steps=5", "--per-identity=10", "--resume").err
    assert sorted(path.name for path in tmp_path.glob("samples/*")) == ["step-000003.jpg", "step-000005.jpg"]

    # Each of the 24 identities has 8 real and 2 generated images.
    crops = open_crops(str(tmp_path))
    assert len(crops) == 240
    assert set(Counter((crop.identity, crop.is_generated) for crop in crops).values()) == {8, 2}

    generated_images = np.stack([Image.open(path) for path in tmp_path.glob("generated/*")])
    assert generated_images.shape == (48, 32, 32, 3)
    assert len(np.unique(generated_images, axis=0)) == 48
    assert generated_images.std(axis=(1, 2)).min() > 1

    source_plan = create_plan_from_flags(f"--dataset={reid_dataset}", "--batch-size=8")
    extended_plan = create_plan_from_flags(f"--dataset={tmp_path}", "--batch-size=8")
    assert set(extended_plan.card.validation_fingerprints) == set(source_plan.card.validation_fingerprints)
    assert extended_plan.steps_per_epoch == source_plan.steps_per_epoch

    # The generated crops are indexed after the real ones of the 16 training identities.
    real_crop_count = 16 * 8
    assert (extended_plan.loader.crops.sampler.get_indices(0) >= real_crop_count).sum() == 2


def test_generated_images_have_the_color_of_their_identity(tmp_path, run_cli):
    identity_colors = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
    background_color = (20, 20, 20)
    for identity, color in identity_colors.items():
        identity_directory = tmp_path / "source/train" / identity
        identity_directory.mkdir(parents=True)
        for index in range(4):
            image = Image.new("RGB", (32, 32), background_color)
            image.paste(color, (6 + index, 4, 26 - index, 28))
            image.save(identity_directory / f"{index}.png")

    flags = ["--crop-shape=32x32", "--batch-size=4", "--steps=70", "--per-identity=6", "--precision=float32"]
    output = run_cli("synthesize", f"--dataset={tmp_path / 'source'}", *flags, f"--output={tmp_path / 'output'}")
    assert output.err.count("Training a GAN on CPU, tensorflow, float32") == 1

    generated_crops = [crop for crop in open_crops(str(tmp_path / "output")) if crop.is_generated]
    assert Counter(crop.identity for crop in generated_crops) == dict.fromkeys(identity_colors, 2)
    for crop in generated_crops:
        image = crop.image_source.load_image()
        np.testing.assert_allclose(image[8:24, 12:20].mean(axis=(0, 1)), identity_colors[crop.identity], atol=70)
        np.testing.assert_allclose(image[:, :3].mean(axis=(0, 1)), background_color, atol=30)
