"""The device storage that all extractions on a context take turns with."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from siftgpu.config import Config
from siftgpu.cuda.sharing import SharedBuffer
from siftgpu.errors import OutOfMemoryError
from siftgpu.extraction.plan import PassPlan
from siftgpu.gl.commands import Commands
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Memory
from siftgpu.gl.resources import Buffer, HostBuffer, TextureArray, reclaim

_DEFAULT_MEMORY = 4 * 2**30  # unless `max_memory` is given: whole images up to 24 megapixels
_SPARE_SLOTS = 3


@dataclass(eq=False)
class Slot:
    """The buffers for one pass's pixels and results, and the commands recorded for them."""

    input: HostBuffer
    output: HostBuffer
    recorded: dict[PassPlan, tuple[Commands, bool]] = field(default_factory=dict)
    generation: int = -1  # of the `PassBuffers` that the commands name
    shared: SharedBuffer | None = None  # made when CUDA first needs it: an output, then an input

    @property
    def buffers(self) -> list[Buffer]:
        return [self.input, self.output, *([self.shared] if self.shared else [])]

    def close(self) -> None:
        for buffer in self.buffers:
            buffer.close()


class PassBuffers:
    """Grows to the largest of the images that it sees, as long as that stays within bounds."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.texture: TextureArray | None = None
        self.named: dict[str, Buffer] = {}
        self.uniforms = b""  # the content of named["uniforms"], to spare uploading it again
        self._generation = 0
        self._last: PassPlan | None = None
        self._spare: list[Slot] = []
        self._busy: set[Slot] = set()
        self.memory = context.resident(Memory)
        self.memory.register(self)

    @property
    def bytes_held(self) -> int:
        slots = [buffer for s in (*self._spare, *self._busy) for buffer in s.buffers]
        return sum(each.size for each in (self.texture, *self.named.values(), *slots) if each)

    def allowance(self, config: Config) -> float:
        """The bytes that a pass may take: what the options allow, if the device has that much."""
        return min(self.memory.allowance(config.max_memory), config.max_memory or _DEFAULT_MEMORY)

    def fits(self, plan: PassPlan, memory: float) -> bool:
        traits = self._context.traits
        return (
            plan.total_bytes <= memory
            and max(plan.atlas.extent) <= traits.max_texture_side
            and plan.largest_block <= traits.max_block_bytes
        )

    def can_keep(self, plan: PassPlan, memory: float) -> bool:
        """Whether the texture at hand would serve a plan."""
        return self._suffices(plan) and self.bytes_held + self._slot_growth(plan) <= memory

    def reserve(self, plan: PassPlan) -> Slot:
        """Make room for a plan, and lend a slot until it is given back."""
        self.memory.use(self)
        if self._spare and plan is self._last:  # nothing has changed since it was found to fit
            ready = self._spare[-1]
            if ready.generation == self._generation and plan in ready.recorded:
                self._busy.add(self._spare.pop())
                return ready
        if not self._suffices(plan):
            self.memory.measure()
        memory = self.allowance(plan.config)
        if not self.fits(plan, memory):
            limit = "max_memory=" if memory == plan.config.max_memory else "the allowance of "
            raise OutOfMemoryError(
                f"{plan.total_bytes:,} bytes are needed at once, which is beyond "
                f"{limit}{memory:,} or the device's limits"
            )
        into, out = plan.transfer_bytes
        slot = next((s for s in self._spare if s.input.size >= into and s.output.size >= out), None)
        if slot is None or not self._suffices(plan) or self.bytes_held > memory:
            slot = self._allocate(plan, memory)
        self._last = plan
        self._spare.remove(slot)
        self._busy.add(slot)
        if slot.generation != self._generation or len(slot.recorded) > 32:
            slot.recorded.clear()
            slot.generation = self._generation
        return slot

    def give_back(self, slot: Slot) -> None:
        self._busy.remove(slot)
        self._spare.append(slot)
        if len(self._spare) > _SPARE_SLOTS:
            self._spare.pop(0).close()

    def release(self) -> None:
        """Free all but the slots in use. OpenGL keeps what running commands still need."""
        for each in (self.texture, *self.named.values(), *self._spare):
            if each:
                each.close()
        self.texture, self.named, self._spare, self.uniforms = None, {}, [], b""
        self._last = None
        self._generation += 1
        reclaim(self._context)

    def _suffices(self, plan: PassPlan) -> bool:
        """Whether the texture and the named buffers are large enough as they are."""
        if self.texture is None:
            return False
        (width, height, layers), extent = self.texture.shape, plan.atlas.extent
        roomy = width >= extent[0] and height >= extent[1] and layers >= plan.layers
        return roomy and all(self.named[n].size >= s for n, s in plan.buffer_bytes.items())

    def _slot_growth(self, plan: PassPlan) -> int:
        """The bytes that `_grow` would add in slots. It replaces the oldest spare one."""
        into, out = plan.transfer_bytes
        for old in self._spare[:1]:
            return max(into - old.input.size, 0) + max(out - old.output.size, 0)
        return into + out

    def _allocate(self, plan: PassPlan, memory: float) -> Slot:
        """If the driver refuses, try once more with all idle storage freed."""
        try:
            return self._grow(plan, memory)
        except OutOfMemoryError:
            self.release()
            self.memory.make_room(self.memory.budget, self)
        try:
            return self._grow(plan, memory)
        except OutOfMemoryError:
            self.release()
            self.memory.note_refusal(plan.total_bytes)
            raise

    def _grow(self, plan: PassPlan, memory: float) -> Slot:
        """Keep what is large enough, unless that would waste memory or exceed it."""
        needed = shape = (*plan.atlas.extent, plan.layers)
        into, out = plan.transfer_bytes
        if self.texture:
            width, height, layers = map(max, self.texture.shape, needed)
            shape = width, height, layers
            wasteful = math.prod(shape) > 2 * max(math.prod(needed), self.texture.size // 4)
            extra = 4 * math.prod(shape) - self.texture.size + self._slot_growth(plan)
            extra += sum(max(s - self.named[n].size, 0) for n, s in plan.buffer_bytes.items())
            if wasteful or self.bytes_held + extra > memory:
                self.release()
                shape = needed

        self._generation += 1
        if self.texture and self.texture.shape != shape:
            self.release()
        growth = max(plan.total_bytes - self.bytes_held, 0)
        self.memory.make_room(growth, self, plan.config.max_memory)
        if self.texture is None:
            self.texture = TextureArray(self._context, *shape)
        for name, size in plan.buffer_bytes.items():
            if name not in self.named or self.named[name].size < size:
                if name in self.named:
                    self.named[name].close()
                self.named[name] = Buffer(self._context, size)
                if name == "state":
                    self.named[name].clear()
        if self._spare:
            old = self._spare.pop(0)
            into, out = max(into, old.input.size), max(out, old.output.size)
            old.close()
        way_in = HostBuffer(self._context, into)
        try:
            self._spare.append(Slot(way_in, HostBuffer(self._context, out)))
        except OutOfMemoryError:
            way_in.close()
            raise
        return self._spare[-1]
