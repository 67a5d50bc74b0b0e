"""The Market-1501 protocol (Zheng et al. 2015): which gallery images are valid matches for each query."""

from dataclasses import dataclass

import numpy as np

from modelpack_reid.errors import UserError
from modelpack_reid.retrieval.embedding_view import IndexArray

DISTRACTOR_IDENTITY = -1
UNKNOWN_CAMERA = -1


@dataclass(frozen=True)
class RetrievalLabels:
    """Integer labels of the queries or of the gallery, one per image. Both sets use the same numbering.

    Attributes:
        identities: `DISTRACTOR_IDENTITY` for an image that matches no query.
        cameras: `UNKNOWN_CAMERA` if the camera is not known.
        image_ids: Equal for duplicates of one image.
    """

    identities: IndexArray
    cameras: IndexArray
    image_ids: IndexArray

    def __len__(self) -> int:
        return len(self.identities)

    def __getitem__(self, indices: IndexArray) -> "RetrievalLabels":
        return RetrievalLabels(self.identities[indices], self.cameras[indices], self.image_ids[indices])


class MatchIndex:
    """Looks up the gallery images of each query's identity. It needs no embeddings, so it can precede training.

    A duplicate of the query is not a valid match. Neither is an image from the query's camera, unless no query has a
    match in another camera.

    Attributes:
        positive_pair_count: The number of query-gallery pairs of one identity, valid matches or not.
        is_cross_camera: Whether same-camera matches are excluded.

    Raises:
        UserError: If no query has a valid match.
    """

    def __init__(self, queries: RetrievalLabels, gallery: RetrievalLabels) -> None:
        self._queries = queries
        self._gallery = gallery

        # The gallery is sorted by identity, so that each query's identity is one range of `_gallery_order`.
        self._gallery_order = np.argsort(gallery.identities, kind="stable")
        sorted_identities = gallery.identities[self._gallery_order]
        self._range_starts = np.searchsorted(sorted_identities, queries.identities, side="left")
        range_stops = np.searchsorted(sorted_identities, queries.identities, side="right")
        self._range_stops = np.where(queries.identities == DISTRACTOR_IDENTITY, self._range_starts, range_stops)

        self.positive_pair_count = int((self._range_stops - self._range_starts).sum())
        self.is_cross_camera = any(map(self._has_cross_camera_match, range(len(queries))))

        if not any(len(self.find_valid_matches(query_index)) for query_index in range(len(queries))):
            raise UserError(
                f"None of the {len(queries):,} queries has a match in the gallery other than a duplicate of itself, "
                "so there is nothing to score. Provide at least two different images per identity."
            )

    @property
    def protocol(self) -> str:
        """The value of `protocol` in metrics.json."""
        return "cross-camera" if self.is_cross_camera else "no camera rule"

    def find_same_identity(self, query_index: int) -> IndexArray:
        """Return the gallery indices of the query's identity, including those that are not valid matches."""
        return self._gallery_order[self._range_starts[query_index] : self._range_stops[query_index]]

    def find_valid_matches(self, query_index: int) -> IndexArray:
        """Return the gallery indices that count as correct results for the query."""
        candidates = self.find_same_identity(query_index)
        is_valid = self._gallery.image_ids[candidates] != self._queries.image_ids[query_index]

        camera = self._queries.cameras[query_index]
        if self.is_cross_camera and camera != UNKNOWN_CAMERA:
            is_valid &= self._gallery.cameras[candidates] != camera
        return candidates[is_valid]

    def _has_cross_camera_match(self, query_index: int) -> bool:
        camera = self._queries.cameras[query_index]
        if camera == UNKNOWN_CAMERA:
            return False
        match_cameras = self._gallery.cameras[self.find_same_identity(query_index)]
        return not np.isin(match_cameras, (camera, UNKNOWN_CAMERA)).all()
