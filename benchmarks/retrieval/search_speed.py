"""Time of `search` on stored random embeddings: the whole process, its ranking alone, and the bare matrix product."""

import tempfile
import time
from pathlib import Path

import numpy as np

import modelpack_reid
from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.processes import run_command
from benchmarks.harness.results import print_result
from modelpack_reid.inference.model_card import ModelCard
from modelpack_reid.retrieval.gallery import EmbeddingGallery
from modelpack_reid.retrieval.nearest import find_nearest_neighbors

NEIGHBOR_COUNT = 10


def write_random_embeddings(path: Path, count: int, card: ModelCard, generator: np.random.Generator) -> np.ndarray:
    """Write `count` random L2-normalised embeddings as a gallery file of the model, and return them."""
    embeddings = generator.standard_normal((count, card.architecture.embedding_dim), np.float32)
    embeddings /= np.sqrt(np.vecdot(embeddings, embeddings))[:, None]  # In place, since they may take gigabytes.

    image_paths = np.array([f"{path.stem}/{index}.jpg" for index in range(count)])
    EmbeddingGallery(embeddings, image_paths).write(path, card)
    return embeddings


def measure_ranking(queries: np.ndarray, gallery: np.ndarray) -> dict[str, float]:
    """Return the seconds of the matrix product and of the top-k search, and check that their best matches agree."""
    start_time = time.perf_counter()
    similarities = queries @ gallery.T
    product_seconds = time.perf_counter() - start_time

    start_time = time.perf_counter()
    neighbors = find_nearest_neighbors(queries, gallery, NEIGHBOR_COUNT)
    ranking_seconds = time.perf_counter() - start_time

    np.testing.assert_array_equal(neighbors.indices[:, 0], similarities.argmax(axis=1))
    return {"product_seconds": product_seconds, "ranking_seconds": ranking_seconds}


def main(arguments: list[str]) -> None:
    """Print the seconds of the matrix product, of the top-k search and of the `search` process."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "model", "an embedding model, which determines the embedding dimension")
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--gallery", type=int, default=500_000)
    options = parser.parse_args(arguments)

    card = modelpack_reid.load(options.model).card
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as directory:
        query_path = Path(directory, "query.npz")
        gallery_path = Path(directory, "gallery.npz")

        # The arrays are freed before `search` loads its own copies.
        timings = measure_ranking(
            write_random_embeddings(query_path, options.queries, card, generator),
            write_random_embeddings(gallery_path, options.gallery, card, generator),
        )
        process = run_command(
            "search",
            f"--model={options.model}",
            f"--query={query_path}",
            f"--gallery={gallery_path}",
            f"--output={Path(directory, 'results')}",
        )
    print_result("search", embedding_dim=card.architecture.embedding_dim, **timings, process_seconds=process.seconds)
