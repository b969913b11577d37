"""Choosing who does the work."""

from __future__ import annotations

from siftgpu.collection.executors.worker import Worker, Workers
from siftgpu.collection.extras import require
from siftgpu.config import Config


def start(config: Config, ray: str | None) -> Workers:
    """This process, or the Ray cluster at an address."""
    if ray is None:
        return Worker(config)
    require("ray", "ray")
    from siftgpu.collection.executors.cluster import Cluster

    return Cluster(config, ray)
