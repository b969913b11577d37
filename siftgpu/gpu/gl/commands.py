"""Turns recorded steps into OpenGL calls, which replay at about a microsecond each."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from siftgpu.gpu.commands import BUFFERS, EVERYTHING, PIXELS, Barrier, Dispatch, Fill, Flush, Step
from siftgpu.gpu.gl import api
from siftgpu.gpu.gl.program import GlProgram
from siftgpu.gpu.shaders import Kernel

if TYPE_CHECKING:
    from siftgpu.gpu.gl.device import GlDevice

_PIXEL_BITS = api.TEXTURE_FETCH_BARRIER_BIT | api.SHADER_IMAGE_ACCESS_BARRIER_BIT
_BARRIER_BITS = {
    PIXELS: _PIXEL_BITS,
    BUFFERS: api.SHADER_STORAGE_BARRIER_BIT,
    PIXELS | BUFFERS: _PIXEL_BITS | api.SHADER_STORAGE_BARRIER_BIT,
    EVERYTHING: api.ALL_BARRIER_BITS,
}


def _converted(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    typed = zip(function.argtypes, arguments, strict=True) if arguments else ()
    return tuple(kind(each) if isinstance(each, int | float) else each for kind, each in typed)


class GlCalls:
    """A list of calls that assumes nothing of the bindings that it starts from."""

    def __init__(
        self, device: GlDevice, steps: Sequence[Step], programs: Mapping[Kernel, GlProgram]
    ) -> None:
        self._device, self._serial, gl = device, ctypes.c_uint(), device.gl
        self._calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._state: dict[object, tuple[Any, ...]] = {}
        self.stages: list[int] = []  # the first call of each
        self._runs = 0
        for step in steps:
            if type(step) is Dispatch:
                self._dispatch(programs[step.kernel], step)
            elif type(step) is Barrier:
                self._add(gl.MemoryBarrier, _BARRIER_BITS[step.reads])
            elif type(step) is Flush:
                self._add(gl.Flush)
            elif type(step) is Fill:
                self._fill(*step.part, step.word)
            else:
                self.stages.append(len(self._calls))

    def __call__(self, start: int = 0, end: int | None = None) -> None:
        self._serial.value = self._device.queue.submitted
        self._runs += 1
        if self._runs == 2:  # they recur, and ctypes takes half as long over its own types
            self._calls = [(each, _converted(each, arguments)) for each, arguments in self._calls]
        for function, arguments in self._calls[start:end]:
            function(*arguments)

    def _add(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._calls.append((function, arguments))

    def _set(self, state: object, function: Callable[..., Any], *arguments: Any) -> None:
        """Add a call that sets some state, unless an earlier one has set it so."""
        if self._state.get(state) != arguments:
            self._state[state] = arguments
            self._calls.append((function, arguments))

    def _dispatch(self, program: GlProgram, step: Dispatch) -> None:
        gl = self._device.gl
        resources: Mapping[str, Any] = step.resources
        self._set("program", gl.UseProgram, program.name)
        for name, place in program.blocks.items():
            buffer, offset, size = resources[name].part()
            self._set(place, gl.BindBufferRange, *place, buffer.name, offset, size)
        if program.sampler:
            sampled = resources[program.sampler].name
            self._set("sampler", gl.BindTexture, api.TEXTURE_2D_ARRAY, sampled)
        if program.image:
            written = resources[program.image]
            access = api.WRITE_ONLY, written.format
            self._set("image", gl.BindImageTexture, 0, written.name, 0, 1, 0, *access)
        for name, (location, setter) in program.arguments.items():
            value = self._serial if name == "serial" else step.arguments[name]
            components = value if isinstance(value, tuple) else (value,)
            self._set((program, name), getattr(gl, setter), location, *components)
        self._add(gl.DispatchCompute, *(*step.groups, 1)[:3])
        if not gl.queues:  # a software renderer has now done the work, which may have taken long
            self._add(self._device.checkpoint)

    def _fill(self, buffer: Any, offset: int, size: int, word: int) -> None:
        gl, target = self._device.gl, api.COPY_WRITE_BUFFER
        value = api.RED_INTEGER, api.UNSIGNED_INT, ctypes.byref(ctypes.c_uint(word))
        self._add(gl.BindBuffer, target, buffer.name)
        self._add(gl.ClearBufferSubData, target, api.R32UI, offset, size, *value)
