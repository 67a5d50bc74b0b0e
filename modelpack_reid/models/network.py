"""The network: one backbone, and the heads that an `Architecture` requires."""

from collections.abc import Mapping
from dataclasses import replace

import keras
from keras import ops

from modelpack_reid.errors import UserError
from modelpack_reid.models.backbones.base import DEFAULT_LAST_STRIDE, create_backbone
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.config import Architecture
from modelpack_reid.models.decoding import decode_boxes, decode_outputs
from modelpack_reid.models.heads.detection import DetectionHead
from modelpack_reid.models.heads.embedding import EmbeddingHead, IdentityHead
from modelpack_reid.models.heads.linear import Linear
from modelpack_reid.models.heads.pooling import GeneralizedMeanPooling, apply_average_pooling
from modelpack_reid.models.heads.yolox import YoloxHead
from modelpack_reid.models.layers import ConvBatchNorm
from modelpack_reid.models.types import ForwardOptions, ParameterGroup, Tensor

MAX_BATCH_NORM_MOMENTUM = 0.9


class InferenceNetwork(BaseLayer):
    """Base class of networks that can be run and exported. Images are RGB, `[batch, height, width, 3]`, 0 to 255."""

    def __init__(self, name: str, architecture: Architecture) -> None:
        super().__init__(name)
        self.architecture = architecture

    def infer(self, signature: str, images: Tensor, options: ForwardOptions) -> dict[str, Tensor]:
        """Return the decoded outputs of one signature.

        Returns:
            For `embed`, L2-normalised `embeddings`, `[batch, embedding_dim]`. For `classify`, `probabilities`,
            `[batch, classes]`. For `detect`, before NMS: xyxy `boxes` in pixels, `[batch, cells, 4]`, and `scores` and
            `classes`, `[batch, cells]`.
        """
        raw_outputs = self.infer_raw(signature, images, options)
        return decode_outputs(raw_outputs, self.architecture, ops)

    def infer_raw(self, signature: str, images: Tensor, options: ForwardOptions) -> dict[str, Tensor]:
        """Return the outputs of one signature before decoding, which int8 arithmetic computes poorly."""
        raise NotImplementedError

    def fold_batch_norms(self) -> None:
        """Fold each batch norm into its convolution for export. Later changes to their weights have no effect."""
        for layer in self.find_layers(ConvBatchNorm):
            layer.cache_folded_weights()

    def embed(self, crops: Tensor, options: ForwardOptions) -> Tensor:
        """Return L2-normalised embeddings, `[batch, embedding_dim]`."""
        return self.infer("embed", crops, options)["embeddings"]


class Network(InferenceNetwork):
    """The trainable network. A head that the architecture does not require is None.

    >>> network = Network(Architecture("resnet18", crop_shape=(128, 64), embedding_dim=512))
    >>> embeddings = network.embed(crops, ForwardOptions())
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__("network", architecture)

        # The order of creation determines the seeded initial weights and the order of optimizer state in checkpoints.
        self.backbone = create_backbone(architecture.backbone)
        self.backbone.apply_variant(architecture)
        self.batches_seen = self.create_weight("batches_seen", (), trainable=False)
        self.gem_pooling: GeneralizedMeanPooling | None = None
        self.embedding_head: EmbeddingHead | None = None
        self.identity_head: IdentityHead | None = None
        self.classification_head: Linear | None = None
        self.detection_head: DetectionHead | YoloxHead | None = None

        spec = self.backbone.spec
        class_count = len(architecture.classes)
        if architecture.embedding_dim:
            self.embedding_head = EmbeddingHead(spec.pooled_channels, architecture.embedding_dim, architecture.neck)
            if architecture.pooling == "gem":
                self.gem_pooling = GeneralizedMeanPooling()
            if architecture.identity_count:
                self.identity_head = IdentityHead(architecture.embedding_dim, architecture.identity_count)
        if "classify" in architecture.signatures:
            self.classification_head = Linear("crop_classes", spec.pooled_channels, class_count)
        if "detect" in architecture.signatures:
            self.detection_head = self._create_detection_head()
        if len(architecture.signatures) > 1:
            self.backbone.add_frame_norms()

    def get_parameter_groups(self) -> dict[ParameterGroup, list[keras.Variable]]:
        """Return the trainable variables of each parameter group."""
        groups: dict[ParameterGroup, list[keras.Variable]] = {group: [] for group in ParameterGroup}
        backbone_variables = self.backbone.get_named_variables()
        for variable in self.trainable_variables:
            if variable.path in backbone_variables:
                groups[self.backbone.get_parameter_group(variable)].append(variable)
            else:
                groups[ParameterGroup.HEAD].append(variable)
        return groups

    def infer_raw(self, signature: str, images: Tensor, options: ForwardOptions) -> dict[str, Tensor]:
        """Return `features` for `embed`, `logits` for `classify`, or the detection head's outputs for `detect`."""
        if signature == "embed":
            assert self.embedding_head is not None
            pool = apply_average_pooling if self.gem_pooling is None else self.gem_pooling
            features = self.backbone.compute_pooled_features(images, options, self.architecture.last_stride, pool)
            return {"features": self.embedding_head(features, options=options)}
        if signature == "classify":
            return {"logits": self._compute_crop_logits(images, options)}
        return self._compute_cell_outputs(images, backbone_options=options, head_options=options)

    def call(
        self, batch: Mapping[str, Tensor], options: ForwardOptions, freeze_backbone_statistics: bool = False
    ) -> dict[str, Tensor]:
        """Run the training pass, and update the batch-norm statistics.

        Args:
            batch: Holds `crops`, `frames` or both, and `crop_branch_scales` for drop path.
            options: The options of this pass. Its `momentum` must be None.
            freeze_backbone_statistics: Whether the backbone, and YOLOX's head, use their running statistics for
                classification and detection. Embedding always uses batch statistics.

        Returns:
            The inputs of the loss terms, for the heads that exist: `embeddings`, `identity_cosines`, `crop_logits`,
            and each cell's `boxes`, `objectness` and `class_logits`.
        """
        # The momentum starts at 0, so the running statistics start as an average of the first batches. With a fixed
        # momentum, a short run would end with ImageNet's statistics, and with a variance near 1 in the BNNeck.
        momentum = ops.minimum(MAX_BATCH_NORM_MOMENTUM, self.batches_seen / (self.batches_seen + 2))
        self.batches_seen.assign_add(1.0)
        options = replace(options, branch_scales=batch.get("crop_branch_scales"))
        training_options = replace(options, momentum=momentum)
        backbone_options = options if freeze_backbone_statistics else training_options

        outputs = {}
        if self.embedding_head is not None:
            outputs["embeddings"] = self.embed(batch["crops"], training_options)
        if self.identity_head is not None:
            outputs["identity_cosines"] = self.identity_head(outputs["embeddings"])
        if self.classification_head is not None:
            outputs["crop_logits"] = self._compute_crop_logits(batch["crops"], backbone_options)
        if self.detection_head is not None:
            head_options = backbone_options if self.backbone.spec.is_yolox else training_options
            raw_outputs = self._compute_cell_outputs(batch["frames"], backbone_options, head_options)
            outputs |= self.detection_head.compute_loss_inputs(raw_outputs)
            outputs["boxes"] = decode_boxes(raw_outputs, self.architecture, ops)
        return outputs

    def initialize_head_statistics(self, frames: Tensor) -> None:
        """Set the running statistics of a random detection head to those of `frames`, so that they can be frozen."""
        self._compute_cell_outputs(frames, ForwardOptions(), head_options=ForwardOptions(momentum=0.0))

    def _create_detection_head(self) -> DetectionHead | YoloxHead:
        spec = self.backbone.spec
        strides = self.architecture.cell_strides
        if not set(spec.feature_strides) >= set(strides):
            raise UserError(
                f"Detection needs feature maps at the strides {strides}, but the backbone has {spec.feature_strides}. "
                "Use another --backbone."
            )

        feature_channels = zip(spec.feature_strides, self.backbone.feature_channels, strict=True)
        channels_by_stride = {stride: channels for stride, channels in feature_channels if stride in strides}
        class_count = len(self.architecture.classes)
        if spec.is_yolox:
            return YoloxHead(channels_by_stride, class_count, is_separable=spec.is_separable)
        return DetectionHead(channels_by_stride, spec.pyramid_channels, class_count)

    def _compute_crop_logits(self, crops: Tensor, options: ForwardOptions) -> Tensor:
        assert self.classification_head is not None
        features = self.backbone.compute_pooled_features(crops, options, DEFAULT_LAST_STRIDE, apply_average_pooling)
        return self.classification_head(features)

    def _compute_cell_outputs(
        self, frames: Tensor, backbone_options: ForwardOptions, head_options: ForwardOptions
    ) -> dict[str, Tensor]:
        assert self.detection_head is not None
        feature_maps = self.backbone(frames, options=replace(backbone_options, is_frame_batch=True))
        features_by_stride = dict(zip(self.backbone.spec.feature_strides, feature_maps, strict=True))
        return dict(self.detection_head(features_by_stride, options=head_options))
