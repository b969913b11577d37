"""Like frames in stacks, since one small frame cannot fill a GPU.

One dispatch builds a level of all their pyramids. Each later stage is dispatched once for each
frame, with no barrier between frames. A stack has one wait, and gives CUDA one turn.

`Stacks` belongs to a context, and all of it runs in that context's `call` or `post`.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from siftgpu.cuda.sharing import SharedBuffer
from siftgpu.extraction.passes import FeatureArrays, HostFeatures, PassInput, download
from siftgpu.extraction.pipeline import Pipeline, chain
from siftgpu.extraction.plan import PassPlan
from siftgpu.extraction.stages.recording import Recording
from siftgpu.extraction.uniforms import uniforms
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import NOTHING, Arguments, Block, Commands, Variable, grid
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Memory
from siftgpu.gl.resources import (
    ALIGNMENT,
    Buffer,
    Fence,
    HostBuffer,
    LayerView,
    Range,
    TextureArray,
    reclaim,
)
from siftgpu.shaderbag import Constant, ShaderBag

_MOST_FRAMES, _MOST_BYTES = 16, 3 * 2**30
_HOST_PIXELS = 2**20  # larger frames fill the GPU alone, and gain only by sharing CUDA's turn


class _StackRecording(Recording):
    """The blocks are the first frame's. A buffer holds as much again for each further frame."""

    def __init__(
        self,
        plan: PassPlan,
        shaders: ShaderBag,
        commands: Commands,
        blocks: dict[str, Block],
        views: Sequence[LayerView],
        strides: dict[Buffer, int],
        binds_many: bool,
    ) -> None:
        super().__init__(plan, shaders, commands, blocks)
        self._views, self._strides, self._binds_many = views, strides, binds_many

    def dispatch(
        self,
        source: str,
        constants: dict[str, Constant],
        groups: int,
        *,
        then: int,
        arguments: Arguments | None = None,
        **blocks: Block,
    ) -> None:
        commands, frames = self._commands, len(self._views)
        if together := "STACKED" in constants:
            constants = constants | {"STACKED": self.plan.layers}

        def record() -> None:
            program = self.shaders.program(source, **constants)
            first = {name: block.part() for name, block in (self.blocks | blocks).items()}
            for frame, view in enumerate(self._views[:1] if together else self._views):
                if not source.startswith(("pyramid_", "list_")):
                    commands.use_layers(view)
                parts = {name: self._moved(first[name], frame) for name in program.bindings}
                if self._binds_many and len(parts) > 1:
                    commands.bind_at_once(program, parts)
                shape = *grid(groups), frames if together else 1
                commands.dispatch(program, shape, then=NOTHING, arguments=arguments, **parts)
            commands.barrier(then)

        self.shaders.prepare(source, **constants)
        self._steps.append(record)

    def _moved(self, part: Range, frame: int) -> Range:
        return Range(part.buffer, part.offset + frame * self._strides[part.buffer], part.size)


@dataclass(eq=False)
class _Tray:
    """The buffers through which one stack's pixels go in and its results come out."""

    plan: PassPlan
    generation: int
    buffers: dict[str, Any] = field(default_factory=dict)  # "pixels", "header" and "results"
    recorded: dict[int, Commands] = field(default_factory=dict)  # by the number of frames

    def close(self) -> None:
        while self.buffers:
            self.buffers.popitem()[1].close()


class Flight(NamedTuple):
    stacks: Stacks
    tray: _Tray
    frames: int
    fence: Fence
    serial: int
    errors: int


class Stacks:
    """Keeps the storage for one plan at a time."""

    def __init__(self, context: Context) -> None:
        self._context, self._memory = context, context.resident(Memory)
        self._pipeline = context.resident(Pipeline)
        self._serial, self._generation = Variable(), 0
        self._plan: PassPlan | None = None
        self._texture: TextureArray | None = None
        self._views: list[LayerView] = []
        self._named: dict[str, Buffer] = {}
        self._spare: list[_Tray] = []
        self._uniforms = b""  # the content of that buffer, to spare uploading it again
        self._memory.register(self)

    @property
    def bytes_held(self) -> int:
        return len(self._views) * self._plan.total_bytes if self._plan else 0

    def height(self, inputs: PassInput) -> int:
        """How many frames like this one make a stack. Below 2 they had better go one by one."""
        plan, (width, height) = self._pipeline.plan(inputs), inputs.image.size
        room = min(self._memory.allowance(None) / 2, _MOST_BYTES)
        gains = width * height <= _HOST_PIXELS or plan.from_cuda or plan.to_cuda
        fits = plan.atlas.searched and self._pipeline.buffers.fits(plan, room)
        return min(int(room // plan.total_bytes), _MOST_FRAMES) if gains and fits else 0

    def submit(self, inputs: PassInput, frames: Sequence[Any]) -> Flight:
        """The frames are pixels like those of `inputs`."""
        plan, tray = self._pipeline.plan(inputs), None
        try:
            self._memory.use(self)
            if plan is not self._plan or len(frames) > len(self._views):
                self._allocate(plan, len(frames))
            tray = self._spare.pop() if self._spare else _Tray(plan, self._generation)
            if len(frames) not in tray.recorded:
                tray.recorded[len(frames)] = self._record(tray, len(frames))
            self._upload(inputs, frames, tray)
            self._serial.value += 1
            tray.recorded[len(frames)].run()
        except BaseException:
            if tray:
                tray.close()
            self.release()
            raise
        context = self._context
        return Flight(
            self, tray, len(frames), Fence(context), self._serial.value, context.gl.errors
        )

    def land(self, flight: Flight, *, wanted: bool = True) -> list[HostFeatures | None]:
        """A frame has None if it must be extracted alone, as when a list has overflowed."""
        tray, sound = flight.tray, False
        try:
            flight.fence.wait("extracting features")
            sound = flight.errors == self._context.gl.errors
            if not (sound and wanted):
                return [None] * flight.frames
            words = tray.buffers["header"].read((flight.frames, ALIGNMENT // 4), np.uint32)
            headers = map(self._pipeline.header, words[:, : self._pipeline.header_words].tolist())
            return [self._found(flight, *each) for each in enumerate(headers)]
        finally:
            if not sound:  # a pass that ran in part leaves counts behind
                self.release()
            if tray.generation == self._generation and len(self._spare) < 2:
                self._spare.append(tray)
            else:
                tray.close()

    def _found(self, flight: Flight, frame: int, header: Sequence[int]) -> HostFeatures | None:
        plan, buffers = flight.tray.plan, flight.tray.buffers
        serial, *counts, uncapped = header
        if serial != flight.serial or any(map(operator.gt, counts, plan.capacity)):
            return None
        count, start = counts[2], frame * plan.transfer_bytes[1]
        arrays = {
            name: DeviceArray(buffers["results"], start + offset, (count, *row), dtype)
            for name, (row, dtype, offset) in plan.results.items()
        }
        uncapped = uncapped if plan.capped else count
        return download(FeatureArrays(**arrays, uncapped=uncapped, fell_back=False))

    def _allocate(self, plan: PassPlan, frames: int) -> None:
        self.release()
        self._memory.make_room(frames * plan.total_bytes, self)
        context, layers = self._context, plan.layers
        self._texture = texture = TextureArray(context, *plan.atlas.extent, frames * layers)
        for frame in range(frames):
            self._views.append(LayerView(context, texture, frame * layers, layers))
        for name, size in plan.buffer_bytes.items():
            self._named[name] = Buffer(context, size if name == "uniforms" else frames * size)
        self._named["state"].clear()
        self._plan = plan

    def _record(self, tray: _Tray, frames: int) -> Commands:
        plan, context, own = tray.plan, self._context, tray.buffers
        strides = {self._named[name]: size for name, size in plan.buffer_bytes.items()}
        for name, size, shared in (
            ("pixels", plan.input_parts["pixels"][1], plan.from_cuda),
            ("header", ALIGNMENT, False),
            ("results", plan.transfer_bytes[1], plan.to_cuda),
        ):
            if name not in own:
                kind = SharedBuffer if shared else HostBuffer
                own[name] = kind(context, len(self._views) * size)
            strides[own[name]] = size
        blocks: dict[str, Block] = {n: b.part(0, strides[b]) for n, b in self._named.items()}
        blocks |= {name: own["results"].part(*part) for name, part in plan.output_parts.items()}
        blocks |= {"header": own["header"].part(0, ALIGNMENT), "pixels": own["pixels"]}
        blocks["mask"] = own["pixels"].part(0, 4)  # there is none, so it is never read

        assert self._texture
        commands = Commands(context.gl)
        commands.use_texture(self._texture)
        commands.use_uniforms(self._named["uniforms"])
        shaders, views = context.resident(ShaderBag), self._views[:frames]
        recording = _StackRecording(
            plan, shaders, commands, blocks, views, strides, context.traits.binds_many
        )
        chain(recording, self._serial, subpixel=plan.config.subpixel)
        return recording.finish()

    def _upload(self, inputs: PassInput, frames: Sequence[Any], tray: _Tray) -> None:
        plan, way_in = tray.plan, tray.buffers["pixels"]
        values = uniforms(plan, inputs, plan.atlas.extent)
        if values != self._uniforms:
            self._named["uniforms"].write(np.frombuffer(values, np.uint8))
            self._uniforms = values
        for number, pixels in enumerate(frames):
            offset = number * plan.input_parts["pixels"][1]
            if plan.from_cuda:
                pixels.pack_into(way_in.address + offset)
            else:
                way_in.write(pixels, offset)
        if plan.from_cuda or plan.to_cuda:  # also for the copies of the tray's last results
            (way_in if plan.from_cuda else tray.buffers["results"]).gpu.wait()

    def release(self) -> None:
        """OpenGL keeps what running commands still need."""
        held = [*self._views, self._texture, *self._named.values(), *self._spare]
        self._plan = self._texture = None
        self._views, self._named, self._spare, self._uniforms = [], {}, [], b""
        self._generation += 1
        for each in filter(None, held):
            each.close()
        if any(held):
            reclaim(self._context)
