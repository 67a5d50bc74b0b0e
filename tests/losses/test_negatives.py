"""Two tracks that share no frame may be the same person, so no loss uses them as negatives of each other."""

import numpy as np
import pytest

from modelpack_reid.data.negatives import KnownNegatives
from modelpack_reid.data.samples import Annotation, Sample
from modelpack_reid.losses.identity import compute_identity_term
from modelpack_reid.losses.terms import LossConfig
from modelpack_reid.losses.triplet import compute_triplet_term

CONFIG = LossConfig("hard", "cosine", margin=0.3, identity_scale=2, identity_margin=0, label_smoothing=0)


@pytest.fixture
def known_negatives():
    """Tracks a and b share a frame, and c is alone in its frame. d is an identity from a labelled dataset."""
    frames = [
        Sample(None, (Annotation(identity="a"), Annotation(identity="b"))),
        Sample(None, (Annotation(identity="c"),)),
    ]
    return KnownNegatives(frames, {"a": 0, "b": 1, "c": 2, "d": 3})


def test_negative_mask_contains_cooccurring_tracks_and_labelled_identities(known_negatives):
    assert known_negatives.compute_mask(np.arange(4)).tolist() == [
        [0, 1, 0, 1],
        [1, 0, 0, 1],
        [0, 0, 0, 1],
        [1, 1, 1, 0],
    ]


def test_triplet_loss_masks_unverified_negatives(known_negatives):
    identities = np.array([0, 0, 1, 1, 2, 2])
    outputs = {"embeddings": np.eye(2, dtype=np.float32)[[0, 0, 1, 1, 0, 0]]}  # Tracks a and c are identical.
    batch = {"crop_targets": identities}
    masked_batch = batch | {"crop_negative_mask": known_negatives.compute_mask(identities)}

    assert float(compute_triplet_term(outputs, batch, CONFIG)) == pytest.approx(0.3 * 4 / 6)
    assert float(compute_triplet_term(outputs, masked_batch, CONFIG)) == 0


def test_identity_loss_masks_unverified_negatives(known_negatives):
    identities = np.array([0])
    outputs = {"identity_cosines": np.array([[1, 0, 1, 0]], np.float32)}
    batch = {"crop_targets": identities, "crop_negative_mask": known_negatives.compute_mask(identities)}

    loss = compute_identity_term(outputs, batch, CONFIG)

    # The softmax covers a, with a logit of 2, and b and d, with logits of 0.
    assert float(loss) == pytest.approx(-np.log(np.e**2 / (np.e**2 + 2)))
