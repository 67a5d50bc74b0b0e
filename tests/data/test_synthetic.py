"""Tests of the built-in synthetic dataset."""

from modelpack_reid.data.synthetic import generate_street_scenes


def test_scene_fingerprints_match_those_that_earlier_releases_stored():
    frames = generate_street_scenes(identity_counts=(4, 0, 0), camera_count=1, frames_per_crossing=1)

    fingerprints = [frame.image_source.compute_fingerprint() for frame in frames]

    assert fingerprints == [6662184415578203779, 5067614145013389185]
