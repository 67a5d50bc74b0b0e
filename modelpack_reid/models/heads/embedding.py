"""The re-identification heads: the embedding, and the identity classifier that trains it."""

from keras import ops

from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.normalization import BatchNorm
from modelpack_reid.models.types import ForwardOptions, Tensor
from modelpack_reid.vision.embeddings import l2_normalize


class EmbeddingHead(BaseLayer):
    """The layers that `Architecture.neck` names: by default a projection, if needed, and a BNNeck (Luo et al. 2019)."""

    def __init__(self, in_features: int, embedding_dim: int, neck: str = "bnneck") -> None:
        super().__init__("embedding")
        self.is_fc_neck = neck == "fc"
        self.projection = None
        if embedding_dim != in_features or self.is_fc_neck:
            self.projection = self.create_weight("kernel", (in_features, embedding_dim), std=in_features**-0.5)
        self.neck = None
        if neck != "none":
            self.neck = BatchNorm("embedding.neck", embedding_dim, train_offset=self.is_fc_neck)

    def call(self, features: Tensor, options: ForwardOptions) -> Tensor:
        """Map `[batch, in_features]` to `[batch, embedding_dim]`, before L2 normalisation."""
        if self.projection is not None:
            features = ops.matmul(features, self.projection)
        return self.apply_neck(features, options)

    def apply_neck(self, features: Tensor, options: ForwardOptions) -> Tensor:
        """Apply the layers after the projection."""
        if self.neck is not None:
            features = self.neck(features, options=options)
        return ops.relu(features) if self.is_fc_neck else features


class IdentityHead(BaseLayer):
    """A cosine classifier with one weight vector per training identity."""

    def __init__(self, embedding_dim: int, identity_count: int) -> None:
        super().__init__("identity")
        self.kernel = self.create_weight("kernel", (embedding_dim, identity_count), std=0.005)

    def call(self, embeddings: Tensor) -> Tensor:
        """Map L2-normalised `[batch, embedding_dim]` to cosine similarities, `[batch, identity_count]`."""
        return ops.matmul(embeddings, l2_normalize(self.kernel, axis=0, array_module=ops))
