"""The hosts of a distributed training job, as listed in `TF_CONFIG`."""

import json
import os
from dataclasses import dataclass

from modelpack_reid.errors import UserError

TASK_TYPES = ("chief", "worker")


@dataclass(frozen=True)
class Host:
    """One of `count` hosts. `rank` is 0-based, and the host of rank 0 is the chief, which writes the run directory."""

    rank: int = 0
    count: int = 1

    @property
    def is_chief(self) -> bool:
        return self.rank == 0

    def get_batch_slice(self, batch_size: int) -> slice:
        """Return this host's rows of a global batch of `batch_size` rows."""
        start = batch_size * self.rank // self.count
        stop = batch_size * (self.rank + 1) // self.count
        return slice(start, stop)


SINGLE_HOST = Host()


def get_current_host() -> Host:
    """Return this process's host from `TF_CONFIG`, or `SINGLE_HOST` if that names no cluster."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster")
        if not cluster:
            return SINGLE_HOST

        for task_type, addresses in cluster.items():
            if task_type not in TASK_TYPES or not isinstance(addresses, list):
                raise ValueError('"cluster" may only map "chief" and "worker" to lists of addresses')

        tasks = [(task_type, index) for task_type in TASK_TYPES for index in range(len(cluster.get(task_type, ())))]
        current_task = (config["task"]["type"], int(config["task"]["index"]))
        return Host(rank=tasks.index(current_task), count=len(tasks))
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise UserError(
            f"TF_CONFIG is invalid ({error}). Expected "
            '{"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, "task": {"type": "worker", "index": 0}}.'
        ) from error
