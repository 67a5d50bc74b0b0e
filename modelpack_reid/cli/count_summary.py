"""The text that `count` prints to standard output, from the content of its summary.json."""

from collections.abc import Iterator
from typing import Any

from modelpack_reid.io.outputs import REPORT_FILE


def format_count_lines(result: dict[str, Any]) -> Iterator[str]:
    """Yield the lines that summarise `result`. A partial result is marked first."""
    if "previews" in result:
        yield from (f"Wrote {path}" for path in result["previews"])
        yield f"To place lines and zones by clicking, open {result['page']}"
        return

    if result["interrupted"]:
        yield "PARTIAL: stopped early."
    for input_name, input_summary in result["inputs"].items():
        if input_summary["problem"]:
            yield f"PARTIAL: {input_name}: {input_summary['problem']}."

    yield f"Visits: {result['visits']:,}"
    yield from _format_people_lines(result)
    for line_name, line in result["lines"].items():
        yield f"Line {line_name}: {_format_line_counts(line)}"
    for zone_name, zone in result["zones"].items():
        yield f"Zone {zone_name}: {_format_zone_counts(zone)}"
    yield from _format_flow_lines(result)

    if "detector" in result:
        yield f"Detector: {result['detector']}"
    for input_name, input_summary in result["inputs"].items():
        yield f"Coverage of {input_name}: {_format_coverage(input_summary)}"
    for input_name, input_summary in result["inputs"].items():
        if "scores" in input_summary:
            yield f"{input_name} against its ground truth: {_format_scores(input_summary['scores'])}"
    yield f"The results are in {result['output']}; open {REPORT_FILE}"


def _format_people_lines(result: dict[str, Any]) -> Iterator[str]:
    if result["people"] is None:
        yield f"People: not counted. {result['people_unknown_because']}"
    else:
        line = f"People: {result['people']:,}"
        if result["known_people"]:
            line += f", {result['known_people']:,} of them known from earlier runs"
        yield f"{line} (threshold {result['threshold']:.3f}, from {result['threshold_from']})"

    if result.get("repeated_visits"):
        yield f"Memory: {result['repeated_visits']:,} visits were counted before, and are not added again"
    if result.get("expired_people"):
        yield f"Memory: {result['expired_people']:,} people expired"


def _format_line_counts(line: dict[str, Any]) -> str:
    if line["in"] is None:
        return "no coverage"
    return f"{line['in']:,} in, {line['out']:,} out, net occupancy {line['in'] - line['out']:,}"


def _format_zone_counts(zone: dict[str, Any]) -> str:
    if zone["entries"] is None:
        return "no coverage"
    parts = [f"{zone['entries']:,} entries"]
    if zone["mean_dwell_seconds"] is not None:
        parts.append(f"mean dwell time {zone['mean_dwell_seconds']:.1f} s")
    parts.append(f"peak occupancy {zone['peak_occupancy']}")
    return ", ".join(parts)


def _format_flow_lines(result: dict[str, Any]) -> Iterator[str]:
    for flow in result["flows"]:
        yield f"From {flow['from']} to {flow['to']}: {flow['people']:,} people"
    if "flows_unknown_because" in result:
        for overlap in result["shared_people"]:
            input_names = " and ".join(overlap["inputs"])
            yield f"In both {input_names}: {overlap['people']:,} people; the direction needs --start"


def _format_coverage(input_summary: dict[str, Any]) -> str:
    parts = []
    if input_summary["seconds"] is not None:
        parts.append(f"{input_summary['seconds']:,.1f} s")
    parts.append(f"{input_summary['analysed_frames']:,} of {input_summary['frames']:,} frames analysed")
    for category in ("dropped", "unreadable", "damaged"):
        if frame_count := input_summary[f"{category}_frames"]:
            parts.append(f"{frame_count:,} {category}")
    if input_summary["missing_seconds"]:
        parts.append(f"{input_summary['missing_seconds']:,.1f} s missing")
    return ", ".join(parts)


def _format_scores(scores: dict[str, Any]) -> str:
    text = f"HOTA {scores['hota']:.1%}  IDF1 {scores['idf1']:.1%}  MOTA {scores['mota']:.1%}"
    text += f"; {scores['true_visits']} true visits"
    if crossings := scores.get("crossings"):
        text += f"; of {crossings['true']} true crossings {crossings['missed']} missed, and {crossings['extra']} extra"
    return text
