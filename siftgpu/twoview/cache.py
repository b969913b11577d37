"""The images of many pairs, kept on the device from batch to batch."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping
from typing import Any

from siftgpu.cuda.starting import fast_path
from siftgpu.errors import ContextLostError
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Memory
from siftgpu.gl.resources import Buffer
from siftgpu.matching.sides import Side, Stored
from siftgpu.matching.tensor_cores import CudaSide

CACHE_BYTES = 2**29


class SideCache:
    """Drops the least recently used, and exceeds its size only if one batch does.

    Only `in` and `pinned` are for the caller's thread.
    """

    def __init__(self, context: Context, size: int = CACHE_BYTES) -> None:
        self._context, self._size, self._gl = context, size, context.gl
        self._stored: OrderedDict[Hashable, Any] = OrderedDict()
        self.bytes_held = 0
        self.pinned = False  # from asking what it has until the batch is submitted

    def __contains__(self, key: Hashable) -> bool:
        return key in self._stored and not self._gl.lost

    def admit(
        self, wanted: Collection[Hashable], new: Mapping[Hashable, Side]
    ) -> dict[Hashable, Any]:
        """The places of all that are wanted. Those of the `new` are still to be filled."""
        if self._gl.lost:
            self._gl, self._stored, self.bytes_held = self._context.gl, OrderedDict(), 0
        if any(key not in new and key not in self._stored for key in wanted):
            raise ContextLostError("the GPU lost its descriptors; the next call starts afresh")
        memory, growth = self._context.resident(Memory), sum(s.device_bytes for s in new.values())
        for key in wanted:
            if key not in new:
                self._stored.move_to_end(key)
        most = min(self._size, memory.budget // 2) - growth
        while self.bytes_held > most and len(self._stored) > len(wanted) - len(new):
            self._drop_oldest()
        memory.make_room(growth, self)
        for key, side in new.items():
            self._add(key, side)
        return {key: self._stored[key] for key in wanted}

    def _add(self, key: Hashable, side: Side) -> None:
        buffer = Buffer(self._context, side.device_bytes)
        self._stored[key] = Stored.within(buffer, side)
        self.bytes_held += buffer.size

    def _drop_oldest(self) -> None:
        """OpenGL keeps the bytes for as long as submitted commands need them."""
        buffer = self._stored.popitem(last=False)[1].tiles.buffer
        self.bytes_held -= buffer.size
        buffer.close()

    def release(self) -> None:
        while self._stored and not self.pinned:
            self._drop_oldest()

    def close(self) -> None:
        self.pinned = False
        self.release()
        self._context.resident(Memory).unregister(self)


class CudaSideCache(SideCache):
    """For tensor cores, once CUDA is ready. Its sides are filled as they are admitted."""

    def _add(self, key: Hashable, side: Side) -> None:
        gpu = fast_path(self._context).gpu
        assert gpu
        self._stored[key] = CudaSide.of(gpu, side)
        self.bytes_held += self._stored[key].nbytes

    def _drop_oldest(self) -> None:
        self.bytes_held -= self._stored.popitem(last=False)[1].nbytes
