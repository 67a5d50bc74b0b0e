"""Which pairs of identities are known to be different people, where some identities are a tracker's track ids."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.data.samples import Sample


class KnownNegatives:
    """The identity pairs that a loss may use as negatives.

    Two tracks may be the same person, so they are negatives only if they appear in the same frame. An identity that is
    not model-labelled is a negative of every other identity.

    Args:
        frames: The model-labelled frames.
        identity_indices: The index of each training identity, by name.
    """

    def __init__(self, frames: Sequence[Sample], identity_indices: Mapping[str | None, int]) -> None:
        self._cooccurring: dict[int, set[int]] = defaultdict(set)
        for frame in frames:
            names = (annotation.identity for annotation in frame.annotations)
            frame_identities = {identity_indices[name] for name in names if name in identity_indices}
            for identity in frame_identities:
                self._cooccurring[identity] |= frame_identities

        self._is_track = np.isin(np.arange(len(identity_indices)), list(self._cooccurring))

    def compute_mask(self, identities: NDArray[Any]) -> NDArray[np.bool_]:
        """Return `[batch, identity_count]`: the known negatives of each of the `[batch]` identity indices."""
        are_both_tracks = self._is_track[identities, None] & self._is_track
        mask = ~are_both_tracks
        for row, identity in enumerate(identities.tolist()):
            mask[row, list(self._cooccurring.get(identity, ()))] = True
            mask[row, identity] = False
        return mask
