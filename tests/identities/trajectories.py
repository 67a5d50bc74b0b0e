"""Trajectories for the synthetic videos of the identity tests."""

UPPER_LANE_Y = 55
LOWER_LANE_Y = 115
"""Two people in these lanes do not overlap."""


def make_trajectory(color, start_time, y=90):
    """Return the trajectory of a person who crosses the frame from left to right in 4 s."""
    return color, (start_time, 40, y), (start_time + 4, 280, y)
