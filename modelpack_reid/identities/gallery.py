"""The gallery of known people. It holds embeddings and no images."""

from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modelpack_reid.identities.calibration import CalibrationPairs
from modelpack_reid.identities.footage_log import FootageLog


@dataclass(frozen=True)
class IdentityGallery:
    """The known people, with the calibration data and the footage from which they came. It is immutable.

    Attributes:
        mean_embeddings: `[people, dim]` mean of each person's visit embeddings, not normalised.
        person_ids: `[people]` IDs, from 1.
        visit_counts: `[people]` number of visits in each mean.
        last_seen_times: `[people]` Unix time at which each person's last visit ended.
        next_person_id: The ID of the next new person. The ID of an expired person is never reused.
        calibration_pairs: The distances from which the threshold is calibrated.
        footage_log: The frames that have been counted.
    """

    mean_embeddings: NDArray[Any]
    person_ids: NDArray[Any]
    visit_counts: NDArray[Any]
    last_seen_times: NDArray[Any]
    next_person_id: int = 1
    calibration_pairs: CalibrationPairs = field(default_factory=CalibrationPairs)
    footage_log: FootageLog = field(default_factory=FootageLog)

    @classmethod
    def create_empty(cls, embedding_dim: int) -> "IdentityGallery":
        """Create a gallery with no people."""
        return cls(
            mean_embeddings=np.empty((0, embedding_dim), np.float32),
            person_ids=np.empty(0, int),
            visit_counts=np.empty(0, int),
            last_seen_times=np.empty(0),
        )

    def __len__(self) -> int:
        return len(self.person_ids)

    def drop_expired(self, cutoff_time: float) -> "IdentityGallery":
        """Return a gallery without the people and the footage from before the Unix time `cutoff_time`."""
        gallery = self._select_people(self.last_seen_times >= cutoff_time)
        return replace(gallery, footage_log=self.footage_log.drop_expired(cutoff_time))

    def add_visits(
        self,
        cluster_indices: NDArray[Any],
        embeddings: NDArray[Any],
        end_times: NDArray[Any],
        repeated_indices: Container[int] = (),
    ) -> tuple["IdentityGallery", NDArray[Any]]:
        """Add clustered visits to their people, and create a person for each new cluster.

        Args:
            cluster_indices: `[visits]` result of `Dendrogram.assign_clusters` for this gallery.
            embeddings: `[visits, dim]` unit vectors.
            end_times: `[visits]` Unix times.
            repeated_indices: The visits that were added in an earlier run. They only get a person ID.

        Returns:
            The updated gallery, and the `[visits]` person IDs.
        """
        is_known = cluster_indices < len(self)
        new_clusters = np.unique(cluster_indices[~is_known])
        new_person_indices = len(self) + np.searchsorted(new_clusters, cluster_indices)
        person_indices = np.where(is_known, cluster_indices, new_person_indices)

        # This gallery has its own copies of the arrays, so they can be updated in place.
        gallery = self._append_people(len(new_clusters))
        means = gallery.mean_embeddings
        visits = zip(person_indices, embeddings, end_times, strict=True)
        for visit_index, (person_index, embedding, end_time) in enumerate(visits):
            if visit_index in repeated_indices:
                continue
            gallery.visit_counts[person_index] += 1
            means[person_index] += (embedding - means[person_index]) / gallery.visit_counts[person_index]
            gallery.last_seen_times[person_index] = max(gallery.last_seen_times[person_index], end_time)

        # A new cluster of only repeated visits is not stored.
        return gallery._select_people(gallery.visit_counts > 0), gallery.person_ids[person_indices]

    def _append_people(self, person_count: int) -> "IdentityGallery":
        """Return a copy with `person_count` more people, who have no visits."""
        padding = (0, person_count)
        return replace(
            self,
            mean_embeddings=np.pad(self.mean_embeddings, (padding, (0, 0))),
            person_ids=np.append(self.person_ids, self.next_person_id + np.arange(person_count)),
            visit_counts=np.pad(self.visit_counts, padding),
            last_seen_times=np.pad(self.last_seen_times, padding, constant_values=-np.inf),
            next_person_id=self.next_person_id + person_count,
        )

    def _select_people(self, is_selected: NDArray[np.bool_]) -> "IdentityGallery":
        if is_selected.all():  # Avoids copying a large gallery.
            return self
        return replace(
            self,
            mean_embeddings=self.mean_embeddings[is_selected],
            person_ids=self.person_ids[is_selected],
            visit_counts=self.visit_counts[is_selected],
            last_seen_times=self.last_seen_times[is_selected],
        )
