"""OpenGL calls recorded once and replayed, at about a microsecond each."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import Any

from siftgpu.gl import api
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.program import Program
from siftgpu.gl.resources import Buffer, LayerView, Range, TextureArray

# Barriers, named after what later commands read of a dispatch's writes.
PIXELS = api.TEXTURE_FETCH_BARRIER_BIT | api.SHADER_IMAGE_ACCESS_BARRIER_BIT
BUFFERS = api.SHADER_STORAGE_BARRIER_BIT
EVERYTHING = api.ALL_BARRIER_BITS
NOTHING = 0

Block = Buffer | Range | DeviceArray  # what a program may have as a storage block
Variable = ctypes.c_uint  # an argument whose `value` may change from one run to the next
Arguments = Mapping[str, float | tuple[float, ...] | Variable]  # plain uniforms, by name

GRID_WIDTH = 1024  # groups in a row; a grid's side may be limited to 65,535


def grid(groups: int) -> tuple[int, int]:
    """Room for this many groups, numbered as `group_index` in grid.glsl numbers them."""
    return min(groups, GRID_WIDTH), -(-groups // GRID_WIDTH)


def _converted(function: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    typed = zip(function.argtypes, arguments, strict=True) if arguments else ()
    return tuple(kind(each) if isinstance(each, int | float) else each for kind, each in typed)


class Commands:
    """A list of calls that assumes nothing of the bindings that it starts from."""

    def __init__(self, gl: api.Api) -> None:
        self._gl = gl
        self._calls: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._bound: dict[object, tuple[Any, ...]] = {}
        self._stages: list[tuple[str, int]] = []
        self._runs = self.dispatches = 0

    def _add(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._calls.append((function, arguments))

    def _set(self, place: object, function: Callable[..., Any], *arguments: Any) -> None:
        if self._bound.get(place) != arguments:
            self._bound[place] = arguments
            self._add(function, *arguments)

    def stage(self, name: str) -> None:
        """Name what follows, for `profile`."""
        self._stages.append((name, len(self._calls)))

    def use_uniforms(self, buffer: Buffer) -> None:
        self._add(self._gl.BindBufferRange, api.UNIFORM_BUFFER, 0, buffer.name, 0, buffer.size)

    def use_texture(self, texture: TextureArray) -> None:
        """Bind it to sampler 0 for reading and to image 0 for writing."""
        self._add(self._gl.BindTexture, api.TEXTURE_2D_ARRAY, texture.name)
        self._add(self._gl.BindImageTexture, 0, texture.name, 0, 1, 0, api.WRITE_ONLY, api.R32F)

    def use_layers(self, view: LayerView) -> None:
        """Bind them to sampler 0 in place of the whole texture."""
        self._add(self._gl.BindTexture, api.TEXTURE_2D_ARRAY, view.name)

    def bind_at_once(self, program: Program, parts: Mapping[str, Range]) -> None:
        """One call in place of those that `dispatch` would make. Needs `Traits.binds_many`."""
        by_point = {point: parts[name] for name, point in program.bindings.items()}
        points = range(min(by_point), max(by_point) + 1)
        ranges = [by_point.get(point, by_point[points.start]) for point in points]
        where = [(each.buffer.name, each.offset, each.size) for each in ranges]
        for point, place in zip(points, where, strict=True):
            self._bound[point] = api.SHADER_STORAGE_BUFFER, point, *place
        kinds: tuple[Any, ...] = ctypes.c_uint, ctypes.c_ssize_t, ctypes.c_ssize_t
        arrays = (
            (kind * len(points))(*column) for kind, *column in zip(kinds, *where, strict=True)
        )
        self._add(
            self._gl.BindBuffersRange, api.SHADER_STORAGE_BUFFER, points.start, len(points), *arrays
        )

    def dispatch(
        self,
        program: Program,
        groups: tuple[int, int] | tuple[int, int, int],
        *,
        then: int,
        arguments: Arguments | None = None,
        **blocks: Block,
    ) -> None:
        """Run a program, and `then` make its writes visible.

        Arguments and blocks that the program does not use are ignored.
        """
        gl = self._gl
        self._set("program", gl.UseProgram, program.name)
        for name, point in program.bindings.items():
            part = blocks[name].part()
            where = part.buffer.name, part.offset, part.size
            self._set(point, gl.BindBufferRange, api.SHADER_STORAGE_BUFFER, point, *where)
        for name, (location, setter) in program.arguments.items():
            value = (arguments or {})[name]
            components = value if isinstance(value, tuple) else (value,)
            self._set((program, name), getattr(gl, setter), location, *components)
        self._add(gl.DispatchCompute, *(*groups, 1)[:3])
        self.dispatches += 1
        if not gl.queues:  # a software renderer has now done the work, which may have taken long
            self._add(gl.checkpoint)
        self.barrier(then)

    def barrier(self, bits: int) -> None:
        """Two barriers in a row become one."""
        if bits:
            if self._calls and self._calls[-1][0] is self._gl.MemoryBarrier:
                bits |= self._calls.pop()[1][0]
            self._add(self._gl.MemoryBarrier, bits)

    def fill(self, block: Block, word: int) -> None:
        part, value = block.part(), ctypes.byref(ctypes.c_uint(word))
        self._add(self._gl.BindBuffer, api.COPY_WRITE_BUFFER, part.buffer.name)
        self._add(
            self._gl.ClearBufferSubData,
            *(api.COPY_WRITE_BUFFER, api.R32UI, part.offset, part.size),
            *(api.RED_INTEGER, api.UNSIGNED_INT, value),
        )

    def flush(self) -> None:
        """Let the device start on the commands so far."""
        self._add(self._gl.Flush)

    def run(self) -> None:
        self._runs += 1
        if self._runs == 2:  # they recur, and ctypes takes half as long over its own types
            self._calls = [(each, _converted(each, arguments)) for each, arguments in self._calls]
        for function, arguments in self._calls:
            function(*arguments)

    def start(self) -> None:
        """Run them, and have the device begin at once."""
        self.run()
        self._gl.Flush()

    def profile(self) -> dict[str, float]:
        """Run with timer queries, and return the device's milliseconds by stage."""
        gl, ends = self._gl, [start for _, start in self._stages] + [len(self._calls)]
        queries = (ctypes.c_uint * len(ends))()
        gl.GenQueries(len(ends), queries)
        for query, start, end in zip(queries, [0, *ends], ends, strict=False):
            for function, arguments in self._calls[start:end]:
                function(*arguments)
            gl.QueryCounter(query, api.TIMESTAMP)
        stamps = [ctypes.c_uint64() for _ in ends]
        for query, stamp in zip(queries, stamps, strict=True):
            gl.GetQueryObjectui64v(query, api.QUERY_RESULT, ctypes.byref(stamp))
        gl.DeleteQueries(len(ends), queries)
        times: dict[str, float] = {}
        for (name, _), before, after in zip(self._stages, stamps, stamps[1:], strict=False):
            times[name] = times.get(name, 0.0) + (after.value - before.value) / 1e6
        return times
