"""Keeps the descriptors of many images on the device from batch to batch."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from siftgpu import cuda
from siftgpu.errors import ContextLostError
from siftgpu.gpu.device import Device
from siftgpu.matching.bundles import BLOCK_BYTES
from siftgpu.matching.sets import DescriptorSet, DeviceDescriptors
from siftgpu.matching.tensor_cores import CudaDescriptors

CACHE_BYTES = 2**29
_LEAST_PAGES = 16  # in a full cache


class _Page(NamedTuple):
    """Sets that are allocated and dropped together."""

    sets: dict[Hashable, Any]
    nbytes: int
    close: Callable[[], None]


class DescriptorCache:
    """Keeps descriptors on the device, and drops the least recently used when it is full.

    Sets that come together share a buffer, so that one dispatch can compare many pairs of them.
    It exceeds its size only for a batch that needs over half of it, or while one is submitted. Only
    `in` and `pinned` are for the caller's thread.
    """

    def __init__(self, device: Device, size: int = CACHE_BYTES) -> None:
        self._device, self._size, self._queue = device, size, device.queue
        self._pages: OrderedDict[int, _Page] = OrderedDict()  # by id, the longest unused first
        self._page_of: dict[Hashable, _Page] = {}
        self._bytes_of: dict[Hashable, int] = {}
        self.bytes_held = self._wanted_bytes = 0
        self.pinned = False  # nothing may be dropped, since a batch relies on what is here

    def __contains__(self, key: Hashable) -> bool:
        return key in self._page_of and not self._queue.lost

    @property
    def _room(self) -> int:
        return min(self._size, self._device.memory.budget // 2)

    def admit(
        self, wanted: Collection[Hashable], new: Mapping[Hashable, DescriptorSet]
    ) -> dict[Hashable, Any]:
        """Allocate storage for the `new` sets, and return all that are `wanted` on the device."""
        if self._queue.lost:
            self._queue, self.bytes_held = self._device.queue, 0
            self._pages, self._page_of, self._bytes_of = OrderedDict(), {}, {}
        if any(key not in new and key not in self._page_of for key in wanted):
            raise ContextLostError("the GPU lost its descriptors; the next call starts afresh")
        used = {id(self._page_of[key]): None for key in wanted if key not in new}
        for each in used:
            self._pages.move_to_end(each)
        growth = sum(each.device_bytes for each in new.values())
        while self.bytes_held > self._room - growth and len(self._pages) > len(used):
            self._drop_oldest()
        self._device.memory.make_room(growth, self)
        for page in self._allocate(new):
            self._pages[id(page)] = page
            self._page_of |= dict.fromkeys(page.sets, page)
            self._bytes_of |= {key: new[key].device_bytes for key in page.sets}
            self.bytes_held += page.nbytes
        self._wanted_bytes = sum(map(self._bytes_of.__getitem__, wanted))
        return {key: self._page_of[key].sets[key] for key in wanted}

    def settle(self) -> None:
        """Drop what is too much, now that the batch is submitted. It may have used every page."""
        self.pinned = False
        while self.bytes_held > max(self._room, 2 * self._wanted_bytes):
            self._drop_oldest()

    def _allocate(self, new: Mapping[Hashable, DescriptorSet]) -> Iterator[_Page]:
        most, left = min(BLOCK_BYTES, self._room // _LEAST_PAGES), list(new)
        while left:
            offsets, size = dict[Hashable, int](), 0
            while left and (not offsets or size + new[left[0]].device_bytes <= most):
                offsets[left[0]], size = size, size + new[left[0]].device_bytes
                del left[0]
            buffer = self._device.buffer(size)
            sets = {
                key: DeviceDescriptors.within(buffer, new[key], at) for key, at in offsets.items()
            }
            yield _Page(sets, buffer.size, buffer.close)

    def _drop_oldest(self) -> None:
        page = self._pages.popitem(last=False)[1]
        for key in page.sets:
            del self._page_of[key], self._bytes_of[key]
        self.bytes_held -= page.nbytes
        page.close()

    def release(self) -> None:
        while self._pages and not self.pinned:
            self._drop_oldest()

    def close(self) -> None:
        self.pinned = False
        self.release()
        self._device.memory.unregister(self)


class CudaDescriptorCache(DescriptorCache):
    """Keeps descriptors for the tensor cores, and uploads them as they are admitted."""

    def _allocate(self, new: Mapping[Hashable, DescriptorSet]) -> Iterator[_Page]:
        gpu = cuda.accelerator(self._device).gpu
        assert gpu
        for key, descriptors in new.items():
            stored = CudaDescriptors.of(gpu, descriptors)
            yield _Page({key: stored}, stored.nbytes, lambda: None)
