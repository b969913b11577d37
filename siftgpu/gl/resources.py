"""Storage on the device. Each object has one owner, who closes it in a `Context.call`."""

from __future__ import annotations

import ctypes
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from siftgpu.errors import ContextLostError, DeviceError
from siftgpu.gl import api
from siftgpu.gl.context import Context
from siftgpu.host.copying import copied, copy

ALIGNMENT = 256  # of a bound range's offset: the most that a driver may ask for


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class _Object:
    """Storage that is counted in `gl.allocated`, and leaves nothing behind if it cannot be had."""

    def __init__(self, context: Context, kind: str, size: int) -> None:
        self._gl, self._kind, self.size = context.gl, kind, size
        name = ctypes.c_uint()
        getattr(self._gl, f"Gen{kind}")(1, ctypes.byref(name))
        self.name = self._gl.made(name.value, "allocating")
        self._gl.allocated += size
        self._gl.peak = max(self._gl.peak, self._gl.allocated)
        try:
            self._allocate()
            self._gl.check(f"allocating {size / 1e6:.1f} MB")
        except DeviceError:
            self.close()
            raise

    def _allocate(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        if self.name and not self._gl.lost:
            getattr(self._gl, f"Delete{self._kind}")(1, ctypes.byref(ctypes.c_uint(self.name)))
            self._gl.allocated -= self.size
        self.name = 0


class Buffer(_Object):
    """Bytes in the device's own memory."""

    def __init__(self, context: Context, size: int) -> None:
        super().__init__(context, "Buffers", aligned(max(size, 1)))

    def _bind(self) -> None:
        self._gl.BindBuffer(api.COPY_WRITE_BUFFER, self.name)

    def _allocate(self) -> None:
        self._bind()
        self._gl.BufferData(api.COPY_WRITE_BUFFER, self.size, None, api.DYNAMIC_COPY)

    def part(self, offset: int = 0, size: int | None = None) -> Range:
        return Range(self, offset, self.size - offset if size is None else size)

    def write(self, data: NDArray[Any], offset: int = 0) -> None:
        data = np.ascontiguousarray(data)
        self._bind()
        self._gl.BufferSubData(api.COPY_WRITE_BUFFER, offset, data.nbytes, data.ctypes.data)

    def copy_from(self, source: Range, offset: int) -> bool:
        """False if the source belongs to a context that has been lost."""
        if source.buffer._gl is not self._gl:
            return False
        self._bind()
        self._gl.BindBuffer(api.COPY_READ_BUFFER, source.buffer.name)
        targets = api.COPY_READ_BUFFER, api.COPY_WRITE_BUFFER
        self._gl.CopyBufferSubData(*targets, source.offset, offset, source.size)
        return True

    def clear(self) -> None:
        self.write(np.zeros(self.size, np.uint8))

    def read(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        """A copy of what programs wrote before a fence that has passed."""
        out = np.empty(shape, dtype)
        self._bind()
        self._gl.GetBufferSubData(api.COPY_WRITE_BUFFER, offset, out.nbytes, out.ctypes.data)
        return out

    def view(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        """As `read`, but perhaps no copy. So it must not outlive the call that asks for it."""
        return self.read(shape, dtype, offset)


@dataclass(frozen=True)
class Range:
    buffer: Buffer
    offset: int
    size: int

    def part(self) -> Range:
        return self


class HostBuffer(Buffer):
    """Bytes that cross between host and device.

    Where the driver can, they lie in host memory that programs read and write directly, so that
    the transfer overlaps their work and needs no count known beforehand.
    """

    def __init__(self, context: Context, size: int) -> None:
        self._mapped = context.traits.maps_persistently
        super().__init__(context, size)

    def _allocate(self) -> None:
        if not self._mapped:
            return super()._allocate()
        self._bind()
        access = (
            api.MAP_READ_BIT | api.MAP_WRITE_BIT | api.MAP_PERSISTENT_BIT | api.MAP_COHERENT_BIT
        )
        gl = self._gl
        gl.BufferStorage(api.COPY_WRITE_BUFFER, self.size, None, access | api.CLIENT_STORAGE_BIT)
        gl.check(f"allocating {self.size / 1e6:.1f} MB")
        address = gl.MapBufferRange(api.COPY_WRITE_BUFFER, 0, self.size, access)
        if address:
            self._memory = memoryview((ctypes.c_ubyte * self.size).from_address(address))

    def write(self, data: NDArray[Any], offset: int = 0) -> None:
        """Pack an array of any strides. The device must be done with these bytes."""
        if self._mapped:
            copy(np.ndarray(data.shape, data.dtype, self._memory, offset), data)
        else:
            super().write(data, offset)

    def read(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        if self._mapped:
            return copied(self.view(shape, dtype, offset))
        return super().read(shape, dtype, offset)

    def view(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        if self._mapped:
            return np.ndarray(shape, dtype, self._memory, offset)
        return super().read(shape, dtype, offset)

    def words(self, count: int) -> tuple[int, ...]:
        """The first few 32-bit words."""
        source = self._memory if self._mapped else self.read((count,), np.uint32).data
        return struct.unpack_from(f"{count}I", source)

    def close(self) -> None:
        self.__dict__.pop("_memory", None)
        super().close()


class ImportedBuffer(Buffer):
    """Memory that another interface has allocated and exported. The descriptor is consumed."""

    def __init__(self, context: Context, size: int, descriptor: int) -> None:
        self._descriptor = descriptor
        super().__init__(context, size)

    def _allocate(self) -> None:
        gl, memory = self._gl, ctypes.c_uint()
        gl.CreateMemoryObjectsEXT(1, ctypes.byref(memory))
        gl.ImportMemoryFdEXT(memory, self.size, api.HANDLE_TYPE_OPAQUE_FD_EXT, self._descriptor)
        self._bind()
        gl.BufferStorageMemEXT(api.COPY_WRITE_BUFFER, self.size, memory, 0)
        gl.DeleteMemoryObjectsEXT(1, ctypes.byref(memory))  # the buffer keeps it


class TextureArray(_Object):
    """Layers of float32 pixels."""

    def __init__(self, context: Context, width: int, height: int, layers: int) -> None:
        self.shape = width, height, layers
        super().__init__(context, "Textures", 4 * width * height * layers)

    def _allocate(self) -> None:
        gl = self._gl
        gl.BindTexture(api.TEXTURE_2D_ARRAY, self.name)
        gl.TexParameteri(api.TEXTURE_2D_ARRAY, api.TEXTURE_MIN_FILTER, api.NEAREST)
        gl.TexParameteri(api.TEXTURE_2D_ARRAY, api.TEXTURE_MAG_FILTER, api.NEAREST)
        gl.TexStorage3D(api.TEXTURE_2D_ARRAY, 1, api.R32F, *self.shape)


class LayerView(_Object):
    """Some layers of a texture, as a texture of their own that shares its storage."""

    def __init__(self, context: Context, texture: TextureArray, first: int, count: int) -> None:
        self._layers = texture.name, api.R32F, 0, 1, first, count
        super().__init__(context, "Textures", 0)

    def _allocate(self) -> None:
        gl = self._gl
        gl.TextureView(self.name, api.TEXTURE_2D_ARRAY, *self._layers)
        gl.BindTexture(api.TEXTURE_2D_ARRAY, self.name)
        gl.TexParameteri(api.TEXTURE_2D_ARRAY, api.TEXTURE_MIN_FILTER, api.NEAREST)
        gl.TexParameteri(api.TEXTURE_2D_ARRAY, api.TEXTURE_MAG_FILTER, api.NEAREST)


def reclaim(context: Context) -> None:
    """NVIDIA's driver frees a block once all in it is deleted and later commands have finished."""
    context.gl.Flush()
    context.gl.Finish()


class Fence:
    """Marks the commands so far, and sends them on their way."""

    def __init__(self, context: Context) -> None:
        self._gl = context.gl
        self._sync = self._gl.FenceSync(api.SYNC_GPU_COMMANDS_COMPLETE, 0)
        self._gl.Flush()

    def wait(self, doing: str) -> None:
        """Block until they are done. Call this once."""
        gl, status = self._gl, api.WAIT_FAILED
        if self._sync and not gl.lost:
            status = api.TIMEOUT_EXPIRED
            while status == api.TIMEOUT_EXPIRED:
                status = gl.ClientWaitSync(self._sync, api.SYNC_FLUSH_COMMANDS_BIT, 10**9)
            gl.DeleteSync(self._sync)
            gl.check(doing)
        if status == api.WAIT_FAILED:  # calls without a context do nothing, silently
            raise ContextLostError(
                f"the OpenGL context was lost while {doing}; the next call starts afresh"
            )
