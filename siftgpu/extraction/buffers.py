"""The device storage that all extractions on a context take turns with."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from siftgpu.errors import OutOfMemoryError
from siftgpu.extraction.sizes import Plan
from siftgpu.gl.commands import Commands
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Memory
from siftgpu.gl.resources import Buffer, HostBuffer, TextureArray, reclaim

DEFAULT_MEMORY = 4 * 2**30  # `max_memory`, unless given: whole images up to 27 megapixels
_SPARE_SLOTS = 3


@dataclass(eq=False)
class Slot:
    """The way in and out for one image in flight, and the commands recorded for it."""

    input: HostBuffer
    output: HostBuffer
    recorded: dict[Plan, tuple[Commands, bool]] = field(default_factory=dict)
    generation: int = -1  # of the workspace that the commands name

    def close(self) -> None:
        self.input.close()
        self.output.close()


class Workspace:
    """Grows to the largest of the images that it sees, as long as that stays within bounds."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.texture: TextureArray | None = None
        self.buffers: dict[str, Buffer] = {}
        self.uniforms = b""  # what their buffer holds
        self._generation = 0
        self._last: Plan | None = None
        self._spare: list[Slot] = []
        self._busy: set[Slot] = set()
        self._memory = context.resident(Memory)
        self._memory.register(self)

    @property
    def bytes_held(self) -> int:
        slots = [buffer for s in (*self._spare, *self._busy) for buffer in (s.input, s.output)]
        return sum(each.size for each in (self.texture, *self.buffers.values(), *slots) if each)

    def fits(self, plan: Plan, memory: int) -> bool:
        traits = self._context.traits
        return (
            plan.total_bytes <= memory
            and max(plan.layout.extent) <= traits.max_texture_side
            and plan.largest_block <= traits.max_block_bytes
        )

    def can_keep(self, plan: Plan, memory: int) -> bool:
        """Whether the texture at hand would serve a plan."""
        return self._suffices(plan) and self.bytes_held + self._slot_growth(plan) <= memory

    def reserve(self, plan: Plan) -> Slot:
        """Make room for a plan, and lend a slot until it is given back."""
        self._memory.use(self)
        if self._spare and plan is self._last:  # nothing has changed since it was found to fit
            ready = self._spare[-1]
            if ready.generation == self._generation and plan in ready.recorded:
                self._busy.add(self._spare.pop())
                return ready
        memory = plan.config.max_memory or DEFAULT_MEMORY
        if not self.fits(plan, memory):
            raise OutOfMemoryError(
                f"{plan.total_bytes:,} bytes are needed at once, which is beyond "
                f"max_memory={memory:,} or the device's limits"
            )
        into, out = plan.transfer_bytes
        slot = next((s for s in self._spare if s.input.size >= into and s.output.size >= out), None)
        if slot is None or not self._suffices(plan) or self.bytes_held > memory:
            try:
                slot = self._grow(plan, memory)
            except OutOfMemoryError:
                self.release()
                raise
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
        for each in (self.texture, *self.buffers.values(), *self._spare):
            if each:
                each.close()
        self.texture, self.buffers, self._spare, self.uniforms = None, {}, [], b""
        self._last = None
        reclaim(self._context)

    def _suffices(self, plan: Plan) -> bool:
        if self.texture is None:
            return False
        (width, height, layers), extent = self.texture.shape, plan.layout.extent
        roomy = width >= extent[0] and height >= extent[1] and layers >= plan.layers
        return roomy and all(self.buffers[n].size >= s for n, s in plan.buffer_bytes.items())

    def _slot_growth(self, plan: Plan) -> int:
        """In `_grow`, the oldest spare slot is the one to be replaced."""
        into, out = plan.transfer_bytes
        for old in self._spare[:1]:
            return max(into - old.input.size, 0) + max(out - old.output.size, 0)
        return into + out

    def _grow(self, plan: Plan, memory: int) -> Slot:
        """Keep what is large enough, unless that would waste memory or exceed it."""
        needed = shape = (*plan.layout.extent, plan.layers)
        into, out = plan.transfer_bytes
        if self.texture:
            width, height, layers = map(max, self.texture.shape, needed)
            shape = width, height, layers
            wasteful = math.prod(shape) > 2 * max(math.prod(needed), self.texture.size // 4)
            extra = 4 * math.prod(shape) - self.texture.size + self._slot_growth(plan)
            extra += sum(max(s - self.buffers[n].size, 0) for n, s in plan.buffer_bytes.items())
            if wasteful or self.bytes_held + extra > memory:
                self.release()
                shape = needed

        self._memory.make_room(plan.total_bytes, self)
        self._generation += 1
        if self.texture and self.texture.shape != shape:
            self.release()
        if self.texture is None:
            self.texture = TextureArray(self._context, *shape)
        for name, size in plan.buffer_bytes.items():
            if name not in self.buffers or self.buffers[name].size < size:
                if name in self.buffers:
                    self.buffers[name].close()
                self.buffers[name] = Buffer(self._context, size)
                if name == "state":
                    self.buffers[name].clear()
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
