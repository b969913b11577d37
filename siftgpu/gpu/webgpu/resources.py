"""WebGPU's buffers and textures."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import wgpu
from numpy.typing import DTypeLike, NDArray

from siftgpu.errors import OutOfMemoryError
from siftgpu.gpu.storage import Buffer, Texture, aligned
from siftgpu.gpu.webgpu.errors import translated
from siftgpu.host.copying import copied

if TYPE_CHECKING:
    from siftgpu.gpu.webgpu.device import WebGpuDevice
    from siftgpu.gpu.webgpu.readback import Copy

_USAGE = wgpu.BufferUsage
_ANY_USE = _USAGE.STORAGE | _USAGE.UNIFORM | _USAGE.COPY_SRC | _USAGE.COPY_DST


class WebGpuBuffer(Buffer):
    """Bytes in the GPU's own memory. What a submission writes to a `host` one is sent back too."""

    raw: wgpu.GPUBuffer | None = None

    def __init__(self, device: WebGpuDevice, size: int, host: bool) -> None:
        self._device, self._sender, self.host = device.raw, device.sender, host
        self.copy: Copy | None = None  # of a part, on the host
        super().__init__(device, aligned(max(size, 1)))

    def allocate(self, doing: str) -> None:
        if self.size > self._device.limits["max-buffer-size"]:
            raise OutOfMemoryError(f"the GPU's largest buffer was exceeded while {doing}")
        with translated(doing):
            self.raw = self._device.create_buffer(size=self.size, usage=_ANY_USE)

    def destroy(self) -> None:
        if self.raw:
            self._sender.send_users_of(self)  # or else wgpu would abort the process
            self.raw.destroy()
        self.copy = None

    def write(self, data: NDArray[Any], offset: int = 0) -> None:
        assert self.raw
        packed = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        whole = len(packed) // 4 * 4  # only whole words can be written
        self.copy = None
        self._sender.send_users_of(self)
        with translated("uploading"):
            if whole:
                self._device.queue.write_buffer(self.raw, offset, packed[:whole])
            if rest := packed[whole:].tobytes():
                self._device.queue.write_buffer(self.raw, offset + whole, rest.ljust(4, b"\0"))

    def read(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        return copied(self.view(shape, dtype, offset))

    def view(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        assert self.raw
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if not size:
            return np.empty(shape, dtype)
        if (copy := self.copy) and copy.start <= offset and offset + size <= copy.end:
            return np.ndarray(shape, dtype, copy.bytes(), offset - copy.start)
        self._sender.send_users_of(self)
        with translated("downloading"):
            start, end = offset // 4 * 4, -(-(offset + size) // 4) * 4
            words = self._device.queue.read_buffer(self.raw, start, end - start)
        return np.ndarray(shape, dtype, words, offset - start)


class WebGpuTexture(Texture):
    """A 2D array texture, or a view of one."""

    _device: WebGpuDevice
    raw: wgpu.GPUTexture | None = None
    view: wgpu.GPUTextureView

    @property
    def whole(self) -> WebGpuTexture:
        return self._viewed[0] if self._viewed else self

    def allocate(self, doing: str) -> None:
        self._sender = self._device.sender
        with translated(doing):
            whole, first = self._viewed or (None, 0)
            self.raw = whole.raw if whole else self._new()
            assert self.raw
            self.view = self.raw.create_view(
                dimension="2d-array", base_array_layer=first, array_layer_count=self.shape[2]
            )

    def _new(self) -> wgpu.GPUTexture:
        usage = wgpu.TextureUsage.TEXTURE_BINDING | wgpu.TextureUsage.STORAGE_BINDING
        kind = "r16uint" if self.sample_bytes == 2 else "r32float"
        return self._device.raw.create_texture(size=self.shape, format=kind, usage=usage)

    def destroy(self) -> None:
        if self.raw and not self._viewed:
            self._sender.send_users_of(self)
            self.raw.destroy()
