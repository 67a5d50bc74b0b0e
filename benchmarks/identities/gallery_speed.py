"""Time to match visits with a `--memory` gallery of 50,000 people, on random embeddings.

Half of the visits are of known people.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import create_parser
from benchmarks.harness.results import print_result
from modelpack_reid.identities.assignment import VisitEmbeddings, assign_identities
from modelpack_reid.identities.gallery import IdentityGallery
from modelpack_reid.identities.gallery_file import read_identity_gallery, write_identity_gallery
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.models.config import Architecture
from modelpack_reid.vision.embeddings import l2_normalize

EMBEDDING_DIMS = (256, 2048)
VISIT_COUNTS = (10, 1000, 10_000)

RETURN_NOISE_SCALE = 0.5
"""The norm of the noise that is added to a known person's unit embedding."""


def generate_gallery(person_count: int, embedding_dim: int, generator: np.random.Generator) -> IdentityGallery:
    """Return a gallery of people with one visit each."""
    return IdentityGallery(
        mean_embeddings=l2_normalize(generator.standard_normal((person_count, embedding_dim), np.float32)),
        person_ids=np.arange(person_count) + 1,
        visit_counts=np.ones(person_count, int),
        last_seen_times=np.zeros(person_count),
        next_person_id=person_count + 1,
    )


def generate_visits(visit_count: int, gallery: IdentityGallery, generator: np.random.Generator) -> VisitEmbeddings:
    """Return random visits, of which every second is of a different person in `gallery`."""
    _, embedding_dim = gallery.mean_embeddings.shape
    embeddings = l2_normalize(generator.standard_normal((visit_count, embedding_dim), np.float32))
    embeddings[::2] = l2_normalize(RETURN_NOISE_SCALE * embeddings[::2] + gallery.mean_embeddings[: visit_count // 2])
    return VisitEmbeddings(embeddings, end_times=np.zeros(visit_count))


def measure_matching(visits: VisitEmbeddings, gallery_path: Path, card: ModelCard) -> dict[str, float]:
    """Read the gallery, match `visits`, write the result to another file, and return the times."""
    start_time = time.perf_counter()
    gallery = read_identity_gallery(gallery_path, card)
    read_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    assignment = assign_identities(visits, gallery, card, threshold=None)
    matching_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    write_identity_gallery(gallery_path.with_name("updated.npz"), assignment.gallery, card)
    write_seconds = time.perf_counter() - start_time

    assert assignment.summary["known_people"] == len(visits.embeddings) // 2
    return {"matching_seconds": matching_seconds, "read_and_write_seconds": read_seconds + write_seconds}


def main(arguments: list[str]) -> None:
    """Measure each embedding dimension and number of visits."""
    parser = create_parser(__name__, __doc__)
    parser.add_argument("--people", type=int, default=50_000, help=f"at least {max(VISIT_COUNTS) // 2}")
    options = parser.parse_args(arguments)

    generator = np.random.default_rng(0)
    for embedding_dim in EMBEDDING_DIMS:
        architecture = Architecture("resnet18", crop_shape=(128, 64), embedding_dim=embedding_dim)
        card = ModelCard(architecture, distance="cosine", threshold=0.5)
        gallery = generate_gallery(options.people, embedding_dim, generator)

        with tempfile.TemporaryDirectory() as directory:
            gallery_path = Path(directory, "gallery.npz")
            write_identity_gallery(gallery_path, gallery, card)
            for visit_count in VISIT_COUNTS:
                timings = measure_matching(generate_visits(visit_count, gallery, generator), gallery_path, card)
                print_result("gallery", embedding_dim=embedding_dim, visit_count=visit_count, **timings)
