"""An exponential moving average (EMA) of the weights, which the training step updates on the device."""

from collections.abc import Mapping

from keras import ops

from modelpack_reid.devices import Device
from modelpack_reid.models.base_layer import BaseLayer
from modelpack_reid.models.network import Network
from modelpack_reid.models.types import Tensor
from modelpack_reid.training.objective import ReplicaContext, SupervisedObjective

WARMUP_STEP_RATIO = 9
"""Until the decay reaches its maximum, the average spans about the last `1 / WARMUP_STEP_RATIO` of the steps."""


class _NetworkPair(BaseLayer):
    def __init__(self, trained_network: Network, averaged_network: Network) -> None:
        super().__init__("network_pair")
        self.trained_network = trained_network
        self.averaged_network = averaged_network


class AveragingObjective:
    """An `Objective` that also moves a frozen copy of the network towards the weights with which each step begins.

    Args:
        objective: Computes the loss.
        averaged_network: Has the architecture of the objective's network. The first step overwrites its weights.
        decay: The maximum fraction of the average that a step keeps.
    """

    def __init__(self, objective: SupervisedObjective, averaged_network: Network, decay: float) -> None:
        averaged_network.trainable = False
        self.network = _NetworkPair(objective.network, averaged_network)
        self.device: Device = objective.device
        self._objective = objective
        self._decay = decay

    def __call__(self, batch: Mapping[str, Tensor], replica_context: ReplicaContext | None = None) -> dict[str, Tensor]:
        """Return the objective's metrics, and update the average, including that of the batch-norm statistics."""
        completed_step_count = ops.convert_to_tensor(self.network.trained_network.batches_seen)
        decay = ops.minimum(self._decay, completed_step_count / (completed_step_count + WARMUP_STEP_RATIO))
        metrics = self._objective(batch, replica_context)

        averages = self.network.averaged_network.get_named_variables()
        for name, variable in self.network.trained_network.get_named_variables().items():
            value = ops.stop_gradient(ops.convert_to_tensor(variable))
            averages[name].assign(value + (averages[name] - value) * decay)
        return metrics
