"""OpenGL's buffers and textures."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from siftgpu.gpu.gl import api
from siftgpu.gpu.storage import Buffer, Texture, aligned
from siftgpu.host.copying import copied, copy

if TYPE_CHECKING:
    from siftgpu.gpu.gl.device import GlDevice

_TARGET = api.COPY_WRITE_BUFFER  # a binding that no program reads


def _new_name(generate: Callable[..., None], doing: str) -> int:
    name = ctypes.c_uint()
    generate(1, ctypes.byref(name))
    return api.made(name.value, doing)


class GlBuffer(Buffer):
    """Bytes in the GPU's own memory."""

    name = 0

    def __init__(self, device: GlDevice, size: int) -> None:
        self.gl = device.gl
        super().__init__(device, aligned(max(size, 1)))

    def allocate(self, doing: str) -> None:
        self.name = _new_name(self.gl.GenBuffers, doing)
        self.gl.BindBuffer(_TARGET, self.name)
        self._allocate_bound(doing)

    def _allocate_bound(self, doing: str) -> None:
        self.gl.BufferData(_TARGET, self.size, None, api.DYNAMIC_COPY)

    def destroy(self) -> None:
        self.gl.DeleteBuffers(1, ctypes.byref(ctypes.c_uint(self.name)))

    def write(self, data: NDArray[Any], offset: int = 0) -> None:
        data = np.ascontiguousarray(data)
        self.gl.BindBuffer(_TARGET, self.name)
        self.gl.BufferSubData(_TARGET, offset, data.nbytes, data.ctypes.data)

    def read(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        out = np.empty(shape, dtype)
        self.gl.BindBuffer(_TARGET, self.name)
        self.gl.GetBufferSubData(_TARGET, offset, out.nbytes, out.ctypes.data)
        return out


class MappedBuffer(GlBuffer):
    """Host memory that programs read and write directly.

    The transfer then overlaps their work, and needs no count known beforehand.
    """

    def _allocate_bound(self, doing: str) -> None:
        access = api.MAP_READ_BIT | api.MAP_WRITE_BIT
        access |= api.MAP_PERSISTENT_BIT | api.MAP_COHERENT_BIT
        self.gl.BufferStorage(_TARGET, self.size, None, access | api.CLIENT_STORAGE_BIT)
        self.gl.check(doing)
        if address := self.gl.MapBufferRange(_TARGET, 0, self.size, access):
            self._mapping = memoryview((ctypes.c_ubyte * self.size).from_address(address))

    def destroy(self) -> None:
        vars(self).pop("_mapping", None)  # so that a stray use raises, and does not crash
        super().destroy()

    def write(self, data: NDArray[Any], offset: int = 0) -> None:
        copy(np.ndarray(data.shape, data.dtype, self._mapping, offset), data)

    def read(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        return copied(self.view(shape, dtype, offset))

    def view(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        return np.ndarray(shape, dtype, self._mapping, offset)


class ImportedBuffer(GlBuffer):
    """Memory that another API has exported as a file descriptor, which this consumes."""

    def __init__(self, device: GlDevice, size: int, descriptor: int) -> None:
        self._descriptor = descriptor
        try:
            super().__init__(device, size)
        finally:
            if not self.name:  # so it was never imported
                os.close(descriptor)

    def _allocate_bound(self, doing: str) -> None:
        gl, memory = self.gl, ctypes.c_uint()
        gl.CreateMemoryObjectsEXT(1, ctypes.byref(memory))
        gl.ImportMemoryFdEXT(memory, self.size, api.HANDLE_TYPE_OPAQUE_FD_EXT, self._descriptor)
        gl.BufferStorageMemEXT(_TARGET, self.size, memory, 0)
        gl.DeleteMemoryObjectsEXT(1, ctypes.byref(memory))  # the buffer keeps it

    def copy_from(self, source: GlBuffer, start: int, size: int, offset: int) -> None:
        self.gl.BindBuffer(_TARGET, self.name)
        self.gl.BindBuffer(api.COPY_READ_BUFFER, source.name)
        self.gl.CopyBufferSubData(api.COPY_READ_BUFFER, _TARGET, start, offset, size)


class GlTexture(Texture):
    """A 2D array texture, or a view of one."""

    _device: GlDevice
    _views: dict[tuple[int, int], GlTexture]
    name = 0

    @property
    def format(self) -> int:
        return api.R16 if self.sample_bytes == 2 else api.R32F

    def allocate(self, doing: str) -> None:
        self.gl = gl = self._device.gl
        target = api.TEXTURE_2D_ARRAY
        self.name = _new_name(gl.GenTextures, doing)
        if self._viewed:
            whole, first = self._viewed
            gl.TextureView(self.name, target, whole.name, self.format, 0, 1, first, self.shape[2])
        gl.BindTexture(target, self.name)
        gl.TexParameteri(target, api.TEXTURE_MIN_FILTER, api.NEAREST)
        gl.TexParameteri(target, api.TEXTURE_MAG_FILTER, api.NEAREST)
        if not self._viewed:
            gl.TexStorage3D(target, 1, self.format, *self.shape)

    def destroy(self) -> None:
        for texture in (*self._views.values(), self):
            self.gl.DeleteTextures(1, ctypes.byref(ctypes.c_uint(texture.name)))
