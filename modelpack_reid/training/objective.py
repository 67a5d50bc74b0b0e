"""The backend-independent forward pass of a training step: from a batch to its loss."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from modelpack_reid.devices import Device
from modelpack_reid.losses.assignment import assign_cells
from modelpack_reid.losses.terms import LossConfig, WeightedLoss
from modelpack_reid.losses.triplet import compute_mean_distances
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import ForwardOptions, Tensor

IMAGE_KEYS = ("crops", "frames")
"""The entries of a batch that hold images."""

StepFunction = Callable[[Mapping[str, Tensor]], Mapping[str, Tensor]]
"""Trains on one batch, and returns the objective's metrics."""


class ReplicaContext(Protocol):
    """Collective operations across the replicas that share a batch."""

    def all_reduce_mean(self, value: Tensor) -> Tensor:
        """Return the mean of `value` over all replicas."""

    def all_gather(self, tensor: Tensor) -> Tensor:
        """Concatenate `tensor` from all replicas along the batch axis, in the order of the global batch."""


class Objective(Protocol):
    """A network and the loss that training minimises over its trainable variables."""

    @property
    def network(self) -> BaseLayer:
        """The layer that owns all variables."""

    @property
    def device(self) -> Device:
        """The device, precision and compilation mode of the step."""

    def __call__(self, batch: Mapping[str, Tensor], replica_context: ReplicaContext | None = None) -> dict[str, Tensor]:
        """Return scalar metrics, including `loss`."""


@dataclass(frozen=True)
class SupervisedObjective:
    """The objective of re-ID, detection, joint and classification training.

    Attributes:
        is_pretrained: Whether the backbone starts from trained weights and batch norm statistics.
    """

    network: Network
    loss: WeightedLoss
    loss_config: LossConfig
    device: Device
    is_pretrained: bool

    def __call__(self, batch: Mapping[str, Tensor], replica_context: ReplicaContext | None = None) -> dict[str, Tensor]:
        """Run the forward pass, which also updates the batch norm statistics.

        Args:
            batch: The whole batch, or this replica's part of it if `replica_context` is given.
            replica_context: Makes the metrics and the statistics those of the global batch.

        Returns:
            `loss`, each enabled loss term and, for an embedder, the mean positive and negative distances.
        """
        device = self.device
        options = ForwardOptions(
            device.precision,
            use_cpu_kernels=not device.is_gpu and not device.use_xla,
            convolution=device.convolution,
            use_xla=device.use_xla,
            replica_mean=replica_context.all_reduce_mean if replica_context else None,
        )

        # A batch of a few frames, or of images from a few classes, gives worse statistics than pretraining. The
        # triplet and identity losses change the backbone so much, however, that stored statistics would become stale.
        freeze_statistics = self.is_pretrained and self.network.embedding_head is None
        outputs = self.network(batch, options=options, freeze_backbone_statistics=freeze_statistics)

        if replica_context:
            outputs = {key: replica_context.all_gather(tensor) for key, tensor in outputs.items()}
            batch = {key: replica_context.all_gather(tensor) for key, tensor in batch.items() if key not in IMAGE_KEYS}

        if "box_cells" in batch:
            batch = {**batch, **assign_cells(outputs, batch)}
        metrics = self.loss(outputs, batch, self.loss_config)
        if "embeddings" in outputs:
            metrics |= compute_mean_distances(outputs["embeddings"], batch["crop_targets"], self.loss_config.distance)
        return metrics
