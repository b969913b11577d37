"""Finding devices, best first, and opening each at most once in a process."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Integral

from siftgpu.errors import ArgumentError, DeviceError, SoftwareRendererWarning
from siftgpu.gpu import device as interface
from siftgpu.gpu import webgpu
from siftgpu.gpu.gl import egl, visibility, window
from siftgpu.gpu.gl.device import GlDevice
from siftgpu.gpu.thread import claim_process
from siftgpu.gpu.webgpu import Adapter

_ADVICE = {
    "win32": "Install the GPU vendor's driver.",
    "linux": "Install the GPU vendor's driver, or Mesa (Debian and Ubuntu: apt install libegl1 "
    "libopengl0 libegl-mesa0 libgl1-mesa-dri). An NVIDIA container needs libegl1, libopengl0 and "
    "NVIDIA_DRIVER_CAPABILITIES=graphics,compute,utility.",
}
_CONTAINER = "In an NVIDIA container, set NVIDIA_DRIVER_CAPABILITIES=graphics,compute,utility"
_HIDDEN = "NVIDIA's GPUs"  # among the failures, if the user's variable hides any
_WEBGPU = "webgpu"


@dataclass(frozen=True)
class Device:
    """Describes a device that siftgpu can run on."""

    index: int
    name: str
    backend: str  # "egl", "glfw" or "webgpu"
    software: bool
    version: str


def _webgpu_only() -> bool:
    return sys.platform == "darwin" or os.environ.get("SIFTGPU_DEVICE", "").lower() == _WEBGPU


def _first_with_any(*ways: Iterator[interface.Device]) -> Iterator[interface.Device]:
    for way in ways:
        if first := next(way, None):
            yield first
            yield from way
            return


class Finder:
    """Opens devices as they are asked for, and remembers why any could not be opened."""

    def __init__(self, open_gl: Callable[..., interface.Device] = GlDevice) -> None:
        self._open_gl, self.lock = open_gl, threading.RLock()
        self.opened: dict[str, interface.Device] = {}
        self.failures: dict[str, str] = {}  # what was tried, and why it is of no use
        self.chosen: dict[int | str | None, interface.Device] = {}  # by what was asked for

    def usable(self) -> Iterator[interface.Device]:
        """Yield the GPUs through EGL, or else a window, or else WebGPU; then software."""
        if _webgpu_only():
            yield from self._open_webgpu(lambda each: True)
            return
        egl_gpus = self._open_egl(lambda each: not each.software)
        yield from _first_with_any(
            egl_gpus, self._open_window(), self._open_unasked(software=False)
        )
        yield from self._software()

    def matching(self, wanted: int | str | None) -> Iterator[interface.Device]:
        text = "" if wanted is None else str(wanted).lower()
        if text == _WEBGPU:
            yield from self._open_webgpu(lambda each: True)
        elif text == "software":
            yield from self._software()
        elif text.startswith("cuda:"):
            yield from self._open_egl(lambda each: text == f"cuda:{each.cuda_index()}")
        else:
            # A small number is an index, and a large one part of a name such as "RTX 4090".
            is_index = text.isdecimal() and (isinstance(wanted, int) or int(text) < 100)
            for index, device in enumerate(self.usable()):
                if int(text) == index if is_index else text in device.name.lower():
                    yield device

    def _software(self) -> Iterator[interface.Device]:
        if _webgpu_only():
            return self._open_webgpu(lambda each: each.software)
        return _first_with_any(
            self._open_egl(lambda each: each.software), self._open_unasked(software=True)
        )

    @cached_property
    def _adapters(self) -> list[Adapter]:
        try:
            found = webgpu.adapters()
        except DeviceError as error:
            self.failures["WebGPU"] = str(error)
            return []
        if all(adapter.software for adapter in found):
            self.failures["WebGPU"] = "it lists no GPU"
        return found

    def _open_webgpu(self, wanted: Callable[[Adapter], bool]) -> Iterator[interface.Device]:
        for number, each in enumerate(self._adapters):
            if wanted(each):
                yield from self._open(f"WebGPU adapter {number}", each.open)

    def _open_unasked(self, *, software: bool) -> Iterator[interface.Device]:
        """Yield WebGPU's devices in place of OpenGL's.

        It cannot tell NVIDIA's GPUs apart, so it leaves them alone if the user has named some.
        """
        if os.environ.get("SIFTGPU_WEBGPU") == "0":
            return
        named = visibility.VARIABLE in os.environ and sys.platform == "linux"
        yield from self._open_webgpu(
            lambda each: each.software == software and not (named and each.is_nvidia)
        )

    def _open_window(self) -> Iterator[interface.Device]:
        if _HIDDEN not in self.failures:  # a window might open on a hidden GPU
            yield from self._open(
                "a glfw window", partial(self._open_gl, "glfw", window.make_current)
            )

    @cached_property
    def _egl_devices(self) -> list[egl.EglDevice]:
        try:
            found = egl.egl_devices()
        except DeviceError as error:
            self.failures["EGL"] = str(error)
            return []
        if all(device.software for device in found):
            self.failures["EGL"] = "it lists no GPU" + (
                "" if found else " and no software renderer"
            )
        shown = visibility.visible(found)
        if hidden := len(found) - len(shown):
            value, plural = os.environ[visibility.VARIABLE], "s" * (hidden > 1)
            self.failures[_HIDDEN] = f"{visibility.VARIABLE}={value!r} hides {hidden} GPU{plural}"
        return shown

    def _open_egl(self, wanted: Callable[[egl.EglDevice], bool]) -> Iterator[interface.Device]:
        for each in filter(wanted, self._egl_devices):
            opener = partial(self._open_gl, "egl", each.make_current)
            yield from self._open(f"EGL device {each.number}", opener)

    def _open(self, label: str, opener: Callable[[], interface.Device]) -> list[interface.Device]:
        if label not in self.opened and label not in self.failures:
            try:
                self.opened[label] = opener()
            except DeviceError as error:
                self.failures[label] = str(error)
        return [self.opened[label]] if label in self.opened else []


finder = Finder()


def devices() -> list[Device]:
    """List the usable devices. The first is the default."""
    claim_process()
    with finder.lock:
        found = [
            Device(index, each.name, each.backend, each.software, each.version)
            for index, each in enumerate(finder.usable())
        ]
    if not found:
        if _webgpu_only():
            raise _no_webgpu()
        advice = _ADVICE.get(sys.platform, _ADVICE["linux"])
        if hidden_gpus():
            advice = f"Name a GPU in {visibility.VARIABLE}, or unset it."
        raise DeviceError(f"no device with OpenGL 4.3 was found. Tried {_failures()}. {advice}")
    return found


def _failures(start: str = "") -> str:
    """Say what was tried whose label has this start, and why it is of no use."""
    failures = finder.failures.items()
    return "; ".join(f"{what}: {why}" for what, why in failures if what.startswith(start))


def _no_webgpu() -> DeviceError:
    advice = ". WebGPU also needs libvulkan1 and a Vulkan driver" * (sys.platform == "linux")
    return DeviceError(f"no WebGPU device was found. Tried {_failures('WebGPU')}{advice}")


def open_device(wanted: int | str | None) -> interface.Device:
    """Return the device for an index, part of a name, `software`, `webgpu` or `cuda:N`."""
    claim_process()
    if wanted is None:
        wanted = os.environ.get("SIFTGPU_DEVICE") or None
    if wanted is not None and not isinstance(wanted, (str, int, Integral)):
        raise ArgumentError(f"device must be an index or part of a name, not {wanted!r}")
    if wanted in finder.chosen:
        return finder.chosen[wanted]
    with finder.lock:
        device = next(finder.matching(wanted), None)
        if device is None and str(wanted).lower() == _WEBGPU:
            raise _no_webgpu()
        if device is None:
            listed = ", ".join(f"{each.index}: {each.name}" for each in devices())
            hidden = f" ({hidden_gpus()})" if hidden_gpus() else ""
            raise ArgumentError(f"there is no device {wanted!r}; the devices are {listed}{hidden}")
        if wanted is None and device.software and None not in finder.chosen:
            message = f"no GPU was found, so {device.name} does the work on the CPU, slowly. "
            message += hidden_gpus() or _failures("WebGPU adapter") or _CONTAINER
            warnings.warn(message, SoftwareRendererWarning, stacklevel=2)
        finder.chosen[wanted] = device
    return device


def assigned_device(gpu: int | str, visible: str | None) -> int | str:
    """Return the selector for the GPU that a scheduler such as Ray has assigned.

    CUDA numbers the GPUs of CUDA_VISIBLE_DEVICES from 0. Other vendors' GPUs have no such number in
    EGL, which lists them all whatever is set, so the given number is their place in that list.
    """
    gpus = [device for device in egl.egl_devices() if not device.software]
    if any(device.is_nvidia for device in gpus):
        return f"cuda:{visible.split(',').index(str(gpu)) if visible else gpu}"
    if str(gpu).isdecimal() and int(gpu) < len(gpus):
        return int(gpu)
    raise DeviceError(f"this worker was given GPU {gpu}, but EGL lists {len(gpus)} GPUs here")


def hidden_gpus() -> str | None:
    """Say how many GPUs are hidden, and by what, once devices have been looked for."""
    return finder.failures.get(_HIDDEN)


def any_is_open() -> bool:
    return bool(finder.opened)


def release_memory() -> None:
    """Free all the GPU storage that is kept between calls. The next call allocates anew."""
    for device in list(finder.opened.values()):
        device.free(partial(_release, device))


def _release(device: interface.Device) -> None:
    device.memory.release()
