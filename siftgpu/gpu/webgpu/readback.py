"""Brings a submission's results to the host.

WebGPU cannot keep a buffer mapped while programs use it, and each mapping costs a round trip. So
all that a submission wrote to host buffers is copied into one buffer, which is mapped once.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import wgpu
from numpy.typing import NDArray

from siftgpu.gpu.webgpu.errors import translated


class _Mapping:
    """Lends a mapped buffer's bytes to NumPy, whose arrays then keep the buffer alive."""

    def __init__(self, buffer: wgpu.GPUBuffer) -> None:
        self._buffer = buffer
        self.__array_interface__ = np.asarray(buffer.read_mapped(copy=False)).__array_interface__


class Readback:
    """The buffer for one submission. It is freed with the last `Copy` or array of it."""

    def __init__(self, device: wgpu.GPUDevice, size: int) -> None:
        usage = wgpu.BufferUsage.COPY_DST | wgpu.BufferUsage.MAP_READ
        self.buffer = device.create_buffer(size=size, usage=usage)
        self._bytes: NDArray[Any] | None = None

    def start(self) -> None:
        """Ask for the mapping, once the copies have been sent."""
        self._mapped = self.buffer.map_async(wgpu.MapMode.READ)

    def wait(self) -> NDArray[Any]:
        if self._bytes is None:
            with translated("downloading"):
                self._mapped.sync_wait()
                self._bytes = np.asarray(_Mapping(self.buffer))
        return self._bytes


class Copy(NamedTuple):
    """The bytes from `start` to `end` of some buffer, at `offset` in a readback."""

    start: int
    end: int
    readback: Readback
    offset: int

    def bytes(self) -> NDArray[Any]:
        return self.readback.wait()[self.offset : self.offset + self.end - self.start]
