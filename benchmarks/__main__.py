"""The entry point: `python -m benchmarks SUBJECT NAME [ARGUMENT ...]`, from the repository root."""

import importlib
import sys

BENCHMARKS = {
    "training": {
        "time-to-accuracy": "a Market-1501 recipe against the PyTorch baseline",
        "throughput": "training images per second against the PyTorch baseline",
        "step-speed": "one CPU training step of each backbone and crop shape against PyTorch",
        "loop-overhead": "the host's time per step outside the compiled step",
        "cross-camera": "the effect of augmentations on a dataset with other cameras",
        "input-pipeline": "data loading rate against torchreid; start-up time on a million images",
        "detector-time": "training time and AP of a detector against Ultralytics' YOLO11n",
        "recipes": "score, time and memory of the detection, classification and joint recipes",
        "pytorch-baseline": "the Bag of Tricks baseline alone (needs the peer environment)",
    },
    "models": {
        "pretrained-features": "backbone features against timm and Transformers",
        "yolox-outputs": "YOLOX's boxes and scores against its ONNX file",
        "detr-outputs": "DETR outputs against transformers",
    },
    "inference": {
        "embedding-speed": "images per second of each export against torchreid and PyTorch",
        "exports": "test scores of each export format and quantisation",
    },
    "retrieval": {
        "evaluator": "evaluation time, memory and scores against torchreid; a gallery of 500,000",
        "search-speed": "`search` against the bare matrix product",
    },
    "curation": {
        "inspect-speed": "time of `inspect` and of the evaluation report",
        "cleaning": "precision and recall of `clean`, and its effect on mAP",
        "synthesis": "the effect of `synthesize` on mAP",
    },
    "tracking": {
        "comparison": "IDF1 and visit error against the `trackers` package",
        "speed": "tracker CPU time by crowd size",
        "metrics": "HOTA, IDF1 and MOTA against TrackEval (needs the peer environment)",
    },
    "counting": {
        "accuracy": "accuracy and speed of `count` with its defaults, against Ultralytics",
        "empty-video": "counting mostly empty 1080p footage, against decoding it",
        "long-video": "time per frame and memory over 100,000 frames",
        "site-model": "a small model trained on the tracks of one site",
    },
    "identities": {
        "crop-counts": "unique-person counts of Market-1501 crops against leader clustering",
        "gaps": "re-identification across gaps in the footage",
        "gallery-speed": "matching time against a gallery of 50,000 people",
    },
    "scaling": {
        "commands": "time and memory of each command at two dataset sizes",
    },
}
"""Summaries by subject and name. Each benchmark is the `main(arguments)` of benchmarks/SUBJECT/NAME.py."""


def format_benchmark_list() -> str:
    """Return the usage line, followed by every benchmark with its summary."""
    lines = ["usage: python -m benchmarks SUBJECT NAME [--help] [ARGUMENT ...]"]
    for subject, summaries in BENCHMARKS.items():
        lines.append("")
        lines += [f"  {subject + ' ' + name:<29}{summary}" for name, summary in summaries.items()]
    return "\n".join(lines)


def main(arguments: list[str]) -> None:
    """Run the benchmark that the first two `arguments` name, or list all benchmarks if there are no arguments."""
    match arguments:
        case [] | ["-h" | "--help"]:
            print(format_benchmark_list())
        case [subject, name, *benchmark_arguments] if name in BENCHMARKS.get(subject, {}):
            module = importlib.import_module(f"benchmarks.{subject}.{name.replace('-', '_')}")
            module.main(benchmark_arguments)
        case _:
            raise SystemExit(
                f"Expected a subject and a name, got {' '.join(arguments[:2])!r}.\n\n{format_benchmark_list()}"
            )


if __name__ == "__main__":
    main(sys.argv[1:])
