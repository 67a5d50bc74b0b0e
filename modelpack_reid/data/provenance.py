"""The record of which images a run trained on and which it held out."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provenance:
    """The image fingerprints of a run's data.

    Attributes:
        held_out: Fingerprints of the validation images.
        trained_on: Fingerprints of the training images. Empty for model format version 3 or earlier, which records
            only `held_out`.
    """

    held_out: set[int]
    trained_on: set[int]

    def is_held_out(self, fingerprint: int) -> bool:
        """Return whether the image with `fingerprint` was in the run's validation split."""
        return fingerprint in self.held_out
