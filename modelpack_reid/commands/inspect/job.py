"""The `inspect` job: audit the datasets, and preview their training batches. It imports neither Keras nor a backend."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from modelpack_reid.commands.inspect.report import FINDINGS_FILE, build_dataset_section, build_finding_sections
from modelpack_reid.commands.inspect.settings import InspectSettings
from modelpack_reid.commands.train.plan import create_plan
from modelpack_reid.curation.audit import AuditedDataset, audit_dataset, check_duplicates
from modelpack_reid.data.findings import Finding, FindingLog
from modelpack_reid.data.samples import Sample, Split
from modelpack_reid.errors import UserError
from modelpack_reid.io.outputs import REPORT_FILE, SUMMARY_FILE, create_output_directory, require_empty_directory
from modelpack_reid.io.writers import open_csv_writer, write_json
from modelpack_reid.reports.pages import ReportSection, write_sections_page
from modelpack_reid.reports.previews import build_preview_sections

FINDINGS_COLUMNS = ("finding", "file", "detail")


def inspect_datasets(settings: InspectSettings) -> dict[str, Any]:
    """Write summary.json, findings.csv and report.html, and return the content of summary.json with `output`."""
    assert settings.output
    require_empty_directory(settings.output)

    finding_log = FindingLog(collect_errors=True)
    datasets = [audit_dataset(name, settings.task, finding_log, settings.name_pattern) for name in settings.dataset]
    check_duplicates(datasets, finding_log)
    findings_by_kind = _group_findings(finding_log.findings)
    warnings = [f"{len(findings):,} {kind}." for kind, findings in findings_by_kind.items()]

    training_error = None
    preview_sections = []
    try:
        preview_sections = _build_previews(settings, datasets)
    except UserError as error:
        training_error = f"`train` would stop: {error}"
        warnings.append(training_error)

    counts_by_dataset = {}
    dataset_sections = []
    for name, dataset in zip(settings.dataset, datasets, strict=True):
        counts_by_dataset[name] = _count_by_split(dataset.samples)
        dataset_sections.append(build_dataset_section(name, dataset, counts_by_dataset[name]))

    summary = {
        "datasets": counts_by_dataset,
        "findings": {kind: len(findings) for kind, findings in findings_by_kind.items()},
        "refusal": training_error,
    }
    sections = [*dataset_sections, *build_finding_sections(findings_by_kind), *preview_sections]
    subtitle = ", ".join(settings.dataset)

    with create_output_directory(settings.output) as directory:
        write_json(directory / SUMMARY_FILE, summary)
        with open_csv_writer(directory / FINDINGS_FILE, FINDINGS_COLUMNS) as write_row:
            for finding in chain.from_iterable(findings_by_kind.values()):
                write_row((finding.kind, finding.file, finding.detail))
        write_sections_page(directory / REPORT_FILE, "Dataset audit", subtitle, sections, warnings=warnings)
    return summary | {"output": str(settings.output)}


def _group_findings(findings: Sequence[Finding]) -> dict[str, list[Finding]]:
    findings_by_kind = defaultdict(list)
    for finding in findings:
        findings_by_kind[finding.kind].append(finding)
    return findings_by_kind


def _build_previews(settings: InspectSettings, datasets: Sequence[AuditedDataset]) -> list[ReportSection]:
    """Plan a training run as `train` would, and preview its batches. Raises the `UserError` that `train` would."""
    # Only a few batches are built, so filling the image cache would be wasted work.
    plan = create_plan(
        replace(settings, cache_mb=0),
        [dataset.samples for dataset in datasets],
        is_gpu=settings.device.startswith("gpu"),
    )
    return build_preview_sections(
        plan.loader.crops,
        plan.loader.frames,
        augmentation=plan.augmentation,
        class_names=plan.card.architecture.classes,
    )


def _count_by_split(samples: Sequence[Sample]) -> dict[str, dict[str, int]]:
    """Return the counts of each split or retrieval role, with the training split first."""
    samples_by_split = defaultdict(list)
    for sample in samples:
        samples_by_split[str(sample.role or sample.split or "all")].append(sample)

    split_names = sorted(samples_by_split, key=lambda name: name != Split.TRAIN)
    return {name: _count_contents(samples_by_split[name]) for name in split_names}


def _count_contents(samples: Sequence[Sample]) -> dict[str, int]:
    annotations = [annotation for sample in samples for annotation in sample.annotations]
    return {
        "images": len(samples),
        "identities": len({annotation.identity for annotation in annotations} - {None}),
        "classes": len({annotation.label for annotation in annotations} - {None}),
        "cameras": len({sample.camera for sample in samples} - {None}),
        "boxes": sum(annotation.box is not None for annotation in annotations),
        "generated": sum(sample.is_generated for sample in samples),
    }
