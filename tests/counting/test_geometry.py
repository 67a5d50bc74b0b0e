"""Lines, zones and the position of a box."""

import math

import pytest

from modelpack_reid.counting.geometry import Line, Zone, get_anchor_point


def test_line_distance_is_positive_on_its_right_hand_side():
    upward_line = Line("door", (100, 200), (100, 0))

    assert upward_line.compute_signed_distance((130, 50)) == 30
    assert upward_line.compute_signed_distance((60, 500)) == -40


@pytest.mark.parametrize(
    ("point", "expected_distance"), [((50, 200), 50), ((150, 200), -50), ((150, 40), 40), ((400, 100), -100)]
)
def test_concave_zone_excludes_its_notch(point, expected_distance):
    vertices = ((0, 0), (300, 0), (300, 300), (200, 300), (200, 100), (100, 100), (100, 300), (0, 300))

    assert Zone("u_shape", vertices).compute_signed_distance(point) == expected_distance


def test_zone_accepts_a_repeated_vertex():
    zone = Zone("square", ((0, 0), (0, 0), (10, 0), (10, 10), (0, 10), (0, 0)))

    assert zone.compute_signed_distance((3, 5)) == 3


@pytest.mark.parametrize(("end", "expected_message"), [((1, 2), "two distinct points"), ((math.nan, 4), "finite")])
def test_line_rejects_degenerate_points(end, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Line("door", (1, 2), end)


@pytest.mark.parametrize("vertices", [(), ((0, 0), (5, 5)), ((0, 0), (1, 1), (2, 2))])
def test_zone_rejects_vertices_with_no_area(vertices):
    with pytest.raises(ValueError, match="at least 3 non-collinear vertices"):
        Zone("room", vertices)


@pytest.mark.parametrize(
    ("box", "expected_point"),
    [((10, 10, 30, 60), (20, 60)), ((10, 80, 30, 130), (20, 99)), ((-30, 0, 10, 50), (1, 50))],
)
def test_bottom_center_is_clamped_to_the_view(box, expected_point):
    assert get_anchor_point(box, view=(0, 0, 200, 100)) == expected_point
