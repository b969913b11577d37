"""Turns recorded steps into bind groups and packed arguments, which each replay reuses."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import wgpu

from siftgpu.gpu.commands import Arguments, Dispatch, Fill, Flush, Stage, Step
from siftgpu.gpu.shaders import Kernel, constant
from siftgpu.gpu.storage import ALIGNMENT, Range, Resource
from siftgpu.gpu.webgpu.encoder import Extents, widen
from siftgpu.gpu.webgpu.errors import translated
from siftgpu.gpu.webgpu.program import WebGpuProgram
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


class WebGpuCalls:
    """A list of dispatches, in which None stands for a flush. Barriers are left to wgpu.

    The plain uniforms of all lie in one buffer, so that a replay need not set them.
    """

    def __init__(
        self, device: WebGpuDevice, steps: Sequence[Step], programs: Mapping[Kernel, WebGpuProgram]
    ) -> None:
        self._device, steps = device, list(_expanded(steps, programs))
        self._calls: list[_Call | None] = []
        self._arguments = bytearray()
        self._serials: list[int] = []  # where the submission's number goes in those
        self._used: set[Resource] = set()
        self._written: Extents = {}
        self.stages: list[int] = []  # the first call of each
        usage = wgpu.BufferUsage.UNIFORM | wgpu.BufferUsage.COPY_DST
        with translated("recording commands"):
            size = ALIGNMENT * sum(type(step) is Dispatch for step in steps)
            self._uniforms = device.raw.create_buffer(size=size, usage=usage)
            for step in steps:
                if type(step) is Dispatch:
                    program = programs[step.kernel]
                    bind_group = self._bind_group(program, step)
                    self._calls.append(_Call(program.pipeline, bind_group, step.groups))
                elif type(step) is Flush:
                    self._calls.append(None)
                elif type(step) is Stage:
                    self.stages.append(len(self._calls))
            if self._arguments and not self._serials:
                device.raw.queue.write_buffer(self._uniforms, 0, self._arguments)

    def __call__(self) -> None:
        self.prepare()
        self.issue(0, None, self._device.flush)

    def prepare(self) -> None:
        device = self._device
        device.encoder.will_use(self._used, self._written)
        if self._serials:
            for offset in self._serials:
                struct.pack_into("I", self._arguments, offset, device.queue.submitted % 2**32)
            with translated("sending commands"):
                device.raw.queue.write_buffer(self._uniforms, 0, self._arguments)

    def issue(self, start: int, end: int | None, flush: Callable[[], None]) -> None:
        """Put some of the calls into the encoder's pass."""
        encoder, pipeline = self._device.encoder, None
        with translated("sending commands"):
            for call in self._calls[start:end]:
                if call is None:
                    flush()
                    pipeline = None
                    continue
                compute = encoder.compute_pass()
                if call.pipeline is not pipeline:
                    compute.set_pipeline(pipeline := call.pipeline)
                compute.set_bind_group(0, call.bind_group)
                compute.dispatch_workgroups(*call.groups)

    def _bind_group(self, program: WebGpuProgram, step: Dispatch) -> wgpu.GPUBindGroup:
        given: Mapping[str, Any] = step.resources
        entries = []
        for name, (number, kind, _) in program.signature.bindings.items():
            resource: object
            if kind is Kind.ARGUMENTS:
                resource = self._place_arguments(program, step.arguments)
            elif kind is Kind.SAMPLER:
                resource = self._device.sampler
            elif kind in (Kind.TEXTURE, Kind.IMAGE):
                resource = given[name].view
                self._used.add(given[name])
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
