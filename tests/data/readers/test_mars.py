"""MARS."""

from scipy.io import savemat

from tests.data.readers.crop_labels import read_sorted_labels


def test_mars_gives_queries_and_distractors_without_junk(write_dataset):
    test_names = ["00-1C1T0001F001.jpg", "0000C1T0001F001.jpg", "0002C1T0001F001.jpg", "0002C3T0002F001.jpg"]
    root = write_dataset(
        "bbox_train/0001/0001C6T0001F001.jpg",
        *(f"bbox_test/{name[:4]}/{name}" for name in test_names),
        texts={"info/test_name.txt": "\n".join(test_names)},
    )
    # First line, last line, identity and camera.
    tracklets = [[1, 1, -1, 1], [2, 2, 0, 1], [3, 3, 2, 1], [4, 4, 2, 3]]
    savemat(root / "info/tracks_test_info.mat", {"track_test_info": tracklets})
    savemat(root / "info/query_IDX.mat", {"query_IDX": [[3]]})

    assert read_sorted_labels(root) == [
        ("", "1", "gallery"),
        ("0001", "6", "train"),
        ("0002", "1", "query"),
        ("0002", "3", "gallery"),
    ]
