"""A device with an OpenGL 4.3 context."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from siftgpu.errors import ContextLostError, DeviceError
from siftgpu.gpu import shaders
from siftgpu.gpu.commands import Commands, Stage, Step
from siftgpu.gpu.device import Device, Limits
from siftgpu.gpu.gl import api, window
from siftgpu.gpu.gl.binding import Binding
from siftgpu.gpu.gl.commands import GlCalls
from siftgpu.gpu.gl.program import GlProgram
from siftgpu.gpu.gl.resources import GlBuffer, GlTexture, MappedBuffer
from siftgpu.gpu.shaders import Kernel, Origin
from siftgpu.gpu.thread import is_forked_child

T = TypeVar("T")
_FREE_MEMORY_QUERIES = {
    b"GL_NVX_gpu_memory_info": api.GPU_MEMORY_INFO_CURRENT_AVAILABLE_VIDMEM_NVX,
    b"GL_ATI_meminfo": api.TEXTURE_FREE_MEMORY_ATI,
}
_SOFTWARE = ("llvmpipe", "softpipe", "swiftshader", "basic render")


class GlDevice(Device):
    """Keeps its context on the device's thread, so that a host program's own is never displaced.

    A caller that has no context, and would only wait, borrows an EGL one and does the work itself.
    """

    def __init__(self, backend: str, make_current: Callable[[], api.Loader]) -> None:
        self._make_current = make_current
        self._kept = True  # whether the context is current on the device's thread
        self._lock = threading.Lock()  # held by the thread that has the context
        self._borrowers: set[int] = set()  # the callers that hold the lock or wait for it
        super().__init__(backend, window.message_pump() if backend == "glfw" else None)

    def open(self) -> None:
        loader = self._make_current()
        self._binding = Binding(loader) if self.backend == "egl" else None
        self.gl = gl = api.Api(loader)
        self.version = gl.GetString(api.VERSION).decode()
        if (gl.integer(api.MAJOR_VERSION), gl.integer(api.MINOR_VERSION)) < (4, 3):
            raise DeviceError(f"it has OpenGL {self.version}, not 4.3")
        self.name = gl.GetString(api.RENDERER).decode()
        self.software = any(word in self.name.lower() for word in _SOFTWARE)
        block_bytes = min(gl.integer(api.MAX_SHADER_STORAGE_BLOCK_SIZE), 2**31 - 1)
        self.limits = Limits(gl.integer(api.MAX_TEXTURE_SIZE), block_bytes)
        count = gl.integer(api.NUM_EXTENSIONS)
        self._use_extensions({gl.GetStringi(api.EXTENSIONS, index) for index in range(count)})
        self._window = window.HiddenWindow() if self.backend == "glfw" else None
        gl.queues = not self.software

    def _use_extensions(self, extensions: set[bytes]) -> None:
        gl, portable = self.gl, os.environ.get("SIFTGPU_PORTABLE") == "1"
        self.maps_persistently = b"GL_ARB_buffer_storage" in extensions and not portable
        queries = (query for name, query in _FREE_MEMORY_QUERIES.items() if name in extensions)
        self.free_memory_query = next(queries, None)
        gl.offers_compiler_threads = b"GL_ARB_parallel_shader_compile" in extensions
        if b"GL_KHR_robustness" in extensions:
            gl.reset_query = "GetGraphicsResetStatus"
        elif b"GL_ARB_robustness" in extensions:
            gl.reset_query = "GetGraphicsResetStatusARB"
        if gl.GetString(api.VENDOR).startswith(b"NVIDIA"):
            gl.reset_query = None  # its next error tells of a reset
        if {b"GL_EXT_memory_object_fd", b"GL_NV_gpu_shader5"} <= extensions:
            uuid = ctypes.create_string_buffer(16)
            gl.GetUnsignedBytei_vEXT(api.DEVICE_UUID_EXT, 0, uuid)
            self.cuda_uuid = uuid.raw

    def buffer(self, size: int, *, host: bool = False) -> GlBuffer:
        return (MappedBuffer if host and self.maps_persistently else GlBuffer)(self, size)

    def texture(self, width: int, height: int, layers: int, sample_bytes: int) -> GlTexture:
        return GlTexture(self, (width, height, layers), sample_bytes)

    def source(self, kernel: Kernel) -> tuple[str, list[Origin]]:
        return shaders.generate(kernel, "prelude_opengl.glsl")

    def program(self, source: str) -> GlProgram:
        return GlProgram(self.gl, source)

    def encode(self, steps: Sequence[Step], programs: Mapping[Kernel, Any]) -> GlCalls:
        return GlCalls(self, steps, programs)

    def fence(self) -> Callable[[], bool]:
        sync = self.gl.FenceSync(api.SYNC_GPU_COMMANDS_COMPLETE, 0)
        self.gl.Flush()
        return partial(self._wait, sync)

    def _wait(self, sync: int | None) -> bool:
        status = api.TIMEOUT_EXPIRED if sync else api.WAIT_FAILED
        while status == api.TIMEOUT_EXPIRED:
            status = self.gl.ClientWaitSync(sync, api.SYNC_FLUSH_COMMANDS_BIT, 10**9)
        self.gl.DeleteSync(sync)
        return status != api.WAIT_FAILED

    def finish(self) -> None:
        self.gl.MemoryBarrier(api.ALL_BARRIER_BITS)
        self.gl.Flush()
        self.gl.Finish()

    def poll_errors(self, doing: str) -> None:
        self.gl.check(doing)

    def free_bytes(self) -> int | None:
        kibibytes = (ctypes.c_int * 4)()  # ATI's query gives four figures, the total first
        if self.free_memory_query:
            self.gl.GetIntegerv(self.free_memory_query, kibibytes)
        return 1024 * kibibytes[0] if kibibytes[0] > 0 else None

    def profile(self, commands: Commands) -> dict[str, float]:
        gl, calls = self.gl, self.encode(commands.steps, self.shaders.build(commands.kernels()))
        names = [step.name for step in commands.steps if isinstance(step, Stage)]
        queries = (ctypes.c_uint * (len(names) + 1))()
        gl.GenQueries(len(queries), queries)
        for query, start, end in zip(
            queries, [0, *calls.stages], [*calls.stages, None], strict=True
        ):
            calls(start, end)
            gl.QueryCounter(query, api.TIMESTAMP)
        stamps = [ctypes.c_uint64() for _ in queries]
        for query, stamp in zip(queries, stamps, strict=True):
            gl.GetQueryObjectui64v(query, api.QUERY_RESULT, ctypes.byref(stamp))
        gl.DeleteQueries(len(queries), queries)
        times = dict.fromkeys(names, 0.0)
        for name, before, after in zip(names, stamps, stamps[1:], strict=False):
            times[name] += (after.value - before.value) / 1e6
        return times

    def can_wait(self) -> bool:
        return threading.get_ident() not in self._borrowers and super().can_wait()

    def _call(self, work: Callable[[], T]) -> T:
        """Borrow the context if that is possible. Releasing it afterwards waits for the GPU."""
        binding, caller = self._binding, threading.get_ident()
        idle = self.thread.idle and caller not in self._borrowers
        if not (binding and idle and binding.thread_is_free()):
            return super()._call(work)
        try:
            self._borrowers.add(caller)
            with self._lock:
                if not (self._kept or self.queue.lost):
                    try:
                        if binding.bind():
                            return self._do(work)
                    finally:
                        binding.release()
        finally:
            self._borrowers.discard(caller)
        return self._hand_over(lambda: self._serve(work, keep=False))

    def _serve(self, work: Callable[[], T], *, keep: bool = True) -> T:
        """Do work on the device's thread. Without `keep`, callers may then borrow the context."""
        with self._lock:
            try:
                if self._binding and not (self._kept or self._binding.bind()):
                    self.queue.lost = True
                if self.queue.lost:
                    self._start()
                return self._window.run(lambda: self._do(work)) if self._window else self._do(work)
            except ContextLostError:
                self.queue.lost = True
                raise
            finally:
                self._kept = keep
                if self._binding and not keep:
                    self._binding.release()

    def release_borrowed(self) -> None:
        """Release a borrowed context early, from work that makes no more calls of OpenGL."""
        if self._binding and not self.thread.is_current:
            self._binding.release()

    def release_context(self) -> None:
        """Have an EGL context current on no thread, after the work that is queued."""
        if self._kept and not (self.queue.lost or is_forked_child()):
            with suppress(ContextLostError):
                self._hand_over(lambda: self._serve(lambda: None, keep=False))
