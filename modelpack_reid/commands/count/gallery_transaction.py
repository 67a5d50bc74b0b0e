"""One count's transaction on the `--memory` file: expire, assign, and commit after the results are written."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from modelpack_reid.commands.count.settings import CountSettings
from modelpack_reid.identities.assignment import IdentityAssignment, VisitEmbeddings, assign_identities
from modelpack_reid.identities.gallery import IdentityGallery
from modelpack_reid.identities.gallery_file import open_identity_gallery, write_identity_gallery
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.video.spans import FootageSpan


class GalleryTransaction:
    """Assigns visits to the people of `gallery`, and holds the updated gallery until `commit`.

    Args:
        gallery: The people known before this count.
        card: The embedder's model card.
        path: The `--memory` file; None keeps nothing.
        retention_seconds: People who have not been seen for this long expire; None keeps them.
        threshold: The maximum distance between visits of one person; None calibrates it.
    """

    def __init__(
        self,
        gallery: IdentityGallery,
        card: ModelCard,
        *,
        path: Path | None,
        retention_seconds: float | None,
        threshold: float | None,
    ) -> None:
        self.card = card
        self._gallery = gallery
        self._path = path
        self._retention_seconds = math.inf if retention_seconds is None else retention_seconds
        self._threshold = threshold
        self._is_modified = False

    @property
    def is_persistent(self) -> bool:
        """Whether the gallery is stored in a file."""
        return self._path is not None

    def assign_people(
        self, visits: VisitEmbeddings, footage_spans: Sequence[FootageSpan], *, start_time: float, end_time: float
    ) -> IdentityAssignment:
        """Assign `visits` to people, and update the gallery. People expire even if the assignment fails.

        Args:
            visits: The visits of this count.
            footage_spans: All the frames that this count has read.
            start_time: The start of those frames, in seconds since the Unix epoch.
            end_time: Their end, in the same units.
        """
        # Times are clamped to the present, so that a corrupt timestamp neither expires nor retains every person.
        now = time.time()
        start_time = min(start_time, now)
        end_time = min(end_time, now)

        gallery = self._gallery.drop_expired(start_time - self._retention_seconds)
        expired_count = len(self._gallery) - len(gallery)

        assignment = assign_identities(visits, gallery, self.card, self._threshold)
        if assignment.gallery is not None:
            gallery = replace(assignment.gallery, footage_log=gallery.footage_log.add_spans(footage_spans, end_time))

        gallery = replace(gallery, last_seen_times=np.minimum(gallery.last_seen_times, now))
        self._gallery = gallery.drop_expired(end_time - self._retention_seconds)
        expired_count += len(gallery) - len(self._gallery)

        self._is_modified = assignment.gallery is not None or expired_count > 0
        return replace(assignment, summary=assignment.summary | {"expired_people": expired_count})

    def commit(self) -> None:
        """Write the gallery to its file, if it has one and has changed."""
        if self._path and self._is_modified:
            write_identity_gallery(self._path, self._gallery, self.card)


@contextmanager
def open_gallery_transaction(settings: CountSettings, card: ModelCard) -> Iterator[GalleryTransaction]:
    """Lock and read `--memory`, if it is given. Nothing is written unless the transaction is committed."""
    with open_identity_gallery(settings.memory, card) as gallery:
        yield GalleryTransaction(
            gallery, card, path=settings.memory, retention_seconds=settings.forget_after, threshold=settings.threshold
        )
