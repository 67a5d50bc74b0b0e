"""The training baseline: Bag of Tricks (Luo et al. 2019) in optimised PyTorch. Run it in the peer environment.

The images stay in memory, and the step uses bfloat16, channels-last and fused Adam, so it is faster than torchreid
or fast-reid as they ship. On a GPU, cuDNN autotunes its kernels, and worker processes prefetch batches into pinned
memory. It needs only torch, torchvision, huggingface_hub, safetensors and OpenCV.

It prints the training time, and can write embeddings for `modelpack-reid evaluate --embeddings`.
"""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from benchmarks.harness.arguments import add_path_argument, create_parser
from benchmarks.harness.datasets import (
    MARKET_GALLERY_DIRECTORY,
    MARKET_JUNK_IDENTITY,
    MARKET_QUERY_DIRECTORY,
    MARKET_TRAIN_DIRECTORY,
    get_market_camera,
    get_market_identity,
)

IDENTITIES_PER_BATCH = 16
IMAGES_PER_IDENTITY = 4
BATCH_SIZE = IDENTITIES_PER_BATCH * IMAGES_PER_IDENTITY
EVALUATION_BATCH_SIZE = 32
EMBEDDING_DIM = 2048

LEARNING_RATE = 3.5e-4
WEIGHT_DECAY = 5e-4
TRIPLET_MARGIN = 0.3
LABEL_SMOOTHING = 0.1

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
ERASING_COLOR = (124, 116, 104)

GPU_WORKER_COUNT = 4

UNTIMED_STEP_COUNT = 2
"""The first steps are excluded from the rate, but included in the training time."""


class MarketSplit(NamedTuple):
    """`[images, height, width, 3]` RGB images, with the identity and the camera number of each."""

    images: np.ndarray
    identities: np.ndarray
    cameras: np.ndarray


def load_split(directory: Path, height: int) -> MarketSplit:
    """Load and resize the images of one Market-1501 directory, excluding those labelled as junk."""
    files = [file for file in sorted(directory.glob("*.jpg")) if get_market_identity(file) != MARKET_JUNK_IDENTITY]
    images = [cv2.resize(cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), (height // 2, height)) for file in files]
    return MarketSplit(
        images=np.stack(images),
        identities=np.array([int(get_market_identity(file)) for file in files]),
        cameras=np.array([get_market_camera(file) for file in files]),
    )


def augment_image(image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return a copy with a random horizontal flip, a random shift and random erasing."""
    height, width, _ = image.shape
    if generator.random() < 0.5:
        image = image[:, ::-1]

    padding = height * 10 // 256
    top, left = generator.integers(0, 2 * padding + 1, 2)
    padded_image = np.pad(image, ((padding, padding), (padding, padding), (0, 0)))
    image = padded_image[top : top + height, left : left + width].copy()

    if generator.random() < 0.5:
        area = generator.uniform(0.02, 0.4) * height * width
        aspect_ratio = generator.uniform(0.3, 3.3)
        erased_height = int((area * aspect_ratio) ** 0.5)
        erased_width = int((area / aspect_ratio) ** 0.5)
        if erased_height < height and erased_width < width:
            top = generator.integers(0, height - erased_height)
            left = generator.integers(0, width - erased_width)
            image[top : top + erased_height, left : left + erased_width] = ERASING_COLOR
    return image


@dataclass
class TrainingBatches(IterableDataset):
    """Yields `step_count` batches of P identities by K augmented images, each with its labels."""

    images: np.ndarray
    labels: np.ndarray
    step_count: int

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        worker = get_worker_info()
        worker_index = worker.id if worker else 0
        worker_count = worker.num_workers if worker else 1
        generator = np.random.default_rng(worker_index)

        indices_by_label = [np.flatnonzero(self.labels == label) for label in range(self.labels.max() + 1)]
        label_probabilities = np.bincount(self.labels) / len(self.labels)

        def sample_images(label: int) -> np.ndarray:
            candidates = indices_by_label[label]
            return generator.choice(candidates, IMAGES_PER_IDENTITY, replace=len(candidates) < IMAGES_PER_IDENTITY)

        for _ in range(worker_index, self.step_count, worker_count):
            labels = generator.choice(len(indices_by_label), IDENTITIES_PER_BATCH, replace=False, p=label_probabilities)
            indices = np.concatenate([sample_images(label) for label in labels])
            images = np.stack([augment_image(self.images[index], generator) for index in indices])
            yield images, self.labels[indices]


class BaselineModel(nn.Module):
    """ResNet50 with a last stride of 1, a BNNeck and an identity classifier."""

    def __init__(self, identity_count: int, *, use_bfloat16: bool) -> None:
        super().__init__()
        self.use_bfloat16 = use_bfloat16
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN))
        self.register_buffer("std", torch.tensor(IMAGENET_STD))

        backbone = torchvision.models.resnet50()
        backbone.load_state_dict(load_file(hf_hub_download("timm/resnet50.tv_in1k", "model.safetensors")), strict=False)
        backbone.layer4[0].conv2.stride = (1, 1)
        backbone.layer4[0].downsample[0].stride = (1, 1)
        backbone.fc = nn.Identity()
        self.backbone = backbone.to(memory_format=torch.channels_last)

        self.neck = nn.BatchNorm1d(EMBEDDING_DIM)
        self.classifier = nn.Linear(EMBEDDING_DIM, identity_count, bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def forward(self, images: torch.Tensor | np.ndarray) -> torch.Tensor:
        """Return the float32 features before the neck, for `[batch, height, width, 3]` uint8 images."""
        device = self.mean.device
        inputs = (torch.as_tensor(images).to(device, non_blocking=True) / 255 - self.mean) / self.std
        with torch.autocast(device.type, torch.bfloat16, enabled=self.use_bfloat16):
            return self.backbone(inputs.permute(0, 3, 1, 2)).float()


def compute_learning_rate(progress: float) -> float:
    """Return the rate at `progress` from 0 to 1: a linear warm-up, and two tenfold decays.

    The decays are later than in the published schedule, which decays too early for a short run.
    """
    if progress < 0.7:
        decay = 1.0
    elif progress < 0.9:
        decay = 0.1
    else:
        decay = 0.01
    return LEARNING_RATE * min(1, 0.1 + progress * 10.8) * decay


def compute_triplet_loss(features: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the batch-hard triplet loss on Euclidean distances."""
    distances = torch.cdist(features, features)
    is_positive = labels[:, None] == labels
    hardest_positives = (distances * is_positive).amax(1)
    hardest_negatives = (distances + 1e6 * is_positive).amin(1)
    return functional.relu(hardest_positives - hardest_negatives + TRIPLET_MARGIN).mean()


def train_model(model: BaselineModel, batches: TrainingBatches, device: str) -> dict[str, float]:
    """Train on `batches`, and return `train_seconds` and `images_per_second`."""
    # The bias of the BNNeck stays at zero.
    parameters = [*model.backbone.parameters(), model.neck.weight, model.classifier.weight]
    optimizer = torch.optim.Adam(parameters, weight_decay=WEIGHT_DECAY, fused=True)

    loader_options = {}
    if device == "cuda":
        loader_options = {"num_workers": GPU_WORKER_COUNT, "pin_memory": True, "multiprocessing_context": "fork"}
    loader = DataLoader(batches, batch_size=None, **loader_options)
    first_timed_step = min(UNTIMED_STEP_COUNT, batches.step_count - 1)

    start_time = time.perf_counter()
    for step, (images, labels) in enumerate(loader):
        if step == first_timed_step:
            timed_start_time = time.perf_counter()
        optimizer.param_groups[0]["lr"] = compute_learning_rate(step / batches.step_count)

        targets = labels.to(device, non_blocking=True)
        features = model(images)
        logits = model.classifier(model.neck(features))
        identity_loss = functional.cross_entropy(logits, targets, label_smoothing=LABEL_SMOOTHING)
        loss = compute_triplet_loss(features, targets) + identity_loss

        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    if device == "cuda":
        torch.cuda.synchronize()
    end_time = time.perf_counter()

    timed_image_count = (batches.step_count - first_timed_step) * BATCH_SIZE
    return {
        "train_seconds": end_time - start_time,
        "images_per_second": timed_image_count / (end_time - timed_start_time),
    }


def write_embeddings(model: BaselineModel, dataset: Path, height: int, path: Path) -> None:
    """Write the embeddings, identities and cameras of the query and gallery images to an .npz file."""
    model.eval()
    arrays = {}
    for role, directory_name in (("query", MARKET_QUERY_DIRECTORY), ("gallery", MARKET_GALLERY_DIRECTORY)):
        split = load_split(dataset / directory_name, height)
        embeddings = []
        with torch.no_grad():
            for start in range(0, len(split.images), EVALUATION_BATCH_SIZE):
                features = model(split.images[start : start + EVALUATION_BATCH_SIZE])
                embeddings.append(model.neck(features).cpu())

        arrays[role] = torch.cat(embeddings).numpy()
        arrays[f"{role}_ids"] = split.identities
        arrays[f"{role}_cameras"] = split.cameras
    np.savez(path, **arrays)


def main(arguments: list[str]) -> None:
    """Train the baseline, and print its timing as one line of JSON."""
    parser = create_parser(__name__, __doc__)
    add_path_argument(parser, "dataset", "the Market-1501 directory")
    parser.add_argument("--epochs", type=float, default=4)
    parser.add_argument("--height", type=int, default=128, help="crop height; the width is half of it")
    parser.add_argument("--float32", action="store_true", help="for a processor without bfloat16")
    parser.add_argument("--output", type=Path, help="an .npz file for the query and gallery embeddings")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device = "cuda" if torch.cuda.is_available() else "cpu"

    train_split = load_split(options.dataset / MARKET_TRAIN_DIRECTORY, options.height)
    identities, labels = np.unique(train_split.identities, return_inverse=True)
    step_count = int(options.epochs * len(labels) / BATCH_SIZE)
    model = BaselineModel(len(identities), use_bfloat16=not options.float32).to(device)
    print(json.dumps(train_model(model, TrainingBatches(train_split.images, labels, step_count), device)))

    if options.output:
        write_embeddings(model, options.dataset, options.height, options.output)
