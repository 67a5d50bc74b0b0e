"""Images per second from JPEG files to embeddings, for ResNet50 at 256x128: exports against torchreid and PyTorch.

Each model is timed in its own process, after loading and one warm-up image. Speed does not depend on the weights, so
the exports come from one epoch on the demo dataset, and the peers have random weights.
"""

import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness.arguments import add_path_argument, add_peer_python_argument, create_parser
from benchmarks.harness.processes import run_command, run_function
from benchmarks.harness.results import print_result
from benchmarks.inference.exports import export_run

CROP_HEIGHT = 256
CROP_WIDTH = 128
PEER_BATCH_SIZE = 16
EXPORT_NAMES = ("openvino-int8", "openvino", "onnx-int8", "onnx", "litert-int8")

PEER_LAST_STRIDES = {"pytorch-bfloat16": 1, "torchreid": 1, "torchreid-stride-2": 2}
"""The exports have a last stride of 1. torchreid's own `resnet50` has 2, which is two thirds of the computation."""

type EmbedFunction = Callable[[list[str]], object]


def create_peer_embedder(peer_name: str) -> EmbedFunction:
    """Return a function that embeds image files with one of `PEER_LAST_STRIDES`."""
    import torch
    from PIL import Image
    from torchreid.reid.models import resnet
    from torchreid.reid.utils import feature_extractor

    network = resnet.ResNet(1, "softmax", resnet.Bottleneck, [3, 4, 6, 3], last_stride=PEER_LAST_STRIDES[peer_name])
    feature_extractor.build_model = lambda *_, **__: network  # The original would download ImageNet weights.
    extractor = feature_extractor.FeatureExtractor(
        "resnet50", image_size=(CROP_HEIGHT, CROP_WIDTH), device="cpu", verbose=False
    )

    def embed_in_bfloat16(paths: list[str]) -> object:
        images = torch.stack([extractor.preprocess(Image.open(path).convert("RGB")) for path in paths])
        with torch.inference_mode():
            return network(images.to(torch.bfloat16, memory_format=torch.channels_last)).float()

    embed_batch = extractor
    if peer_name == "pytorch-bfloat16":
        network.to(torch.bfloat16, memory_format=torch.channels_last)
        embed_batch = embed_in_bfloat16

    def embed_in_batches(paths: list[str]) -> object:
        return [embed_batch(paths[start : start + PEER_BATCH_SIZE]) for start in range(0, len(paths), PEER_BATCH_SIZE)]

    return embed_in_batches


def measure_rates(model: str, image_directory: str, image_counts: list[int]) -> dict[str, float]:
    """Return the images per second of one call per image count. `model` is a peer's name or an export's path."""
    if model in PEER_LAST_STRIDES:
        embed = create_peer_embedder(model)
    else:
        import modelpack_reid

        embed = modelpack_reid.load(model).embed

    paths = sorted(str(path) for path in Path(image_directory).glob("*.jpg"))
    if len(paths) < max(image_counts):
        raise SystemExit(
            f"Expected at least {max(image_counts):,} JPEG files in {image_directory}, got {len(paths):,}."
        )
    embed(paths[-1:])

    rates = {}
    for image_count in image_counts:
        start_time = time.perf_counter()
        embed(paths[:image_count])
        rates[f"images_per_second_of_{image_count}"] = image_count / (time.perf_counter() - start_time)
    return rates


def main(arguments: list[str]) -> None:
    """Measure each selected export and peer, and the time of `--help`."""
    model_names = [*EXPORT_NAMES, *PEER_LAST_STRIDES]
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "image_directory", "a directory with at least as many JPEG crops as the largest count")
    add_path_argument(parser, "output_directory", "a directory for the run and its exports")
    parser.add_argument("--only", nargs="+", default=model_names, help=f"any of {', '.join(model_names)}")
    parser.add_argument("--counts", nargs="+", type=int, default=[1, 100, 10_000], help="images per timed call")
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)

    run_directory = options.output_directory / "run"
    if not run_directory.exists():
        crop_shape_flag = f"--crop-shape={CROP_HEIGHT}x{CROP_WIDTH}"
        run_command("train", "--task=reid", crop_shape_flag, "--freeze=4", "--epochs=1", f"--output={run_directory}")

    inputs = {"image_directory": options.image_directory, "image_counts": options.counts}
    for name in options.only:
        if name in PEER_LAST_STRIDES:
            process = run_function(__name__, "measure_rates", python=options.peer_python, model=name, **inputs)
            print_result(name, **process.parse_result())
            continue

        export_path = export_run(run_directory, name, options.output_directory)
        rates = run_function(__name__, "measure_rates", model=export_path, **inputs).parse_result()
        single_image_process = run_command(
            "predict",
            f"--model={export_path}",
            f"--input={next(options.image_directory.glob('*.jpg'))}",
            f"--output={options.output_directory / f'predict-{time.time_ns()}'}",
        )
        print_result(name, **rates, single_image_process_seconds=single_image_process.seconds)

    print_result("help", seconds=run_command("train", "--help").seconds)
