"""Images per second of one training step on a CPU, for each backbone and crop shape, against tuned PyTorch.

Both train every layer with a last stride of 1, a BNNeck, and the identity and triplet losses, on a batch in memory.
PyTorch has channels-last layout, fused AdamW and, for DINOv2, fused attention. The two alternate step by step, because
the speed of a shared machine drifts, and each rate is from the fastest step.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import add_peer_python_argument, create_parser
from benchmarks.harness.processes import REPOSITORY_ROOT
from benchmarks.harness.results import print_result

BACKBONE_NAMES = (
    "resnet18",
    "resnet50",
    "resnet50_ibn_a",
    "mobilenet",
    "osnet_x0_25",
    "osnet_x1_0",
    "dinov2_small",
    "dinov2_base",
)
BATCH_SIZES = {"32x32": 64, "128x64": 32, "256x128": 8}
IDENTITY_COUNT = 751
PATCH_SIZE = 14

type Step = Callable[[], object]


def create_our_step(backbone: str, shape: tuple[int, int], batch_size: int, precision: str) -> tuple[Step, str]:
    """Return our step, and the convolution method that `--convolution=auto` selects."""
    import keras

    from modelpack_reid.devices import select_device
    from modelpack_reid.losses.terms import LossConfig, WeightedLoss
    from modelpack_reid.models.backbones.registry import BACKBONES
    from modelpack_reid.models.config import Architecture
    from modelpack_reid.models.network import Network
    from modelpack_reid.training.backends import tensorflow_backend
    from modelpack_reid.training.config import AdamWConfig, ScheduleConfig
    from modelpack_reid.training.convolution_tuning import select_convolution
    from modelpack_reid.training.objective import SupervisedObjective
    from modelpack_reid.training.optimizer import build_optimizer
    from modelpack_reid.training.schedule import WarmupCosineSchedule

    network = Network(Architecture(backbone, shape, BACKBONES[backbone].pooled_channels, identity_count=IDENTITY_COUNT))
    method = select_convolution(network, {"embed": batch_size}, precision, stored_path=Path()).method
    device = replace(select_device("cpu", precision), convolution=method)

    variables = network.trainable_variables
    schedule = WarmupCosineSchedule(ScheduleConfig(1e-4, min_learning_rate=0, warmup_steps=0, total_steps=100))
    optimizer = tensorflow_backend.create_adamw(schedule, AdamWConfig(), [1.0] * len(variables))
    loss = WeightedLoss({"triplet": 1, "identity": 1}, disabled_reasons={})
    loss_config = LossConfig("hard", "euclidean", 0.3, identity_scale=14, identity_margin=0.2, label_smoothing=0.1)
    objective = SupervisedObjective(network, loss, loss_config, device, is_pretrained=False)
    step_function = tensorflow_backend.compile_step(objective, build_optimizer(optimizer, variables, precision))

    crops = np.random.default_rng(0).integers(0, 256, (batch_size, *shape, 3), np.uint8)
    batch = keras.tree.map_structure(
        keras.ops.convert_to_tensor, {"crops": crops, "crop_targets": np.arange(batch_size) // 2}
    )
    return lambda: float(step_function(batch)["loss"]), method


def create_peer_step(backbone: str, shape: tuple[int, int], batch_size: int, precision: str) -> Step:
    """Return the step of timm's or torchreid's model."""
    import timm
    import torch
    from torchreid.reid import models

    from benchmarks.training.pytorch_baseline import compute_triplet_loss

    if backbone.startswith("dinov2"):
        shape = tuple(round(length / PATCH_SIZE) * PATCH_SIZE for length in shape)
        model = timm.create_model(f"vit_{backbone.removeprefix('dinov2_')}_patch14_dinov2", img_size=shape)
    elif backbone == "mobilenet":
        model = timm.create_model("mobilenetv2_100", num_classes=0)
        model.blocks[5][0].conv_dw.stride = (1, 1)
    else:
        model = models.build_model(backbone, IDENTITY_COUNT, pretrained=False)
        model.fc = None
        model.classifier = torch.nn.Identity()
        for layer in model.layer4.modules() if backbone.startswith("resnet") else ():
            if isinstance(layer, torch.nn.Conv2d):
                layer.stride = (1, 1)

    model.to(memory_format=torch.channels_last)
    images = torch.randn(batch_size, *shape, 3).permute(0, 3, 1, 2)
    labels = torch.arange(batch_size) // 2
    with torch.no_grad():
        channels = model(images[:2]).shape[1]
    head = torch.nn.Sequential(torch.nn.BatchNorm1d(channels), torch.nn.Linear(channels, IDENTITY_COUNT, bias=False))
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], lr=1e-4, weight_decay=0, fused=True)

    def run_step() -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            features = model(images).float()
        loss = torch.nn.functional.cross_entropy(head(features), labels) + compute_triplet_loss(features, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return run_step


def time_step(step: Step) -> float:
    """Return the seconds that one call takes."""
    start_time = time.perf_counter()
    step()
    return time.perf_counter() - start_time


def serve_peer() -> None:
    """For each line of standard input, run one step with those arguments, and print its seconds."""
    previous_line = None
    for line in sys.stdin:
        if line != previous_line:
            step = create_peer_step(*json.loads(line))
            previous_line = line
        print(time_step(step), flush=True)


def main(arguments: list[str]) -> None:
    """Print both rates and their ratio for each backbone and shape."""
    from modelpack_reid.dependencies import import_keras

    parser = create_parser(__name__, __doc__)
    parser.add_argument("--backbones", nargs="+", default=BACKBONE_NAMES)
    parser.add_argument("--shapes", nargs="+", choices=BATCH_SIZES, default=list(BATCH_SIZES))
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one for warm-up")
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)
    import_keras()

    command = [options.peer_python, "-W", "ignore", "-c", f"import {__name__} as module; module.serve_peer()"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=REPOSITORY_ROOT
    ) as peer:
        for backbone in options.backbones:
            for shape_text in options.shapes:
                batch_size = BATCH_SIZES[shape_text]
                case = (backbone, tuple(map(int, shape_text.split("x"))), batch_size, options.precision)
                our_step, method = create_our_step(*case)

                timings = []
                for _ in range(options.steps + 1):
                    print(json.dumps(case), file=peer.stdin, flush=True)
                    timings.append((float(peer.stdout.readline()), time_step(our_step)))
                peer_rate, our_rate = batch_size / np.min(timings[1:], axis=0)
                print_result(
                    f"{backbone} {shape_text}",
                    ours=our_rate,
                    peer=peer_rate,
                    ours_over_peer=our_rate / peer_rate,
                    method=method,
                )
