"""Choosing who does the work. The code that does it loads only then."""

from __future__ import annotations

import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from siftgpu.collection.extras import require
from siftgpu.config import Config
from siftgpu.errors import SiftError
from siftgpu.gl.discovery import open_device

if TYPE_CHECKING:
    from siftgpu.collection.executors.worker import Workers


def start(config: Config, ray: str | None, *, has_work: bool = False) -> Workers:
    """This process, or the Ray cluster at an address.

    Where work is certain, the driver opens the device while the rest loads and the output is made.
    """
    if ray is not None:
        require("ray", "ray")
        from siftgpu.collection.executors.cluster import Cluster

        return Cluster(config, ray)
    if has_work:
        threading.Thread(target=_open, args=[config.device], name="siftgpu-open").start()
    from siftgpu.collection.executors.worker import Worker

    return Worker(config)


def _open(device: int | str | None) -> None:
    with suppress(SiftError, Warning):  # the first image meets the same error, and reports it
        open_device(device)
