"""The `search` job, which embeds the queries and the gallery, and ranks the gallery for each query."""

from collections.abc import Sequence
from typing import Any

from modelpack_reid.commands.search.settings import SearchSettings
from modelpack_reid.commands.search.writers import (
    CSV_FILE,
    JSON_FILE,
    STRIPS_DIRECTORY,
    create_image_record,
    create_ranking_record,
    write_ranking_strips,
    write_results_csv,
)
from modelpack_reid.data.inputs import find_images
from modelpack_reid.inference.model import Model
from modelpack_reid.io.outputs import create_output_directory, require_empty_directory
from modelpack_reid.io.paths import expand_path
from modelpack_reid.io.writers import write_json
from modelpack_reid.retrieval.distances import convert_similarity_to_distance
from modelpack_reid.retrieval.gallery import EmbeddingGallery, concatenate_galleries
from modelpack_reid.retrieval.gallery_cache import embed_files, embed_files_with_cache
from modelpack_reid.retrieval.nearest import find_nearest_neighbors


class SearchInput:
    """The values of `--query` or of `--gallery`: images, `.npz` files of embeddings, or both.

    Attributes:
        image_files: The images, with directories, zip files and globs expanded.
    """

    def __init__(self, paths: Sequence[str], flag_name: str) -> None:
        self._npz_paths = [expand_path(path) for path in paths if _is_npz_path(path)]
        self._image_paths = [path for path in paths if not _is_npz_path(path)]
        self.image_files = find_images(self._image_paths, flag_name)

    def load_embeddings(self, model: Model, *, use_cache: bool) -> EmbeddingGallery:
        """Return the rows of the `.npz` files, followed by the embeddings of the images."""
        galleries = [EmbeddingGallery.read(path, model.card) for path in self._npz_paths]
        if self.image_files:
            if use_cache:
                galleries.append(embed_files_with_cache(model, self.image_files, self._image_paths))
            else:
                galleries.append(embed_files(model, self.image_files))
        return concatenate_galleries(galleries)


def run_search(settings: SearchSettings) -> dict[str, Any]:
    """Search, write the output files, and return the content of results.json with `output`."""
    output_directory = settings.output
    assert output_directory is not None
    require_empty_directory(output_directory)

    query_input = SearchInput(settings.query, "query")
    gallery_input = SearchInput(settings.gallery, "gallery")
    model = settings.load_model()
    model.card.architecture.require_signature("embed")

    queries = query_input.load_embeddings(model, use_cache=False)
    gallery = gallery_input.load_embeddings(model, use_cache=settings.cache)
    neighbors = find_nearest_neighbors(queries.embeddings, gallery.embeddings, settings.top)
    distances = convert_similarity_to_distance(neighbors.similarities, model.card.distance)

    threshold = model.card.threshold if settings.threshold is None else settings.threshold
    query_records = []
    for index in range(len(queries)):
        ranking = create_ranking_record(
            gallery, neighbors.indices[index].tolist(), distances[index].tolist(), threshold
        )
        query_records.append(create_image_record(queries, index) | ranking)
    results = {
        "distance": model.card.distance,
        "threshold": threshold,
        "gallery": len(gallery),
        "queries": query_records,
    }

    files_by_path = {str(file): file for file in (*query_input.image_files, *gallery_input.image_files)}
    with create_output_directory(output_directory) as staging_directory:
        write_json(staging_directory / JSON_FILE, results)
        write_results_csv(staging_directory / CSV_FILE, query_records)
        write_ranking_strips(staging_directory / STRIPS_DIRECTORY, query_records[: settings.strips], files_by_path)
    return results | {"output": str(output_directory)}


def _is_npz_path(path: str) -> bool:
    return path.lower().endswith(".npz")
