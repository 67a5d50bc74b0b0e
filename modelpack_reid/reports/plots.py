"""Matplotlib plots for reports. Each public function returns an SVG data URL."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike, NDArray

from modelpack_reid.reports.pages import encode_data_url

COLORS = ("#1f6fb2", "#e08214", "#2a9d5c", "#c0392b", "#7d5ba6", "#8c6d46", "#d963a8", "#566070")
HATCH_COLOR = "#bbbbbb"
MARKERS = "o^sDv"
FIGURE_SIZE_INCHES = (7, 3.2)
STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLORS),
    "font.size": 12,
    "svg.fonttype": "none",  # The browser renders the text, so labels may use any writing system.
    "text.parse_math": False,
}

BAR_GROUP_WIDTH = 0.86
MAX_BAR_GROUPS = 100
MAX_MARKED_POINTS = 40
"""A line with more points is drawn without markers."""
HISTOGRAM_BIN_COUNT = 60
MIN_HISTOGRAM_RANGE = 0.01
MAX_LEGEND_COLUMNS = 4
MAX_LEGEND_ROW_CHARACTERS = 50


@contextmanager
def _apply_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|Tight layout")
        yield


@_apply_style()
def plot_bars(
    labels: Sequence[str],
    series: Mapping[str, Sequence[float | None]],
    *,
    x_label: str,
    hatched_indices: Sequence[int] = (),
) -> str:
    """Plot a grouped bar chart of counts, or a step plot if there are more than `MAX_BAR_GROUPS` labels.

    Args:
        labels: One per group of bars. Each group starts at its label's tick.
        series: For each series name, one value per label. None has no bar.
        x_label: The title of the x axis.
        hatched_indices: The groups that get a hatched background.
    """
    axes = _create_axes(x_label)
    if hatched_indices:
        axes.broken_barh(
            [(index, 1) for index in hatched_indices],
            (0, 1),
            transform=axes.get_xaxis_transform(),
            facecolor="none",
            edgecolor=HATCH_COLOR,
            hatch="//",
            linewidth=0,
        )

    bar_width = BAR_GROUP_WIDTH / len(series)
    for series_index, values in enumerate(series.values()):
        heights = np.array(values, float)
        if len(labels) > MAX_BAR_GROUPS:
            axes.stairs(heights)
        else:
            axes.bar(np.arange(len(labels)) + series_index * bar_width, heights, bar_width, align="edge")

    def format_tick(x: float, _tick_index: int) -> str:
        return labels[int(x)] if x in range(len(labels)) else ""

    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.xaxis.set_major_formatter(FuncFormatter(format_tick))
    axes.set_xlim(0, len(labels))
    _configure_count_axis(axes)
    if len(series) > 1:
        return _render_svg(axes, dict(zip(series, axes.containers or axes.patches, strict=True)))
    return _render_svg(axes)


@_apply_style()
def plot_count_curve(
    x_values: Sequence[float], counts: Sequence[float], *, x_label: str, y_label: str, selected_x: float
) -> str:
    """Plot `counts` against the values of a parameter, with a vertical line at its selected value."""
    axes = _create_axes(x_label)
    axes.plot(x_values, counts, ".-", clip_on=False)
    axes.set_ylabel(y_label)
    _configure_count_axis(axes)
    return _render_svg(axes, {"selected": axes.axvline(selected_x, color=COLORS[1])})


@_apply_style()
def plot_lines(
    series: Mapping[str, tuple[Any, Any]], *, x_label: str, is_x_percent: bool = False, is_y_percent: bool = False
) -> str:
    """Plot one line per series.

    Args:
        series: For each series name, its x values (numbers or category names) and its y values.
        x_label: The title of the x axis.
        is_x_percent: Whether the x values are fractions, to be labelled as percentages.
        is_y_percent: The same for the y values.
    """
    axes = _create_axes(x_label)
    for x_values, y_values in series.values():
        line_format = ".-" if len(x_values) <= MAX_MARKED_POINTS else "-"
        axes.plot(x_values, y_values, line_format, clip_on=False)

    if is_x_percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    if is_y_percent:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if all(isinstance(x, int | np.integer) for x_values, _ in series.values() for x in x_values):
        axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))

    if len(series) > 1:
        return _render_svg(axes, dict(zip(series, axes.lines, strict=True)))
    return _render_svg(axes)


@_apply_style()
def plot_histograms(series: Mapping[str, ArrayLike], *, x_label: str, threshold: float | None = None) -> str:
    """Plot overlaid histograms, with a vertical line at `threshold`. Empty series are omitted.

    Each histogram is normalised separately, so that a small series stays visible next to a large one.
    """
    arrays = {name: np.asarray(values, float) for name, values in series.items() if np.size(values)}
    min_value = min(values.min() for values in arrays.values())
    max_value = max(values.max() for values in arrays.values())
    bin_edges = np.linspace(min_value, max(max_value, min_value + MIN_HISTOGRAM_RANGE), HISTOGRAM_BIN_COUNT + 1)

    axes = _create_axes(x_label)
    legend: dict[str, Artist] = {}
    for series_index, (name, values) in enumerate(arrays.items()):
        counts, _ = np.histogram(values, bin_edges)
        legend[name] = axes.stairs(counts / len(values), bin_edges, fill=True, alpha=0.6, color=COLORS[series_index])
    axes.yaxis.set_major_formatter(PercentFormatter(1))

    if threshold is not None:
        legend["threshold"] = axes.axvline(threshold, color="black")
    return _render_svg(axes, legend)


@_apply_style()
def plot_scatter(points: NDArray[Any], group_indices: NDArray[Any]) -> str:
    """Plot `[N, 2]` points without axes, with one colour and marker per value of the 0-based `group_indices`."""
    axes = _create_axes("")
    for group_index in np.unique(group_indices):
        x_values, y_values = points[group_indices == group_index].T
        marker_index, color_index = divmod(group_index, len(COLORS))
        marker = MARKERS[marker_index % len(MARKERS)]
        axes.plot(x_values, y_values, linestyle="", marker=marker, markersize=4, alpha=0.8, color=COLORS[color_index])

    axes.set_axis_off()
    axes.figure.subplots_adjust(left=0, bottom=0, right=1, top=1)
    return _render_svg(axes)


def _create_axes(x_label: str) -> Axes:
    figure = Figure(FIGURE_SIZE_INCHES)
    figure.subplots_adjust(left=0.13, bottom=0.19, right=0.96, top=0.88)

    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)))
    axes.grid(axis="y", alpha=0.3)
    axes.set(xlabel=x_label, axisbelow=True)
    return axes


def _configure_count_axis(axes: Axes) -> None:
    """Give the y axis integer ticks, and a range from 0 to at least 1."""
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    _, y_max = axes.get_ylim()
    axes.set_ylim(0, max(y_max, 1))


def _render_svg(axes: Axes, legend: Mapping[str, Any] | None = None) -> str:
    """Return the figure of `axes` as a data URL. `legend` maps each legend label to its artist."""
    bounding_box = None
    if legend:
        axes.legend(
            list(legend.values()),
            list(legend),
            frameon=False,
            ncols=min(len(legend), MAX_LEGEND_COLUMNS),
            loc="lower right",
            bbox_to_anchor=(1, 0.98),
            columnspacing=1,
            handlelength=1.2,
        )
        # The top margin fits one short row of labels. For more, the image grows to include the legend.
        if len(legend) > MAX_LEGEND_COLUMNS or sum(map(len, legend)) > MAX_LEGEND_ROW_CHARACTERS:
            bounding_box = "tight"

    figure = axes.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None}, bbox_inches=bounding_box)
    return encode_data_url(buffer.getvalue(), "image/svg+xml")
