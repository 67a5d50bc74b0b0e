"""The table of backbones. It does not import Keras, so flags are validated without starting a backend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from modelpack_reid.models.backbones.weight_conversion import convert_dinov2_weights, convert_pytorch_cnn_weights
from modelpack_reid.models.hub import COCO_REPOSITORY, IBN_NET_URL, OSNET_REPOSITORY, YOLOX_NANO_URL, YOLOX_S_SOURCE
from modelpack_reid.models.types import NamedArrays

IMAGENET_PIXEL_MEAN = (123.675, 116.28, 103.53)
IMAGENET_PIXEL_STD = (58.395, 57.12, 57.375)
RESNET_STAGE_PATTERNS = (r"stem|layer1\.\d+", r"layer2\.\d+", r"layer3\.\d+", r"layer4\.\d+")


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    """Everything that differs between backbones. The defaults suit a four-stage CNN pretrained on ImageNet.

    Each pattern is a regular expression that must match a whole name.

    Attributes:
        builder: `module:function` of a function from this spec to a `Backbone`. It is imported on first use.
        pretrained_weights: The source of each `--weights` keyword that the backbone supports, as `download_weights`
            takes it. The first is the default.
        weight_converter: Maps the tensors of a pretrained checkpoint to this package's tensor names and layouts.
        pixel_mean: RGB mean that the backbone subtracts from pixel values of 0 to 255.
        pixel_std: RGB standard deviation that it then divides by.
        feature_strides: The stride of each feature map that the backbone returns. Detection needs 8, 16 and 32.
        pooled_channels: The length of the feature vector of a crop.
        embedding_dim: The default of `--embedding-dim`.
        pyramid_channels: Channels of the feature pyramid of a detection head on this backbone.
        stage_patterns: The layer names of each stage, from input to output. `--freeze=N` freezes the first N.
        spatial_kernel_pattern: The tensor names that `--freeze-3x3` freezes, or None if there are none.
        norm_parameter_pattern: The tensor names in `ParameterGroup.BACKBONE_NORM`.
        width_multiplier: The factor for all channel counts, for a builder that has several widths.
        transformer_block_count: The number of transformer blocks; 0 for a CNN.
        is_resnet: Whether it supports `Architecture.stem` and `Architecture.non_local`.
        is_yolox: Whether it detects with YOLOX's pretrained neck and head, and with dynamic label assignment.
        is_separable: Whether YOLOX's 3x3 convolutions are depthwise separable.
    """

    builder: str
    pretrained_weights: Mapping[str, str]
    weight_converter: Callable[[NamedArrays], NamedArrays] = convert_pytorch_cnn_weights
    pixel_mean: tuple[float, float, float] = IMAGENET_PIXEL_MEAN
    pixel_std: tuple[float, float, float] = IMAGENET_PIXEL_STD
    feature_strides: tuple[int, ...] = (4, 8, 16, 32)
    pooled_channels: int
    embedding_dim: int = 2048
    pyramid_channels: int
    stage_patterns: tuple[str, ...]
    spatial_kernel_pattern: str | None = None
    norm_parameter_pattern: str = r".*/(scale|offset)"
    width_multiplier: float = 1.0
    transformer_block_count: int = 0
    is_resnet: bool = False
    is_yolox: bool = False
    is_separable: bool = False

    @property
    def is_transformer(self) -> bool:
        """Whether the backbone is a vision transformer."""
        return self.transformer_block_count > 0


def _define_osnet(name: str, width_multiplier: float) -> BackboneSpec:
    return BackboneSpec(
        builder="modelpack_reid.models.backbones.osnet:build_osnet",
        pretrained_weights={"imagenet": f"{OSNET_REPOSITORY}/{name}_imagenet.pth"},
        feature_strides=(8, 16, 32),
        pooled_channels=round(512 * width_multiplier),
        embedding_dim=512,
        pyramid_channels=64,
        stage_patterns=(r"stem", r"conv2\.([01]|2\.0\.conv)", r"conv3\.([01]|2\.0\.conv)", r"conv4\.\d|conv5\.conv"),
        spatial_kernel_pattern=r".*\.conv2/kernel",
        width_multiplier=width_multiplier,
    )


def _define_dinov2(size: str, channels: int) -> BackboneSpec:
    return BackboneSpec(
        builder="modelpack_reid.models.backbones.vit:build_vision_transformer",
        pretrained_weights={"lvd142m": f"facebook/dinov2-{size}"},
        weight_converter=convert_dinov2_weights,
        feature_strides=(8, 16, 32),
        pooled_channels=2 * channels,
        embedding_dim=2 * channels,
        pyramid_channels=128,
        stage_patterns=(r"tokens|blocks\.[0-2]", r"blocks\.[3-5]", r"blocks\.[6-8]", r"blocks\.(9|1[01])|norm"),
        transformer_block_count=12,
    )


def _define_yolox(source: str, width_multiplier: float, *, is_separable: bool) -> BackboneSpec:
    return BackboneSpec(
        builder="modelpack_reid.models.backbones.csp_darknet:CspDarknet",
        pretrained_weights={"coco": source},
        pixel_mean=(0.0, 0.0, 0.0),
        pixel_std=(255.0, 255.0, 255.0),
        feature_strides=(8, 16, 32),
        pooled_channels=round(1024 * width_multiplier),
        embedding_dim=round(1024 * width_multiplier),
        pyramid_channels=round(256 * width_multiplier),
        stage_patterns=("stem|dark2", "dark3", "dark4", "dark5"),
        spatial_kernel_pattern=r"dark\d\.(0|\d\.m\.\d\.conv2)(\.dconv)?\.conv/kernel",
        width_multiplier=width_multiplier,
        is_yolox=True,
        is_separable=is_separable,
    )


_RESNET50 = BackboneSpec(
    builder="modelpack_reid.models.backbones.resnet:build_resnet50",
    pretrained_weights={"imagenet": "timm/resnet50.tv_in1k", "coco": COCO_REPOSITORY},
    pooled_channels=2048,
    pyramid_channels=128,
    stage_patterns=RESNET_STAGE_PATTERNS,
    spatial_kernel_pattern=r"layer.*\.conv2/kernel",
    is_resnet=True,
)

BACKBONES = {
    "resnet50": _RESNET50,
    "resnet50_ibn_a": replace(
        _RESNET50,
        builder="modelpack_reid.models.backbones.resnet:build_resnet50_ibn_a",
        pretrained_weights={"imagenet": IBN_NET_URL},
    ),
    "resnet18": BackboneSpec(
        builder="modelpack_reid.models.backbones.resnet:build_resnet18",
        pretrained_weights={"imagenet": "timm/resnet18.tv_in1k"},
        pooled_channels=512,
        pyramid_channels=96,
        stage_patterns=RESNET_STAGE_PATTERNS,
        spatial_kernel_pattern=r"layer.*\.conv[12]/kernel",
        is_resnet=True,
    ),
    "mobilenet": BackboneSpec(
        builder="modelpack_reid.models.backbones.mobilenet:build_mobilenet_v2",
        pretrained_weights={"imagenet": "timm/mobilenetv2_100.ra_in1k"},
        pooled_channels=1280,
        pyramid_channels=64,
        stage_patterns=(
            r"stem|blocks\.[01]\.\d+",
            r"blocks\.2\.\d+",
            r"blocks\.[34]\.\d+",
            r"blocks\.[56]\.\d+|conv_head",
        ),
        spatial_kernel_pattern=r"blocks.*\.conv_dw/kernel",
    ),
    "osnet_x0_25": _define_osnet("osnet_x0_25", width_multiplier=0.25),
    "osnet_x0_5": _define_osnet("osnet_x0_5", width_multiplier=0.5),
    "osnet_x0_75": _define_osnet("osnet_x0_75", width_multiplier=0.75),
    "osnet_x1_0": _define_osnet("osnet_x1_0", width_multiplier=1.0),
    "dinov2_small": _define_dinov2("small", channels=384),
    "dinov2_base": _define_dinov2("base", channels=768),
    "yolox_s": _define_yolox(YOLOX_S_SOURCE, width_multiplier=0.5, is_separable=False),
    "yolox_nano": _define_yolox(YOLOX_NANO_URL, width_multiplier=0.25, is_separable=True),
}
