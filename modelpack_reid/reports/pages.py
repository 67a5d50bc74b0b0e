"""The elements of a report, and their rendering as one HTML file with embedded images and escaped values."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from modelpack_reid.io.writers import write_text
from modelpack_reid.vision.images import encode_image

JPEG_QUALITY = 88


@dataclass(frozen=True)
class MetricTile:
    """A formatted value in large type, with a label and an optional description below it."""

    value: str
    label: str
    description: str = ""


@dataclass(frozen=True)
class ReportFigure:
    """An image with a title and a caption. `image_url` is a data URL, from `encode_image_url` or a plot function."""

    title: str
    image_url: str
    caption: str = ""


@dataclass(frozen=True)
class ReportTable:
    """A table. `cell_shading`, if given, has a background intensity from 0 to 1 for each cell of `rows`."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    cell_shading: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class ReportSection:
    """A titled section, whose fields are rendered in this order.

    `plots` are laid out in columns, `wide_figures` one per row, and `thumbnails` in a dense grid.
    """

    title: str
    text: str = ""
    tiles: Sequence[MetricTile] = ()
    tables: Sequence[ReportTable] = ()
    plots: Sequence[ReportFigure] = ()
    wide_figures: Sequence[ReportFigure] = ()
    thumbnails: Sequence[ReportFigure] = ()


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 data URL."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_image_url(image: Image.Image) -> str:
    """Return `image` as a JPEG data URL."""
    return encode_data_url(encode_image(image, "JPEG", JPEG_QUALITY), "image/jpeg")


def write_page(path: Path, template_name: str, **context: Any) -> None:
    """Render a template of `reports/templates` with the variables in `context`, and write it to `path` atomically."""
    html = _get_template_environment().get_template(template_name).render(context)
    # A file name that is not valid UTF-8 contains surrogates, which cannot be encoded.
    write_text(path, html.encode(errors="replace").decode())


def write_sections_page(
    path: Path,
    title: str,
    subtitle: str,
    sections: Sequence[ReportSection],
    *,
    warnings: Sequence[str] = (),
    is_live: bool = False,
) -> None:
    """Write a page of `sections`, with `warnings` at the top. If `is_live`, the page reloads itself periodically."""
    write_page(
        path, "sections.html", title=title, subtitle=subtitle, sections=sections, warnings=warnings, is_live=is_live
    )


@cache
def _get_template_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["number"] = _format_number
    return environment


def _format_number(value: float | None, format_spec: str = ",") -> str:
    return "n/a" if value is None else format(value, format_spec)
