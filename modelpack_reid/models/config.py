"""The description from which a network is built."""

from dataclasses import dataclass

from modelpack_reid.errors import UserError
from modelpack_reid.vision.types import Shape

POOLINGS = ("average", "gem")
NECKS = ("bnneck", "fc", "none")
STEMS = ("standard", "ceil", "linear")
FINEST_STRIDES = (4, 8)
DEFAULT_FINEST_STRIDE = 8
MAX_STRIDE = 32
FRAME_SIDE_RANGE = (64, 2048)
DEFAULT_GEM_EXPONENT = 3.0
NON_LOCAL_PREFIX = "NL_"
"""The start of the tensor names of non-local blocks."""


@dataclass(frozen=True)
class Architecture:
    """The backbone, input shapes and head sizes of a network.

    Attributes:
        backbone: A key of `BACKBONES`.
        crop_shape: Height and width of crops. If set, the network embeds crops, or classifies them if `embedding_dim`
            is None.
        embedding_dim: Length of an embedding.
        frame_shape: Height and width of frames. If set, the network detects objects.
        classes: Names of the object classes, in output order.
        identity_count: Output size of the identity classifier, which exists only in training.
        last_stride: Stride of the backbone's last stage when it embeds crops: 1 or 2.
        pooling: The global pooling before the embedding: "average", or "gem" for a learned generalised mean.
        neck: The layers after pooling. "bnneck" is batch norm, after a projection if `embedding_dim` needs one; "fc" is
            torchreid's projection, batch norm and ReLU; "none" is only the projection, if one is needed.
        stem: The variant of a ResNet's stem. "ceil" pads its max pooling at the bottom and right only, as fast-reid
            does; "linear" has no ReLU, as in Bag of Tricks.
        non_local: Whether a ResNet50 has fast-reid's non-local blocks.
        finest_stride: The cell size of a detector's finest pyramid level, in pixels.
    """

    backbone: str
    crop_shape: Shape | None = None
    embedding_dim: int | None = None
    frame_shape: Shape | None = None
    classes: tuple[str, ...] = ()
    identity_count: int = 0
    last_stride: int = 1
    pooling: str = "average"
    neck: str = "bnneck"
    stem: str = "standard"
    non_local: bool = False
    finest_stride: int = DEFAULT_FINEST_STRIDE

    @property
    def cell_strides(self) -> tuple[int, ...]:
        """The cell size of each of a detector's pyramid levels, in pixels, from the finest."""
        return tuple(stride for stride in (*FINEST_STRIDES, 16, MAX_STRIDE) if stride >= self.finest_stride)

    @property
    def signatures(self) -> tuple[str, ...]:
        """The supported inference functions, out of `detect`, `embed` and `classify`, in that order."""
        signatures = []
        if self.frame_shape:
            signatures.append("detect")
        if self.embedding_dim:
            signatures.append("embed")
        elif self.crop_shape:
            signatures.append("classify")
        return tuple(signatures)

    def require_signature(self, signature: str) -> None:
        """Raise `UserError` if the network does not support `signature`."""
        self.get_input_shape(signature)

    def get_input_shape(self, signature: str) -> Shape:
        """Return the input height and width of `signature`, or raise `UserError` if the network does not support it."""
        shape = self.frame_shape if signature == "detect" else self.crop_shape
        if shape is None or signature not in self.signatures:
            raise UserError(f"This model cannot {signature}: it was trained to {' and '.join(self.signatures)}.")
        return shape
