"""The device storage that all extractions on a device take turns with."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from siftgpu import cuda
from siftgpu.config import Config
from siftgpu.errors import OutOfMemoryError
from siftgpu.extraction.plan import PassPlan
from siftgpu.gpu.commands import Commands
from siftgpu.gpu.device import Device
from siftgpu.gpu.storage import Buffer, Texture

_DEFAULT_MEMORY = 4 * 2**30  # unless `max_memory` is given: whole images up to 40 megapixels
_MOST_SPARE, _MOST_RECORDED = 3, 32


@dataclass(eq=False)
class StagingBuffers:
    """The buffers for one pass's pixels and results, and the commands that name them."""

    buffers: dict[str, Buffer] = field(default_factory=dict)
    recorded: dict[PassPlan, Commands] = field(default_factory=dict)

    def close(self) -> None:
        for buffer in self.buffers.values():
            buffer.close()


def _growth(buffers: dict[str, Buffer], needed: dict[str, int]) -> int:
    """Return the bytes that some buffers lack."""
    sizes = {name: buffer.size for name, buffer in buffers.items()}
    return sum(max(size - sizes.get(name, 0), 0) for name, size in needed.items())


class PassBuffers:
    """Grows to the largest pass that it sees, as long as that stays within bounds.

    All passes share the texture and the work buffers. Each one under way has its own staging.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._memory = device, device.memory
        self.texture: Texture | None = None
        self.work: dict[str, Buffer] = {}
        self.uniforms = b""  # the content of work["plan"], to spare uploading it again
        self._spare: list[StagingBuffers] = []
        self._busy: set[StagingBuffers] = set()
        self._memory.register(self)

    @property
    def bytes_held(self) -> int:
        staged = [b for each in (*self._spare, *self._busy) for b in each.buffers.values()]
        return sum(each.size for each in (self.texture, *self.work.values(), *staged) if each)

    def allowance(self, config: Config) -> float:
        """Return the bytes that a pass may take: what the options and the device both allow."""
        return min(self._memory.allowance(config.max_memory), config.max_memory or _DEFAULT_MEMORY)

    def fits(self, plan: PassPlan, memory: float) -> bool:
        limits = self._device.limits
        return (
            plan.total_bytes <= memory
            and max(plan.atlas.extent) <= limits.max_texture_side
            and plan.largest_block <= limits.max_block_bytes
        )

    def can_keep(self, plan: PassPlan, memory: float) -> bool:
        """Return whether the texture at hand would serve a plan."""
        return self._suffices(plan) and self.bytes_held + self._staging_growth(plan) <= memory

    def reserve(self, plan: PassPlan) -> StagingBuffers:
        """Make room for a plan, and lend staging buffers until they are given back."""
        self._memory.use(self)
        staging = next((each for each in self._spare if plan in each.recorded), None)
        staging = staging or self._make_room(plan)
        self._spare.remove(staging)
        self._busy.add(staging)
        return staging

    def give_back(self, staging: StagingBuffers) -> None:
        self._busy.remove(staging)
        self._spare.append(staging)
        if len(staging.recorded) > _MOST_RECORDED:
            staging.recorded.clear()
        if len(self._spare) > _MOST_SPARE:
            self._spare.pop(0).close()

    def release(self) -> None:
        """Free all but the staging buffers in use."""
        self._forget_commands()
        for each in filter(None, (self.texture, *self.work.values(), *self._spare)):
            each.close()
        self.texture, self.work, self._spare, self.uniforms = None, {}, [], b""
        self._device.reclaim()

    def _forget_commands(self) -> None:
        for staging in (*self._spare, *self._busy):
            staging.recorded.clear()

    def _suffices(self, plan: PassPlan) -> bool:
        """Return whether the texture and the work buffers are large enough as they are."""
        if self.texture is None or self.texture.sample_bytes != plan.level_bytes:
            return False
        if _growth(self.work, plan.work_bytes):
            return False
        return all(has >= n for has, n in zip(self.texture.shape, plan.texture_shape, strict=True))

    def _staging_growth(self, plan: PassPlan) -> int:
        return _growth(self._spare[0].buffers if self._spare else {}, plan.staging_bytes)

    def _make_room(self, plan: PassPlan) -> StagingBuffers:
        if not (suffices := self._suffices(plan)):
            self._memory.measure()
        memory = self.allowance(plan.config)
        if not self.fits(plan, memory):
            limit = "max_memory=" if memory == plan.config.max_memory else "the allowance of "
            raise OutOfMemoryError(
                f"{plan.total_bytes:,} bytes are needed at once, which is beyond "
                f"{limit}{memory:,} or the device's limits"
            )
        if suffices and self.bytes_held <= memory:
            for staging in self._spare:
                if not _growth(staging.buffers, plan.staging_bytes):
                    return staging
        try:
            return self._grow(plan, memory)
        except OutOfMemoryError:  # the driver has refused, so free all idle storage and try again
            self.release()
            self._memory.make_room(self._memory.budget, self)
        try:
            return self._grow(plan, memory)
        except OutOfMemoryError:
            self.release()
            self._memory.note_refusal(plan.total_bytes)
            raise

    def _grow(self, plan: PassPlan, memory: float) -> StagingBuffers:
        """Allocate what is too small. Keep the rest, unless that wastes memory or exceeds it."""
        self._forget_commands()
        shape, sample_bytes = plan.texture_shape, plan.level_bytes
        if self.texture and self.texture.sample_bytes != sample_bytes:
            self.release()
        if self.texture:
            width, height, layers = map(max, self.texture.shape, shape)
            size = sample_bytes * width * height * layers
            wasteful = size > 2 * max(sample_bytes * math.prod(shape), self.texture.size)
            wasteful |= size > self.texture.size and layers > shape[2]  # as after a batch
            growth = _growth(self.work, plan.work_bytes) + self._staging_growth(plan)
            if wasteful or self.bytes_held + size - self.texture.size + growth > memory:
                self.release()
            elif size > self.texture.size:
                self.release()
                shape = width, height, layers
        growth = max(plan.total_bytes - self.bytes_held, 0)
        self._memory.make_room(growth, self, plan.config.max_memory)
        self.texture = self.texture or self._device.texture(*shape, sample_bytes)
        staging = self._spare.pop(0) if self._spare else StagingBuffers()
        self._spare.append(staging)
        for buffers, needed in (self.work, plan.work_bytes), (staging.buffers, plan.staging_bytes):
            for name, size in needed.items():
                if name in buffers and buffers[name].size < size:
                    buffers.pop(name).close()
                if name not in buffers:
                    buffers[name] = self._new_buffer(name, size, staged=buffers is staging.buffers)
        return staging

    def _new_buffer(self, name: str, size: int, *, staged: bool) -> Buffer:
        if name.startswith("cuda"):
            return cuda.SharedBuffer(self._device, size)
        buffer = self._device.buffer(size, host=staged)
        if name == "state":  # whose counts the programs expect at zero, and leave so
            buffer.write(np.zeros(size, np.uint8))
        return buffer
