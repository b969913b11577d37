"""An open device: its thread, its entry points, what it can do and what is kept on it."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from siftgpu.errors import ContextLostError, DeviceError, SiftError
from siftgpu.gl import api, window
from siftgpu.gl.binding import Binding
from siftgpu.gl.thread import Posted, Worker, is_forked_child, refuse_forked_child
from siftgpu.host.exiting import delays_exit, end_daemon_thread

T = TypeVar("T")
_FREE_MEMORY_QUERIES = {
    b"GL_NVX_gpu_memory_info": api.GPU_MEMORY_INFO_CURRENT_AVAILABLE_VIDMEM_NVX,
    b"GL_ATI_meminfo": api.TEXTURE_FREE_MEMORY_ATI,
}
_SOFTWARE = ("llvmpipe", "softpipe", "swiftshader", "basic render")


@dataclass(frozen=True)
class Traits:
    name: str
    version: str
    software: bool
    max_texture_side: int
    max_block_bytes: int  # of one storage buffer, as a program sees it
    maps_persistently: bool  # ARB_buffer_storage
    binds_many: bool  # ARB_multi_bind
    free_memory_query: int | None  # asks for the free kibibytes, where the driver tells
    cuda_uuid: bytes | None  # of an NVIDIA GPU that can import CUDA's memory


def _cuda_uuid(gl: api.Api, extensions: set[bytes]) -> bytes | None:
    if not {b"GL_EXT_memory_object_fd", b"GL_NV_gpu_shader5"} <= extensions:
        return None
    uuid = ctypes.create_string_buffer(16)
    gl.GetUnsignedBytei_vEXT(api.DEVICE_UUID_EXT, 0, uuid)
    return uuid.raw


def _read_traits(gl: api.Api) -> Traits:
    """Also sets up the extensions that need it."""
    version = gl.GetString(api.VERSION).decode()
    if (gl.integer(api.MAJOR_VERSION), gl.integer(api.MINOR_VERSION)) < (4, 3):
        raise DeviceError(f"it has OpenGL {version}, not 4.3")
    name = gl.GetString(api.RENDERER).decode()
    extensions = {gl.GetStringi(api.EXTENSIONS, i) for i in range(gl.integer(api.NUM_EXTENSIONS))}
    portable = os.environ.get("SIFTGPU_PORTABLE") == "1"
    memory_queries = (query for each, query in _FREE_MEMORY_QUERIES.items() if each in extensions)
    if gl.GetString(api.VENDOR).startswith(b"NVIDIA"):
        gl.reset_query = None  # its next error tells of a reset, which spares a call on each wait
    elif b"GL_KHR_robustness" in extensions:
        gl.reset_query = "GetGraphicsResetStatus"
    elif b"GL_ARB_robustness" in extensions:
        gl.reset_query = "GetGraphicsResetStatusARB"
    gl.offers_compiler_threads = b"GL_ARB_parallel_shader_compile" in extensions
    return Traits(
        name=name,
        version=version,
        software=any(word in name.lower() for word in _SOFTWARE),
        max_texture_side=gl.integer(api.MAX_TEXTURE_SIZE),
        max_block_bytes=min(gl.integer(api.MAX_SHADER_STORAGE_BLOCK_SIZE), 2**31 - 1),
        maps_persistently=b"GL_ARB_buffer_storage" in extensions and not portable,
        binds_many=b"GL_ARB_multi_bind" in extensions and not portable,
        free_memory_query=next(memory_queries, None),
        cuda_uuid=_cuda_uuid(gl, extensions),
    )


class Context:
    """Everything that touches `gl` goes through `call` or `post`, and runs one at a time, in order.

    Work runs on a private thread, so that a host program's own context is never displaced. A caller
    that has none, and would only wait, borrows an EGL context and does the work itself.
    """

    def __init__(self, backend: str, make_current: Callable[[], api.Loader]) -> None:
        self.backend = backend
        self.lost = False
        self._make_current = make_current
        self._binding: Binding | None = None
        self._kept = True  # whether the context is current on the private thread
        self._residents: dict[Callable[[Context], Any], Any] = {}
        self.turn = 0  # counts the calls
        self._lock = threading.Lock()
        self._borrowers: set[int] = set()  # the threads that hold the lock or wait for it
        self._thread = Worker("siftgpu-gl", window.message_pump() if backend == "glfw" else None)
        try:
            self._thread.post(self._open).result()
        except BaseException:
            self._thread.stop()
            raise

    def _open(self) -> None:
        loader = self._make_current()
        self._binding = Binding(loader) if self.backend == "egl" else None
        self.gl = api.Api(loader)
        self.traits = _read_traits(self.gl)
        self._window = window.HiddenWindow() if self.backend == "glfw" else None
        self.gl.queues = not self.traits.software
        self.gl.checkpoint = self._checkpoint
        self._residents = {}
        self.on_recovery: list[Callable[[], None]] = []  # each drops state that may be half made
        self.lost = self._cut_short = False

    def free_bytes(self) -> int | None:
        """What the device has free now, if its driver tells. For work that it runs."""
        kibibytes = (ctypes.c_int * 4)()  # ATI's query gives four figures, the total first
        if self.traits.free_memory_query:
            self.gl.GetIntegerv(self.traits.free_memory_query, kibibytes)
        return 1024 * kibibytes[0] if kibibytes[0] > 0 else None

    def _checkpoint(self) -> None:
        if self._thread.is_current:
            self._thread.stop_if_abandoned()
        else:
            end_daemon_thread()

    def _do(self, work: Callable[[], T]) -> T:
        """With the context current and the lock held."""
        self.turn += 1
        try:
            if self._cut_short:
                self._recover()
            return work()
        except ContextLostError:
            self.lost = self.gl.lost = True
            raise
        except SiftError:
            raise
        except BaseException:  # Ctrl-C or any other signal may strike at any line
            self._cut_short = True
            raise

    def _recover(self) -> None:
        """Keep the context and its programs, but trust no storage that the work was changing."""
        self.gl.MemoryBarrier(api.ALL_BARRIER_BITS)
        self.gl.Finish()
        for drop_state in self.on_recovery:
            drop_state()
        self._cut_short = False

    def resident(self, kind: Callable[[Context], T]) -> T:
        """This context's one object of a kind, made on first use. For work that it runs."""
        if kind not in self._residents:
            self._residents[kind] = kind(self)
        found: T = self._residents[kind]
        return found

    def post(self, work: Callable[[], T]) -> Posted[T]:
        """Queue work, which may leave the device busy. After a reset it gets a new context."""
        if not self._thread.is_current:
            end_daemon_thread()
        return self._thread.post(lambda: self._on_own_thread(work, keep=True))

    @delays_exit
    def call(self, work: Callable[[], T]) -> T:
        """Do work after all that is queued. Releasing the context waits for the device."""
        refuse_forked_child()
        binding, caller = self._binding, threading.get_ident()
        if caller in self._borrowers or not (
            binding and self._thread.idle and binding.thread_is_free()
        ):
            return self._hand_over(work, keep=True)
        try:
            self._borrowers.add(caller)
            with self._lock:
                if not (self._kept or self.lost):
                    try:
                        if binding.bind():
                            return self._do(work)
                    finally:
                        binding.release()
        finally:
            self._borrowers.discard(caller)
        return self._hand_over(work, keep=False)

    def step_aside(self) -> None:
        """From work that has made its last call of OpenGL, and goes on with CUDA.

        Releasing a borrowed context afterwards would make the GPU change back once more.
        """
        if self._binding and not self._thread.is_current:
            self._binding.release()

    def let_go(self) -> None:
        """After the work that is queued, have the context current on no thread, if it is EGL's."""
        if self._kept and not (self.lost or is_forked_child()):
            with suppress(ContextLostError):
                self._hand_over(lambda: None, keep=False)

    def can_wait(self) -> bool:
        """False in a finalizer or signal handler that runs amid a call, or late in the exit."""
        amid_work = threading.get_ident() in self._borrowers or self._thread.is_current
        return not (amid_work or sys.is_finalizing())

    def free(self, release: Callable[[], object]) -> None:
        """Have storage released, also from a finalizer. Waits for that where it can."""
        if not is_forked_child():
            with suppress(ContextLostError):  # the storage went with it
                (self.call if self.can_wait() else self.post)(release)

    def _hand_over(self, work: Callable[[], T], keep: bool) -> T:
        if not self.can_wait():
            raise DeviceError(
                "the GPU cannot be used by a finalizer or signal handler "
                "that runs during another call or while Python exits"
            )
        return self._thread.post(lambda: self._on_own_thread(work, keep)).result()

    def _on_own_thread(self, work: Callable[[], T], keep: bool) -> T:
        with self._lock:
            try:
                if self._binding and not (self._kept or self._binding.bind()):
                    self.lost = self.gl.lost = True
                if self.lost:
                    self._open()
                if self._window:
                    return self._window.run(lambda: self._do(work))
                return self._do(work)
            except ContextLostError:
                self.lost = self.gl.lost = True
                raise
            finally:
                self._kept = keep
                if self._binding and not keep:
                    self._binding.release()
