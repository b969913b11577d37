"""An open device: its thread, its entry points, what it can do and what is kept on it."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from siftgpu.errors import ContextLostError, DeviceError, SiftError
from siftgpu.gl import api, window
from siftgpu.gl.binding import Binding
from siftgpu.gl.thread import Worker, refuse_forked_child

T = TypeVar("T")
_SOFTWARE = ("llvmpipe", "softpipe", "swiftshader", "basic render")


@dataclass(frozen=True)
class Traits:
    name: str
    version: str
    software: bool
    max_texture_side: int
    max_block_bytes: int  # of one storage buffer, as a program sees it
    maps_persistently: bool  # ARB_buffer_storage
    free_bytes: int | None  # when the device was opened; None if the driver does not tell


def _free_bytes(gl: api.Api, extensions: set[bytes]) -> int | None:
    kibibytes = (ctypes.c_int * 4)()  # ATI's query gives four figures, of which the total is first
    if b"GL_NVX_gpu_memory_info" in extensions:
        gl.GetIntegerv(api.GPU_MEMORY_INFO_CURRENT_AVAILABLE_VIDMEM_NVX, kibibytes)
    elif b"GL_ATI_meminfo" in extensions:
        gl.GetIntegerv(api.TEXTURE_FREE_MEMORY_ATI, kibibytes)
    return 1024 * kibibytes[0] if kibibytes[0] > 0 else None


def _read_traits(gl: api.Api) -> Traits:
    version = gl.GetString(api.VERSION).decode()
    if (gl.integer(api.MAJOR_VERSION), gl.integer(api.MINOR_VERSION)) < (4, 3):
        raise DeviceError(f"it has OpenGL {version}, not 4.3")
    name = gl.GetString(api.RENDERER).decode()
    extensions = {gl.GetStringi(api.EXTENSIONS, i) for i in range(gl.integer(api.NUM_EXTENSIONS))}
    portable = os.environ.get("SIFTGPU_PORTABLE") == "1"
    if b"GL_ARB_parallel_shader_compile" in extensions:
        gl.MaxShaderCompilerThreadsARB(0xFFFFFFFF)  # as many as the driver likes
    return Traits(
        name=name,
        version=version,
        software=any(word in name.lower() for word in _SOFTWARE),
        max_texture_side=gl.integer(api.MAX_TEXTURE_SIZE),
        max_block_bytes=min(gl.integer(api.MAX_SHADER_STORAGE_BLOCK_SIZE), 2**31 - 1),
        maps_persistently=b"GL_ARB_buffer_storage" in extensions and not portable,
        free_bytes=_free_bytes(gl, extensions),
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
        self._kept = True  # current on the private thread
        self._residents: dict[Callable[[Context], Any], Any] = {}
        self.turn = 0  # counts the calls
        self._lock = threading.Lock()
        self._borrowers: set[int] = set()  # the threads that hold the lock or wait for it
        self._thread = Worker("siftgpu-gl")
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
        self.gl.queues = not self.traits.software
        self._residents = {}
        self.lost = False

    def resident(self, kind: Callable[[Context], T]) -> T:
        """This context's one object of a kind, made on first use. For work that it runs."""
        if kind not in self._residents:
            self._residents[kind] = kind(self)
        found: T = self._residents[kind]
        return found

    def post(self, work: Callable[[], T]) -> Future[T]:
        """Queue work, which may leave the device busy. After a reset it gets a new context."""
        return self._thread.post(lambda: self._on_own_thread(work, keep=True))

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
                try:
                    if not (self._kept or self.lost) and binding.bind():
                        self.turn += 1
                        return work()
                except BaseException as error:
                    # Ctrl-C or another signal may have cut the work short at any line.
                    if isinstance(error, ContextLostError) or not isinstance(error, SiftError):
                        self.lost = self.gl.lost = True
                    raise
                finally:
                    binding.release()
        finally:
            self._borrowers.discard(caller)
        return self._hand_over(work, keep=False)

    def can_wait(self) -> bool:
        """Finalizers and signal handlers run amid the work, and at exit, when threads are gone."""
        amid_work = threading.get_ident() in self._borrowers or self._thread.is_current
        return not (amid_work or sys.is_finalizing())

    def _hand_over(self, work: Callable[[], T], keep: bool) -> T:
        if not self.can_wait():
            raise DeviceError(
                "the GPU cannot be used by a finalizer or signal handler "
                "that runs during another call or while Python exits"
            )
        return self._thread.post(lambda: self._on_own_thread(work, keep)).result()

    def _on_own_thread(self, work: Callable[[], T], keep: bool) -> T:
        with self._lock:
            self.turn += 1
            try:
                if self._binding and not (self._kept or self._binding.bind()):
                    self.lost = self.gl.lost = True
                if self.lost:
                    self._open()
                elif self.backend == "glfw":
                    window.require_context()
                return work()
            except ContextLostError:
                self.lost = self.gl.lost = True
                if self.backend == "glfw":  # GLX crashes in releasing a closed display's context
                    self._thread.renew()
                raise
            finally:
                self._kept = keep
                if self._binding and not keep:
                    self._binding.release()
