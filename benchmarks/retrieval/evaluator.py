"""Time, peak memory and scores of the re-ID evaluator against torchreid's, with and without re-ranking.

Without an embeddings file, it measures `evaluate` on a random gallery of 500,000 embeddings instead.
"""

import importlib.util
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.harness.arguments import add_path_argument, add_peer_python_argument, create_parser
from benchmarks.harness.processes import run_command, run_function
from benchmarks.harness.results import print_result, read_metrics

LARGE_SET_SIZES = {"query": 10_000, "gallery": 500_000}
LARGE_EMBEDDING_DIM = 512
LARGE_IDENTITY_COUNT = 25_000
LARGE_CAMERA_COUNT = 6
LARGE_NOISE_STD = 2


def import_torchreid_module(name: str) -> ModuleType:
    """Import one file of torchreid without importing the package, whose dependencies would add to the peak memory."""
    package_directory = Path(importlib.util.find_spec("torchreid").origin).parent
    spec = importlib.util.spec_from_file_location(name, next(package_directory.rglob(f"{name}.py")))
    module = importlib.util.module_from_spec(spec)

    sys.modules["torchreid"] = ModuleType("torchreid")
    spec.loader.exec_module(module)
    del sys.modules["torchreid"]
    return module


def evaluate_with_torchreid(embeddings_path: str, use_reranking: bool) -> dict[str, float]:
    """Return Rank-1, mAP and the seconds of the steps that torchreid's `Engine._evaluate` takes."""
    import torch

    distance_module = import_torchreid_module("distance")
    rank_module = import_torchreid_module("rank")
    rerank_module = import_torchreid_module("rerank")
    arrays = dict(np.load(embeddings_path))

    def compute_distances(row_role: str, column_role: str) -> np.ndarray:
        rows = torch.from_numpy(arrays[row_role])
        columns = torch.from_numpy(arrays[column_role])
        return distance_module.compute_distance_matrix(rows, columns, "cosine").numpy()

    start_time = time.perf_counter()
    distances = compute_distances("query", "gallery")
    if use_reranking:
        distances = rerank_module.re_ranking(
            distances, compute_distances("query", "query"), compute_distances("gallery", "gallery")
        )
    cmc, mean_average_precision = rank_module.evaluate_rank(
        distances, arrays["query_ids"], arrays["gallery_ids"], arrays["query_cameras"], arrays["gallery_cameras"]
    )
    return {"rank1": float(cmc[0]), "map": float(mean_average_precision), "seconds": time.perf_counter() - start_time}


def evaluate_with_modelpack(embeddings_path: str, use_reranking: bool) -> dict[str, float]:
    """Return Rank-1, mAP and the seconds from embeddings in memory to scores."""
    from modelpack_reid.evaluation.embeddings import read_embedding_sets
    from modelpack_reid.evaluation.ranking import evaluate_ranking

    queries, gallery = read_embedding_sets(Path(embeddings_path))
    start_time = time.perf_counter()
    metrics = evaluate_ranking(queries, gallery, use_reranking=use_reranking).metrics
    return {"rank1": metrics["rank1"], "map": metrics["map"], "seconds": time.perf_counter() - start_time}


def compare_evaluators(embeddings_path: Path, peer_python: str) -> None:
    """Run each evaluator in its own process, so that its peak memory can be measured."""
    for use_reranking in (False, True):
        arguments = {"embeddings_path": embeddings_path, "use_reranking": use_reranking}
        suffix = " --rerank" if use_reranking else ""

        process = run_function(__name__, "evaluate_with_modelpack", **arguments)
        print_result(f"ours{suffix}", **process.parse_result(), peak_gb=process.peak_gb)

        process = run_function(__name__, "evaluate_with_torchreid", python=peer_python, **arguments)
        print_result(f"torchreid{suffix}", **process.parse_result(), peak_gb=process.peak_gb)


def write_large_embeddings(path: str) -> None:
    """Write query and gallery embeddings that are Gaussian around one random centre per identity."""
    generator = np.random.default_rng(0)
    centers = generator.standard_normal((LARGE_IDENTITY_COUNT, LARGE_EMBEDDING_DIM), np.float32)

    arrays = {}
    for role, size in LARGE_SET_SIZES.items():
        identities, cameras = generator.integers((LARGE_IDENTITY_COUNT, LARGE_CAMERA_COUNT), size=(size, 2)).T
        embeddings = LARGE_NOISE_STD * generator.standard_normal((size, LARGE_EMBEDDING_DIM), np.float32)
        embeddings += centers[identities]
        arrays |= {role: embeddings, f"{role}_ids": identities, f"{role}_cameras": cameras}
    np.savez(path, **arrays)


def measure_large_gallery() -> None:
    """Print the time of `evaluate`, and its peak memory in excess of the embeddings."""
    with tempfile.TemporaryDirectory() as directory:
        embeddings_path = Path(directory, "embeddings.npz")
        output_directory = Path(directory, "results")
        run_function(__name__, "write_large_embeddings", path=embeddings_path)

        process = run_command("evaluate", f"--embeddings={embeddings_path}", f"--output={output_directory}")
        print_result(
            "large gallery",
            seconds=process.seconds,
            extra_gb=process.peak_gb - embeddings_path.stat().st_size / 1e9,
            map=read_metrics(output_directory)["reid"]["map"],
        )


def main(arguments: list[str]) -> None:
    """Compare the evaluators on an embeddings file, or measure the large gallery."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "embeddings", "an .npz file, as for `evaluate --embeddings`", is_optional=True)
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)

    if options.embeddings:
        compare_evaluators(options.embeddings, options.peer_python)
    else:
        measure_large_gallery()
