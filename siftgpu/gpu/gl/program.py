"""A compute program, and what it must be given to run."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator
from time import thread_time
from typing import NamedTuple

from siftgpu.errors import ShaderError
from siftgpu.gpu.gl import api

# The entry point that sets a uniform of each type, by the number that OpenGL gives the type.
_SETTERS = {
    number: f"Uniform{width}{suffix}"
    for suffix, numbers in (
        ("f", (0x1406, 0x8B50, 0x8B51, 0x8B52)),
        ("i", (0x1404, 0x8B53, 0x8B54, 0x8B55)),
        ("ui", (0x1405, 0x8DC6, 0x8DC7, 0x8DC8)),
        ("i", (0x8B56, 0x8B57, 0x8B58, 0x8B59)),  # bool
    )
    for width, number in enumerate(numbers, 1)
}
_BLOCK_TARGETS = {
    api.SHADER_STORAGE_BLOCK: api.SHADER_STORAGE_BUFFER,
    api.UNIFORM_BLOCK: api.UNIFORM_BUFFER,
}

# NVIDIA's driver takes under 4 ms for a program in its disk cache, and about 100 to compile one.
_COMPILING_SECONDS = 0.025


class Argument(NamedTuple):
    """A plain `uniform` of a scalar or vector type."""

    location: int
    setter: str


class GlProgram:
    """A compute program. Making it starts the build, which the driver may do on its own threads.

    Those threads can delay the exit, so they are asked for only once a program has been compiled
    and not just read from the driver's cache.
    """

    def __init__(self, gl: api.Api, source: str) -> None:
        self._gl, self.source = gl, source
        self.blocks: dict[str, tuple[int, int]] = {}  # target and binding, by name in lower case
        self.sampler = self.image = ""  # their names; each is at unit 0
        self.arguments: dict[str, Argument] = {}  # those that the compiler has kept
        start = thread_time()  # which leaves out waits for the GIL
        self._shader = api.made(gl.CreateShader(api.COMPUTE_SHADER), "building a program")
        self.name = gl.CreateProgram()
        gl.ShaderSource(self._shader, 1, ctypes.byref(ctypes.c_char_p(source.encode())), None)
        gl.CompileShader(self._shader)
        gl.AttachShader(self.name, self._shader)
        gl.LinkProgram(self.name)
        if gl.offers_compiler_threads and thread_time() - start > _COMPILING_SECONDS:
            gl.MaxShaderCompilerThreadsARB(0xFFFFFFFF)  # as many as the driver likes
            gl.offers_compiler_threads = False

    def finish(self) -> None:
        """Wait for the build, and look up the program's blocks and uniforms."""
        gl, shader = self._gl, self._shader
        try:
            self._require(shader, gl.GetShaderiv, api.COMPILE_STATUS, gl.GetShaderInfoLog)
            self._require(self.name, gl.GetProgramiv, api.LINK_STATUS, gl.GetProgramInfoLog)
        except ShaderError:
            gl.DeleteProgram(self.name)
            raise
        finally:
            gl.DeleteShader(shader)
        for kind, target in _BLOCK_TARGETS.items():
            for label, (point,) in self._resources(kind, api.BUFFER_BINDING):
                self.blocks[label.lower()] = target, point
        for label, (location, kind) in self._resources(api.UNIFORM, api.LOCATION, api.TYPE):
            if kind == api.SAMPLER_2D_ARRAY:
                self.sampler = label
            elif kind == api.IMAGE_2D_ARRAY:
                self.image = label
            elif location >= 0:  # or else it is a block's member
                self.arguments[label] = Argument(location, _SETTERS[kind])

    def _require(
        self, name: int, query: Callable[..., None], status: int, read_log: Callable[..., None]
    ) -> None:
        passed = ctypes.c_int()
        query(name, status, ctypes.byref(passed))
        if not passed.value:
            log = ctypes.create_string_buffer(4096)
            read_log(name, len(log), None, log)
            raise ShaderError(log.value.decode(errors="replace"))

    def _resources(self, kind: int, *properties: int) -> Iterator[tuple[str, list[int]]]:
        gl, length = self._gl, len(properties)
        count, label = ctypes.c_int(), ctypes.create_string_buffer(64)
        wanted, values = (ctypes.c_uint * length)(*properties), (ctypes.c_int * length)()
        gl.GetProgramInterfaceiv(self.name, kind, api.ACTIVE_RESOURCES, ctypes.byref(count))
        for index in range(count.value):
            gl.GetProgramResourceiv(self.name, kind, index, length, wanted, length, None, values)
            gl.GetProgramResourceName(self.name, kind, index, len(label), None, label)
            yield label.value.decode(), list(values)
