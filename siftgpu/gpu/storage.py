"""Buffers and textures. Each has one owner, who uses and closes it in a `Device.call`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from numpy.typing import DTypeLike, NDArray

from siftgpu.errors import DeviceError

if TYPE_CHECKING:
    from siftgpu.gpu.device import Device

ALIGNMENT = 256  # of a bound range's offset: the most that a driver may ask for


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Resource(ABC):
    """Storage that counts towards the device's memory. A failed allocation leaves nothing."""

    def __init__(self, device: Device, size: int) -> None:
        doing = f"allocating {size / 1e6:.1f} MB"
        device.queue.check(doing)  # so that any error below is this allocation's own
        self.size, self.queue, self._memory = size, device.queue, device.memory
        self.closed = False
        self._memory.count(size)
        try:
            self.allocate(doing)
            device.poll_errors(doing)
        except DeviceError:
            self.close()
            raise

    def close(self) -> None:
        """Give the storage up. It is destroyed once the work submitted so far is done."""
        if not self.closed:
            self.closed = True
            self._memory.count(-self.size)
            self.queue.when_done(self.destroy)

    @abstractmethod
    def allocate(self, doing: str) -> None: ...

    @abstractmethod
    def destroy(self) -> None: ...


class Buffer(Resource):
    """Bytes that programs read and write."""

    def part(self, offset: int = 0, size: int | None = None) -> Range:
        return Range(self, offset, self.size - offset if size is None else size)

    @abstractmethod
    def write(self, data: NDArray[Any], offset: int = 0) -> None:
        """Pack an array of any strides into the buffer.

        It must begin at a whole word, and may spoil the rest of its last one.
        Earlier commands still see the old bytes, except in a host buffer: wait for them first.
        """

    @abstractmethod
    def read(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        """Return a copy of what a submission wrote. It must have been waited for."""

    def view(self, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0) -> NDArray[Any]:
        """Read without a copy where that is possible. The array must not outlive the call."""
        return self.read(shape, dtype, offset)


class Range(NamedTuple):
    buffer: Buffer
    offset: int
    size: int

    def part(self) -> Range:
        return self


class Texture(Resource):
    """Layers of pixels, which programs read and write as floats."""

    def __init__(
        self,
        device: Device,
        shape: tuple[int, int, int],
        sample_bytes: int,
        viewed: tuple[Self, int] | None = None,
    ) -> None:
        """With `viewed`, this is a view of another texture from one of its layers on."""
        self._device = device
        self._viewed: tuple[Self, int] | None = viewed
        self.shape = shape  # width, height and layers
        self.sample_bytes = sample_bytes  # 4 for float32, or 2 for 0..1 in steps of 1/65535
        self._views: dict[tuple[int, int], Self] = {}
        super().__init__(device, 0 if viewed else sample_bytes * math.prod(shape))

    def layers(self, first: int, count: int) -> Self:
        """Return a view of some layers, for sampling. It is destroyed with this texture."""
        if (first, count) not in self._views:
            shape, viewed = (*self.shape[:2], count), (self, first)
            self._views[first, count] = type(self)(self._device, shape, self.sample_bytes, viewed)
        return self._views[first, count]
