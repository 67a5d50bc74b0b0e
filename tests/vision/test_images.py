"""Image decoding, and the reporting of images that cannot be used."""

import sys

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from modelpack_reid.data import index
from modelpack_reid.data.inputs import find_images
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.data.verification import DARK_IMAGES, verify_samples
from modelpack_reid.errors import UserError
from modelpack_reid.vision import images
from modelpack_reid.vision.images import ImageFile, UnreadableImageError, encode_image


def load_image(path):
    return ImageFile(str(path)).load_image()


def make_crop_samples(paths):
    return [Sample(ImageFile(str(path)), (Annotation(identity="a"),)) for path in paths]


@pytest.mark.parametrize(
    ("source_image", "image_format", "expected_color"),
    [
        (Image.new("RGB", (4, 6), (250, 0, 10)), "BMP", (250, 0, 10)),
        (Image.new("L", (4, 6), 77), "PNG", (77, 77, 77)),
        (Image.new("RGB", (4, 6), (255, 0, 0)).convert("P"), "PNG", (255, 0, 0)),
        (Image.new("RGBA", (4, 6), (1, 2, 3, 255)), "PNG", (1, 2, 3)),
        (Image.new("CMYK", (4, 6), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("I;16", (4, 6), 0x8000), "PNG", (128, 128, 128)),
    ],
    ids=["RGB", "grayscale", "palette", "RGBA", "CMYK", "16-bit"],
)
def test_load_image_converts_any_mode_to_rgb_whatever_the_suffix(tmp_path, source_image, image_format, expected_color):
    source_image.save(tmp_path / "a.jpg", image_format)

    image = load_image(tmp_path / "a.jpg")

    assert image.shape == (6, 4, 3)
    assert image.dtype == np.uint8
    np.testing.assert_allclose(image[0, 0], expected_color, atol=2)


def test_load_image_applies_exif_orientation(tmp_path):
    stored_image = Image.new("RGB", (6, 4))
    stored_image.putpixel((0, 0), (255, 255, 255))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise.
    stored_image.save(tmp_path / "a.png", exif=exif)

    image = load_image(tmp_path / "a.png")

    assert image.shape == (6, 4, 3)
    assert image[0, 3, 0] == 255


def test_load_image_rejects_image_above_pixel_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 99)
    Image.new("RGB", (10, 10)).save(tmp_path / "a.png")

    with pytest.raises(UnreadableImageError, match="more than 99 pixels"):
        load_image(tmp_path / "a.png")


def test_avif_and_heic_are_decoded_and_unsupported_types_are_reported(tmp_path, caplog):
    color = (200, 30, 10)
    source_image = Image.new("RGB", (16, 32), color)
    source_image.save(tmp_path / "a.avif")
    pillow_heif.from_pillow(source_image).save(tmp_path / "b.HEIC")
    (tmp_path / "c.jxl").write_bytes(b"\xff\x0a")

    image_files = find_images([str(tmp_path)], "input")

    np.testing.assert_allclose([file.load_image()[5, 5] for file in image_files], [color, color], atol=4)
    assert "c.jxl" in caplog.text


def test_missing_heic_decoder_error_names_the_package(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.new("RGB", (16, 32))).save(tmp_path / "a.heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    images._register_heif_decoder.cache_clear()

    with pytest.raises(UnreadableImageError, match="pip install pillow-heif"):
        load_image(tmp_path / "a.heic")


@pytest.mark.parametrize(("bit_depths", "expected_dark_count"), [((12, 16), 1), ((14, 14), 2), ((14, 16), 0)])
def test_dark_images_are_reported_with_and_without_the_index(
    tmp_path, caplog, monkeypatch, bit_depths, expected_dark_count
):
    monkeypatch.setattr(index, "MIN_FILE_AGE_NANOSECONDS", 0)
    for image_index, bit_depth in enumerate(bit_depths):
        values = np.array([[image_index, 2**bit_depth - 1]], np.uint16)
        Image.fromarray(values).save(tmp_path / f"{image_index}.png")
    samples = make_crop_samples(tmp_path.iterdir())

    for _ in range(2):  # The second pass reads the index.
        caplog.clear()
        verify_samples(samples, str(tmp_path))

        if expected_dark_count:
            assert f"{expected_dark_count} {DARK_IMAGES}" in caplog.text
        else:
            assert not caplog.messages


def test_few_unreadable_images_are_skipped_and_many_are_an_error(tmp_path, caplog):
    jpeg = encode_image(Image.effect_noise((64, 64), 60), "JPEG", quality=75)
    contents = {"valid.jpg": jpeg, "truncated.jpg": jpeg[: len(jpeg) // 2], "empty.jpg": b""}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    samples = make_crop_samples(tmp_path / name for name in contents)

    verified_samples = verify_samples(samples)

    assert [sample.image_source for sample in verified_samples] == [samples[0].image_source]
    assert "2 of 3" in caplog.text
    assert "truncated.jpg" in caplog.text
    assert "empty.jpg" in caplog.text
    with pytest.raises(UserError, match="4 of 6"):
        verify_samples(samples * 2)
