"""The report.html of `count`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw

from modelpack_reid.counting.annotation import draw_boundaries
from modelpack_reid.counting.camera import CameraConfig
from modelpack_reid.counting.geometry import Point
from modelpack_reid.reports.pages import ReportFigure, encode_image_url, write_page
from modelpack_reid.reports.plots import plot_bars, plot_count_curve
from modelpack_reid.vision.background import BackgroundEstimator
from modelpack_reid.vision.drawing import get_palette_color

MAX_GAP_ROWS = 20
PATH_WIDTH_PIXELS = 2
ENDPOINT_RADIUS_PIXELS = 4
MIN_DENSE_PATH_COUNT = 50
SPARSE_PATH_ALPHA = 230
DENSE_PATH_ALPHA = 110


@dataclass(frozen=True)
class PathMap:
    """The content of one input's map: its geometry, its background, and a sample of paths in frame pixels."""

    camera: CameraConfig
    background: BackgroundEstimator
    paths: Sequence[Sequence[Point]]


def write_count_report(path: Path, summary: Mapping[str, Any], path_maps: Sequence[PathMap]) -> None:
    """Write the report of `summary`, the content of summary.json. Each input in `path_maps` gets a section."""
    figures_by_input = {
        path_map.camera.name: {
            "map_url": encode_image_url(_render_path_map(path_map)),
            "plots": _plot_intervals(summary["inputs"][path_map.camera.name]),
        }
        for path_map in path_maps
    }
    write_page(
        path,
        "count.html",
        summary=summary,
        figures_by_input=figures_by_input,
        threshold_curve_url=_plot_people_by_threshold(summary),
        max_gap_rows=MAX_GAP_ROWS,
    )


def _render_path_map(path_map: PathMap) -> Image.Image:
    image = path_map.background.render_image()
    draw = ImageDraw.Draw(image, "RGBA")
    _, frame_width = path_map.camera.frame_shape
    scale = image.width / frame_width
    alpha = SPARSE_PATH_ALPHA if len(path_map.paths) < MIN_DENSE_PATH_COUNT else DENSE_PATH_ALPHA

    for index, path in enumerate(path_map.paths):
        points = [(x * scale, y * scale) for x, y in path]
        color = (*get_palette_color(index), alpha)
        draw.line(points, color, PATH_WIDTH_PIXELS, joint="curve")
        draw.circle(points[-1], ENDPOINT_RADIUS_PIXELS, color)

    draw_boundaries(image, path_map.camera)
    return image


def _plot_people_by_threshold(summary: Mapping[str, Any]) -> str | None:
    """Return the data URL of the plot, or None if people were not counted."""
    rows = summary.get("people_by_threshold")
    if not rows:
        return None
    return plot_count_curve(
        [row["threshold"] for row in rows],
        [row["people"] for row in rows],
        x_label=f"Threshold, {summary['distance']} distance",
        y_label="People",
        selected_x=summary["threshold"],
    )


def _plot_intervals(input_summary: Mapping[str, Any]) -> list[ReportFigure]:
    """Return one bar chart for the visits, and two per line and one per zone."""
    intervals = input_summary["intervals"]
    if not intervals:
        return []

    series_by_title = {"New visits": {"visits": [interval["visits"] for interval in intervals]}}
    for name in input_summary["lines"]:
        series_by_title[f"Crossings of {name}"] = {
            "in": [interval["lines"][name]["in"] for interval in intervals],
            "out": [interval["lines"][name]["out"] for interval in intervals],
        }
        series_by_title[f"Net occupancy behind {name}, at the end of each interval"] = {
            "net": [interval["net_occupancy"][name] for interval in intervals]
        }
    for name in input_summary["zones"]:
        series_by_title[f"Occupancy of {name}"] = {
            "mean": [interval["zones"][name]["mean_occupancy"] for interval in intervals],
            "peak": [interval["zones"][name]["peak_occupancy"] for interval in intervals],
        }

    labels = [_format_interval_label(interval) for interval in intervals]
    x_label = "Clock time" if input_summary["start"] else "Elapsed time"
    partial_indices = [index for index, interval in enumerate(intervals) if interval["partial"]]
    return [
        ReportFigure(title, plot_bars(labels, series, x_label=x_label, hatched_indices=partial_indices))
        for title, series in series_by_title.items()
    ]


def _format_interval_label(interval: Mapping[str, Any]) -> str:
    """Return the interval's start: MM-DD above HH:MM:SS if it has a wall-clock time, and otherwise H:MM:SS."""
    if interval["clock"]:
        return datetime.fromisoformat(interval["clock"]).strftime("%m-%d\n%H:%M:%S")
    total_minutes, seconds = divmod(round(interval["from"]), 60)
    hours, minutes = divmod(total_minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}"
