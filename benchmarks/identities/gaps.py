"""Re-identification of people across gaps of 3 s in the footage, with the tracker restarted at each gap.

It uses DETR's boxes, and reuses those that `tracking comparison detect` has cached in the output
directory.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import modelpack_reid
from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import MOT_REPORT_SEQUENCES, MOT_TUNING_LAST_FRAMES
from benchmarks.harness.parameter_search import Parameters, search_parameters
from benchmarks.harness.results import print_result
from benchmarks.identities.gap_cases import GapCase, load_gap_case
from modelpack_reid.identities.assignment import assign_identities
from modelpack_reid.identities.calibration import CalibrationPairs, ThresholdCalibration
from modelpack_reid.identities.clustering import Dendrogram, build_dendrogram
from modelpack_reid.identities.gallery import IdentityGallery
from modelpack_reid.inference.model import Model
from modelpack_reid.retrieval.distances import convert_to_cosine_distance

# Seconds from one gap to the next.
REPORT_GAP_PERIOD = 10
TUNING_GAP_PERIODS = (6, 7, 10, 14)

TUNED_PARAMETER_NAMES = ("visit_scale", "return_distance_fraction", "new_identity_prior_odds")
FRACTION_PARAMETER_NAMES = {"return_distance_fraction"}
TRIAL_COUNT = 320

WRONG_LINK_WEIGHT = 3
"""The cost of the wrong-link rate relative to that of the miss rate."""


class TuningCase(NamedTuple):
    """A gap case with its dendrogram, and the calibration whose parameters are varied."""

    case: GapCase
    dendrogram: Dendrogram
    calibration: ThresholdCalibration


def compute_objective(tuning_cases: list[TuningCase], parameters: Parameters) -> float:
    """Return the fraction of relinked spans, minus the weighted fraction of wrong links."""
    outcomes = Counter()
    for case, dendrogram, calibration in tuning_cases:
        threshold = dendrogram.select_threshold(replace(calibration, **parameters).compute_threshold)
        outcomes.update(case.count_outcomes(dendrogram.assign_clusters(threshold).tolist()))

    # A link to another id may be a person who returns with a new id, so it counts as half, unless it is provably wrong.
    wrong_link_count = (outcomes["links_to_other_id"] + outcomes["provably_wrong_links"]) / 2
    recall = outcomes["relinked_spans"] / outcomes["spans"]
    return recall - WRONG_LINK_WEIGHT * wrong_link_count / max(outcomes["links"], 1)


def load_tuning_cases(model: Model, mot_directory: Path, cache_directory: Path) -> list[TuningCase]:
    """Return each tuning sequence at each gap period, with and without calibration pairs from the footage."""
    gallery = IdentityGallery.create_empty(model.card.architecture.embedding_dim)
    model_threshold = convert_to_cosine_distance(model.card.threshold, model.card.distance)

    tuning_cases = []
    for name, last_frame in MOT_TUNING_LAST_FRAMES.items():
        for gap_period in TUNING_GAP_PERIODS:
            case = load_gap_case(
                mot_directory / name, model, cache_directory, gap_period=gap_period, last_frame=last_frame
            )
            dendrogram = build_dendrogram(
                case.visits.embeddings,
                cannot_link_pairs=case.visits.cooccurring_pairs,
                gallery_embeddings=gallery.mean_embeddings,
                gallery_visit_counts=gallery.visit_counts,
                max_distance=1,
            )
            # There are no pairs at a site where people are in view one at a time.
            for pairs in (case.visits.compute_calibration_pairs(), CalibrationPairs()):
                tuning_cases.append(TuningCase(case, dendrogram, ThresholdCalibration(model_threshold, pairs)))
    return tuning_cases


def tune_calibration(model: Model, mot_directory: Path, cache_directory: Path) -> None:
    """Search `TUNED_PARAMETER_NAMES` from their defaults, and print the best values."""
    objective = partial(compute_objective, load_tuning_cases(model, mot_directory, cache_directory))
    defaults = ThresholdCalibration(model_threshold=None, pairs=CalibrationPairs())
    initial_parameters = {name: getattr(defaults, name) for name in TUNED_PARAMETER_NAMES}

    result = search_parameters(objective, initial_parameters, FRACTION_PARAMETER_NAMES, TRIAL_COUNT)
    print_result("calibration", objective=result.score, **result.parameters)


def report_outcomes(model: Model, mot_directory: Path, cache_directory: Path) -> None:
    """Print the outcomes of identity assignment with its defaults, per report sequence and in total."""
    gallery = IdentityGallery.create_empty(model.card.architecture.embedding_dim)
    total_outcomes = Counter()
    for name in MOT_REPORT_SEQUENCES:
        case = load_gap_case(mot_directory / name, model, cache_directory, gap_period=REPORT_GAP_PERIOD)
        assignment = assign_identities(case.visits, gallery, model.card, threshold=None)
        if not assignment.summary["people"]:
            raise SystemExit(f"No people were counted in {name}: {assignment.summary}")

        outcomes = case.count_outcomes(assignment.person_ids)
        total_outcomes.update(outcomes)
        print_result(name, **outcomes, visits=len(case.visit_labels), people=assignment.summary["people"])
    print_result("all", **total_outcomes)


def main(arguments: list[str]) -> None:
    """Tune the calibration constants, or report the outcomes."""
    parser = create_parser(__name__, __doc__)
    parser.add_argument("step", choices=("tune", "report"))
    add_path_argument(parser, "model", "an embedding model")
    add_path_argument(parser, "mot_directory", "the directory of the tuning and report sequences")
    add_path_argument(parser, "output_directory", "a directory for the cached detections and visits")
    options = parser.parse_args(arguments)

    options.output_directory.mkdir(parents=True, exist_ok=True)
    model = modelpack_reid.load(options.model)
    if options.step == "tune":
        tune_calibration(model, options.mot_directory, options.output_directory)
    else:
        report_outcomes(model, options.mot_directory, options.output_directory)
