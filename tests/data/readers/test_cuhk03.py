"""CUHK03, as extracted images and as the release's HDF5 file."""

import json

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from modelpack_reid.data.datasets import open_dataset
from modelpack_reid.data.readers.layouts import read_samples
from tests.data.readers.crop_labels import read_sorted_labels

FILE_NAMES_BY_SUBSET = {"train": "1_001_1_01.png", "query": "2_001_1_01.png", "gallery": "2_001_2_06.png"}
NEW_PROTOCOL_LABELS = [("1_001", "1", "train"), ("2_001", "1", "query"), ("2_001", "2", "gallery")]


def write_matlab_protocol(root):
    file_list = np.array([[name] for name in FILE_NAMES_BY_SUBSET.values()], object)
    content = {"filelist": file_list, "train_idx": [[1]], "query_idx": [[2]], "gallery_idx": [[3]]}
    savemat(root / "cuhk03_new_protocol_config_detected.mat", content)


def write_json_protocol(root):
    protocol = {subset: [[f"C:\\data\\images_detected\\{name}", 0, 0]] for subset, name in FILE_NAMES_BY_SUBSET.items()}
    (root / "splits_new_detected.json").write_text(json.dumps([protocol]))


def write_release(root, image):
    """Write a cuhk-03.mat with `image` under each of the three names, and person 2_001 as the first test set."""
    with h5py.File(root / "cuhk-03.mat", "w") as release:
        references = release.create_group("#refs#")

        def store_array(array, dtype=None):
            """Store an array transposed, as MATLAB does, and return its reference."""
            return references.create_dataset(str(len(references)), data=array.T, dtype=dtype).ref

        def store_camera_pair(shot_indices):
            """Store one person's row of ten shots, of which only `shot_indices` are not empty."""
            shots = [store_array(image if index in shot_indices else np.zeros(2)) for index in range(10)]
            return store_array(np.array([shots], h5py.ref_dtype), h5py.ref_dtype)

        release["detected"] = np.array([[store_camera_pair({0}), store_camera_pair({0, 5})]], h5py.ref_dtype)
        release["testsets"] = np.array([[store_array(np.array([[2.0, 1.0]]))]], h5py.ref_dtype)


@pytest.mark.parametrize("write_protocol", [write_matlab_protocol, write_json_protocol])
def test_extracted_detected_images_follow_the_new_protocol(tmp_path, write_dataset, write_protocol):
    for variant in ("detected", "labeled"):
        write_dataset(*FILE_NAMES_BY_SUBSET.values(), directory=f"images_{variant}")
    write_protocol(tmp_path)

    assert read_sorted_labels(tmp_path) == NEW_PROTOCOL_LABELS
    assert all("images_detected" in str(sample.image_source) for sample in read_samples(tmp_path))


def test_release_file_is_read_without_extraction(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (12, 5, 3), np.uint8)
    write_release(tmp_path, image)
    assert read_sorted_labels(tmp_path) == [("1_001", "1", "train"), ("2_001", "1", "test"), ("2_001", "2", "test")]

    write_matlab_protocol(tmp_path)
    assert read_sorted_labels(tmp_path) == NEW_PROTOCOL_LABELS
    np.testing.assert_array_equal(open_dataset(str(tmp_path))[0].image_source.load_image(), image)
