"""The report.html of `synthesize`."""

from collections.abc import Mapping
from pathlib import Path

from modelpack_reid.curation.gan.training import LOSS_RECORD_KEYS, SAMPLES_DIRECTORY, TrainedGan
from modelpack_reid.reports.pages import MetricTile, ReportFigure, ReportSection, encode_image_url, write_sections_page
from modelpack_reid.reports.plots import plot_lines


def write_synthesis_report(path: Path, dataset_name: str, gan: TrainedGan, summary: Mapping[str, int]) -> None:
    """Write the counts in `summary`, a grid of generated images and the GAN's loss curves."""
    tiles = [
        MetricTile(
            f"{summary['generated']:,}",
            "generated",
            f"For {summary['identities']:,} identities. They are never used for evaluation.",
        ),
        MetricTile(f"{summary['copied']:,}", "copied", "The images of the source dataset."),
    ]
    samples_figure = ReportFigure(
        "Samples",
        encode_image_url(gan.sampler.make_sample_grid()),
        f"One row per identity. {SAMPLES_DIRECTORY}/ has such a grid for each checkpoint.",
    )

    rows = gan.state.step_rows
    steps = [row["step"] for row in rows]
    series = {name: (steps, [row[key] for row in rows]) for name, key in LOSS_RECORD_KEYS.items()}
    losses_figure = ReportFigure(
        "Losses",
        plot_lines(series, x_label="step"),
        "The reconstruction loss should decrease, while the generator and discriminator losses stay level.",
    )

    sections = [
        ReportSection("Result", tiles=tiles, wide_figures=[samples_figure]),
        ReportSection("Training", plots=[losses_figure]),
    ]
    write_sections_page(path, "Generated images", dataset_name, sections)
