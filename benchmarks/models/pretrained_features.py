"""The features of each backbone from timm or Transformers, against those of the model that its weights come from."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.arguments import add_peer_python_argument, create_parser
from benchmarks.harness.processes import run_function
from benchmarks.harness.results import print_result


def write_source_features(repository: str, images_path: str, features_path: str) -> None:
    """Save the source model's features for the uint8 NHWC images in `images_path`."""
    import timm
    import torch
    import transformers

    mean = torch.tensor(timm.data.IMAGENET_DEFAULT_MEAN)
    std = torch.tensor(timm.data.IMAGENET_DEFAULT_STD)
    inputs = ((torch.from_numpy(np.load(images_path)) / 255 - mean) / std).permute(0, 3, 1, 2)

    with torch.no_grad():
        if repository.startswith("timm/"):
            features = timm.create_model(f"hf_hub:{repository}", pretrained=True, num_classes=0).eval()(inputs)
        else:
            tokens = transformers.AutoModel.from_pretrained(repository)(inputs).last_hidden_state
            features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1)
    np.save(features_path, features.numpy())


def compute_source_features(repository: str, images: np.ndarray, peer_python: str) -> np.ndarray:
    """Return the features of the source model, computed in the peer environment."""
    with tempfile.TemporaryDirectory() as directory:
        images_path = Path(directory, "images.npy")
        features_path = Path(directory, "features.npy")
        np.save(images_path, images)
        run_function(
            __name__,
            "write_source_features",
            python=peer_python,
            repository=repository,
            images_path=images_path,
            features_path=features_path,
        )
        return np.load(features_path)


def compute_our_features(backbone: str, images: np.ndarray) -> np.ndarray:
    """Return the pooled float32 features of `backbone` with its default weights and a last stride of 2."""
    from modelpack_reid.models.config import Architecture
    from modelpack_reid.models.heads.pooling import apply_average_pooling
    from modelpack_reid.models.network import Network
    from modelpack_reid.models.pretrained import load_pretrained_weights
    from modelpack_reid.models.types import ForwardOptions
    from modelpack_reid.models.weight_sources import resolve_weights_file

    network = Network(Architecture(backbone, crop_shape=images.shape[1:3], embedding_dim=128))
    load_pretrained_weights(
        network, resolve_weights_file(next(iter(network.backbone.spec.pretrained_weights)), backbone)
    )
    return np.asarray(network.backbone.compute_pooled_features(images, ForwardOptions(), 2, apply_average_pooling))


def main(arguments: list[str]) -> None:
    """Print the maximum absolute difference per backbone, on synthetic street scenes."""
    from modelpack_reid.data.synthetic import generate_street_scenes
    from modelpack_reid.models.backbones.registry import BACKBONES

    parser = create_parser(__name__, __doc__)
    add_peer_python_argument(parser)
    options = parser.parse_args(arguments)

    samples = generate_street_scenes(identity_counts=(3, 0, 0), frames_per_crossing=1)
    images = np.stack([sample.image_source.load_image()[:126, :56] for sample in samples])
    for backbone in ("resnet50", "resnet18", "mobilenet", "dinov2_small", "dinov2_base"):
        repository = next(iter(BACKBONES[backbone].pretrained_weights.values()))
        features = compute_our_features(backbone, images)
        expected_features = compute_source_features(repository, images, options.peer_python)
        print_result(
            backbone,
            max_difference=f"{np.abs(features - expected_features).max():.1e}",
            max_value=float(expected_features.max()),
        )
