"""The bounded storage of paths."""

from itertools import pairwise

from modelpack_reid.counting.events import VisitEnded
from modelpack_reid.counting.paths import PathReservoir
from modelpack_reid.counting.results import FrameResult
from modelpack_reid.counting.visits import MAX_PATH_POINTS, SubsampledPath
from modelpack_reid.tracking.types import FrameTracks


def make_visit_end_result(input_name, path):
    event = VisitEnded(
        visit_id=1,
        frame_number=1,
        timestamp=0,
        start_frame_number=1,
        start_timestamp=0,
        cooccurring_visit_ids=[],
        path=path,
        crops=[],
    )
    return FrameResult(input_name, FrameTracks(frame_number=1, timestamp=0), [event])


def test_long_path_is_subsampled_evenly():
    path = SubsampledPath()

    for x in range(1000):
        path.add_point((x, 0))

    xs = [x for x, _ in path.points]
    assert MAX_PATH_POINTS // 2 <= len(xs) <= MAX_PATH_POINTS
    assert (xs[0], xs[-1]) == (0, 992)
    assert {later - earlier for earlier, later in pairwise(xs)} == {16}


def test_reservoir_samples_all_visits_of_each_input():
    reservoir = PathReservoir(max_count=100)

    reservoir.write(make_visit_end_result("yard", [(5, 5)]))
    for x in range(1000):
        reservoir.write(make_visit_end_result("street", [(x, 0)]))

    xs = [x for ((x, _),) in reservoir.get_paths("street")]
    assert len(xs) == 100
    assert 400 < sum(xs) / len(xs) < 600
    assert reservoir.get_paths("yard") == [[(5, 5)]]
