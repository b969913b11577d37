"""Turns recorded steps into bind groups and packed arguments, which each replay reuses."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import wgpu

from siftgpu.gpu.commands import Arguments, Dispatch, Fill, Flush, Stage, Step
from siftgpu.gpu.shaders import Kernel, constant
from siftgpu.gpu.storage import ALIGNMENT, Range, Resource
from siftgpu.gpu.webgpu.errors import translated
from siftgpu.gpu.webgpu.program import WebGpuProgram
from siftgpu.gpu.webgpu.sender import Extents, widen
from siftgpu.gpu.webgpu.signature import Kind

if TYPE_CHECKING:
    from siftgpu.gpu.webgpu.device import WebGpuDevice

FILL = Kernel.of("buffer_fill")
_FILL_BYTES = 2**26  # in one dispatch


class _Call(NamedTuple):
    pipeline: wgpu.GPUComputePipeline
    bind_group: wgpu.GPUBindGroup
    groups: tuple[int, ...]


def _fills(step: Fill) -> Iterator[Dispatch]:
    buffer, offset, size = step.part
    for start in range(0, size, _FILL_BYTES):
        part = Range(buffer, offset + start, min(size - start, _FILL_BYTES))
        groups = -(-part.size // 4 // constant("buffer_fill.comp", "GROUP_WORDS"))
        arguments = {"word": step.word, "count": part.size // 4}
        yield Dispatch(FILL, (groups,), arguments, {"target": part})


def _expanded(steps: Sequence[Step], programs: Mapping[Kernel, WebGpuProgram]) -> Iterator[Step]:
    """Replace fills by dispatches, and give the last group of list_last_group.glsl its own."""
    for step in steps:
        if type(step) is Fill:
            yield from _fills(step)
        elif type(step) is Dispatch and "finishing" in programs[step.kernel].signature.arguments:
            yield step._replace(arguments={**step.arguments, "finishing": False})
            yield step._replace(arguments={**step.arguments, "finishing": True}, groups=(1,))
        else:
            yield step


def _apart(program: WebGpuProgram, step: Dispatch) -> Mapping[str, Any]:
    """Return the resources. LAYERS_APART in extract_levels.glsl needs a view of each layer."""
    given: Mapping[str, Any] = step.resources
    if not {"gaussians", "target"} <= program.signature.bindings.keys():
        return given
    layers: Any = step.arguments["layers"]
    read, written = (given["target"].layers(layer, 1) for layer in layers)
    return {**given, "gaussians": read, "target": written}


class WebGpuCalls:
    """Dispatches, in one pass from each flush to the next. wgpu places the barriers in it.

    The plain uniforms of all lie in one buffer, so that a replay need not set them. A pass can be
    sent only once, so those for the next replay are recorded while the device works on this one.
    """

    def __init__(
        self, device: WebGpuDevice, steps: Sequence[Step], programs: Mapping[Kernel, WebGpuProgram]
    ) -> None:
        self._device, steps = device, list(_expanded(steps, programs))
        self._runs: list[list[_Call]] = [[]]  # between flushes
        self.stages: list[list[_Call]] = [[]]  # the same calls: before any stage, and in each
        self._arguments = bytearray()
        self._serials: list[int] = []  # where the submission's number goes in those
        self._serial: int | None = None  # the one that the device has
        self._used: set[Resource] = set()
        self._written: Extents = {}
        self._has_run = False
        self._ahead: list[wgpu.GPUCommandBuffer | None] = []
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST
        with translated("recording commands"):
            size = ALIGNMENT * sum(type(step) is Dispatch for step in steps)
            self._uniforms = device.raw.create_buffer(size=size, usage=usage)
            for step in steps:
                if type(step) is Dispatch:
                    program = programs[step.kernel]
                    call = _Call(program.pipeline, self._bind_group(program, step), step.groups)
                    self._runs[-1].append(call)
                    self.stages[-1].append(call)
                elif type(step) is Flush and not step.optional:  # a pass costs the host 0.1 ms
                    self._runs.append([])
                elif type(step) is Stage:
                    self.stages.append([])

    def __call__(self) -> None:
        device, ahead, self._ahead = self._device, self._ahead, []
        if any(each.closed for each in self._used):
            ahead = []  # wgpu raises an error in recording them, but aborts in sending them
        with translated("sending commands"):
            self.prepare()
            for number, calls in enumerate(self._runs):
                if number:
                    device.flush()
                if calls:
                    device.sender.unsent.append(ahead[number] if ahead else self.recorded(calls))
        if self._has_run:
            device.sender.after_fence.append(self._record_ahead)
        self._has_run = True

    def prepare(self) -> None:
        self._device.sender.will_use(self._used, self._written)
        self._upload_arguments(self._device.queue.submitted)

    def recorded(
        self, calls: list[_Call], timestamps: wgpu.ComputePassTimestampWrites | None = None
    ) -> wgpu.GPUCommandBuffer:
        commands = self._device.raw.create_command_encoder()
        compute, pipeline = commands.begin_compute_pass(timestamp_writes=timestamps), None
        for call in calls:
            if call.pipeline is not pipeline:
                compute.set_pipeline(pipeline := call.pipeline)
            compute.set_bind_group(0, call.bind_group)
            compute.dispatch_workgroups(*call.groups)
        compute.end()
        return commands.finish()

    def _record_ahead(self) -> None:
        if not any(each.closed for each in self._used):
            self._ahead = [self.recorded(calls) if calls else None for calls in self._runs]
            self._upload_arguments(self._device.queue.submitted + 1)

    def _upload_arguments(self, serial: int) -> None:
        if self._arguments and (self._serial is None or (self._serials and serial != self._serial)):
            for offset in self._serials:
                struct.pack_into("I", self._arguments, offset, serial % 2**32)
            self._device.raw.queue.write_buffer(self._uniforms, 0, self._arguments)
            self._serial = serial

    def _bind_group(self, program: WebGpuProgram, step: Dispatch) -> wgpu.GPUBindGroup:
        given, entries = _apart(program, step), []
        for name, (number, kind, _) in program.signature.bindings.items():
            resource: object
            if kind is Kind.ARGUMENTS:
                resource = self._place_arguments(program, step.arguments)
            elif kind is Kind.SAMPLER:
                resource = self._device.sampler
            elif kind in (Kind.TEXTURE, Kind.IMAGE):
                resource = given[name].view
                self._used.add(given[name].whole)
            else:
                resource = self._block(*given[name].part(), written=kind is Kind.WRITTEN_BLOCK)
            entries.append(wgpu.BindGroupEntry(binding=number, resource=resource))
        return self._device.raw.create_bind_group(layout=program.layout, entries=entries)

    def _place_arguments(self, program: WebGpuProgram, arguments: Arguments) -> wgpu.BufferBinding:
        offset = len(self._arguments)
        self._arguments += program.packed({**arguments, "serial": 0})
        if serial := program.signature.arguments.get("serial"):
            self._serials.append(offset + serial.offset)
        return wgpu.BufferBinding(buffer=self._uniforms, offset=offset, size=ALIGNMENT)

    def _block(self, buffer: Any, offset: int, size: int, *, written: bool) -> wgpu.BufferBinding:
        size = max(size, min(ALIGNMENT, buffer.size - offset))  # wgpu wants a whole record at least
        if written and buffer.host:
            widen(self._written, {buffer: (offset, offset + size)})
        self._used.add(buffer)
        return wgpu.BufferBinding(buffer=buffer.raw, offset=offset, size=size)
