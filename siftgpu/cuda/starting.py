"""Decides if and when CUDA starts. Results never depend on it, so it may start amid a job.

`SIFTGPU_CUDA=0` forbids it. With `SIFTGPU_CUDA=1` even the smallest job waits for it.
"""

from __future__ import annotations

import atexit
import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

from siftgpu.errors import DeviceError, SiftWarning
from siftgpu.gpu.device import Device
from siftgpu.gpu.discovery import release_memory
from siftgpu.gpu.thread import claim_process
from siftgpu.host.exiting import wait_for_calls

if TYPE_CHECKING:
    from siftgpu.cuda.driver import Gpu

WORTH_STARTING = 1.0  # seconds that CUDA could have saved, or will: about what starting it takes
_ADVICE = "pip install 'siftgpu[cuda]'"

done: Counter[str] = Counter()  # in this process: "pairs" searched and "photos" decoded


def _setting() -> str | None:
    return os.environ.get("SIFTGPU_CUDA")


@cache
def is_installed() -> bool:
    parent = find_spec("cuda")  # which may be a script of the user's, and must then not be run
    return bool(parent and parent.submodule_search_locations and find_spec("cuda.bindings"))


def is_forced() -> bool:
    return _setting() == "1"


def may_start() -> bool:
    return _setting() != "0" and is_installed()


def gpu_at(ordinal: int) -> Gpu:
    """Start CUDA on the GPU that a tensor lies on, or raise a `DeviceError` that says why not."""
    if _setting() == "0":
        raise DeviceError("a CUDA tensor needs CUDA, which SIFTGPU_CUDA=0 turns off")
    claim_process()
    try:
        from siftgpu.cuda import driver

        return driver.gpu_at(ordinal)
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"a CUDA tensor needs the extra ({_ADVICE}): {error}") from error


class Starter:
    """Runs a slow start once, on a thread of its own, and keeps the reason if it fails."""

    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self.failure: str | None = None
        self.awaited = False
        self._lock = threading.Lock()

    def start(self, work: Callable[[], None], *, wait: bool) -> None:
        with self._lock:
            self.awaited |= wait
            if self.thread is None:
                self.thread = threading.Thread(
                    None, self._run, "siftgpu-cuda", [work], daemon=False
                )
                self.thread.start()
        if wait:
            self.thread.join()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:  # a broken installation raises all kinds
            self.failure = " ".join(str(error).split()) or type(error).__name__


class Accelerator:
    """Starts and holds CUDA for one device. Any thread may use it."""

    bytes_held = 0  # as an owner of storage: the budget counts only the device's own

    def __init__(self, device: Device) -> None:
        self._device = device
        self.gpu: Gpu | None = None  # once it is ready
        self.started: Gpu | None = None  # the same, even if its kernels cannot be built
        self.starter = Starter()
        self.on_release: list[Callable[[], None]] = []
        self._unwarned = threading.Lock()
        self._seconds = 0.0

    @property
    def is_possible(self) -> bool:
        return self._device.cuda_uuid is not None

    def obstacle(self) -> str | None:
        """Say why CUDA is not used, as far as is known without starting it, or return None."""
        if not self.is_possible:
            return "it needs NVIDIA's OpenGL driver for Linux"
        if not is_installed():
            return f"the extra is not installed ({_ADVICE})"
        return "SIFTGPU_CUDA=0 turns it off" if _setting() == "0" else self.starter.failure

    def expect(self, seconds: float) -> None:
        """Start CUDA in the background if it would save enough `seconds` on work to come."""
        if seconds >= WORTH_STARTING and not self.obstacle():
            self.starter.start(self._open, wait=False)

    def offer(self, seconds: float) -> Gpu | None:
        """Add up the `seconds` that CUDA would save on work at hand, and return it if ready."""
        self._seconds += seconds
        self.expect(self._seconds)
        gpu = self.ready() if is_forced() else None if self.obstacle() else self.gpu
        self.warn_of_failure()
        return gpu

    def warn_of_failure(self) -> None:
        """Warn once if CUDA has failed to start."""
        if self.starter.failure and self._unwarned.acquire(blocking=False):
            message = f"OpenGL does all the work, since CUDA failed: {self.starter.failure}"
            warnings.warn(message, SiftWarning, stacklevel=2)

    def holder(self) -> Gpu:
        """Return the GPU for `on_device` results, even one without kernels. Call `ready` first."""
        if self.started is None or _setting() == "0":
            name = self._device.name
            raise DeviceError(f"on_device needs CUDA on {name}: {self.obstacle()}")
        return self.started

    def ready(self) -> Gpu | None:
        """Start CUDA if possible, and wait. Inside `Device.call` that would deadlock."""
        if self.gpu is None and not self.obstacle():
            self.starter.start(self._open, wait=True)
        return None if self.obstacle() else self.gpu

    def wait(self) -> None:
        if self.gpu:
            self.gpu.wait()

    def _open(self) -> None:
        self.gpu = self.tested_gpu()

    def tested_gpu(self) -> Gpu | None:
        """Open the GPU, build the kernels, and check that OpenGL can import its memory."""
        from siftgpu.cuda import driver
        from siftgpu.cuda.sharing import SharedBuffer

        device = self._device
        if (ordinal := driver.ordinal_of(device.cuda_uuid or b"")) is None:
            raise DeviceError(f"it does not list {device.name}")
        if self._is_too_late():
            return None
        gpu = self.started = driver.gpu_at(ordinal)
        if self._is_too_late():
            return None
        gpu.build()

        def test() -> None:
            SharedBuffer(device, 1, gpu).close()
            device.memory.register(self)

        device.post(test).result()
        atexit.register(self._before_exit)
        return gpu

    def _is_too_late(self) -> bool:
        """Tell whether the program has ended, and only waits for the thread that starts CUDA."""
        return not (self.starter.awaited or threading.main_thread().is_alive())

    def _before_exit(self) -> None:
        """Release shared memory and the OpenGL context, or the drivers would crash at exit."""
        from siftgpu.cuda.sharing import release_context

        wait_for_calls()
        release_memory()
        release_context(self._device)

    def release(self) -> None:
        if self.gpu:
            self.gpu.release()
        for release in self.on_release:
            release()


_by_device: dict[Device, Accelerator] = {}


def accelerator(device: Device) -> Accelerator:
    return _by_device.get(device) or _by_device.setdefault(device, Accelerator(device))
