"""A device on one of WebGPU's adapters."""

from __future__ import annotations

import atexit
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any

import numpy as np
import wgpu

from siftgpu.errors import DeviceError
from siftgpu.gpu import shaders
from siftgpu.gpu.commands import Commands, Fill, Stage, Step
from siftgpu.gpu.device import Device, Limits
from siftgpu.gpu.shaders import Kernel, Origin
from siftgpu.gpu.thread import DeviceThread, is_forked_child
from siftgpu.gpu.webgpu import glslang
from siftgpu.gpu.webgpu.commands import FILL, WebGpuCalls
from siftgpu.gpu.webgpu.errors import translated
from siftgpu.gpu.webgpu.program import WebGpuProgram
from siftgpu.gpu.webgpu.resources import WebGpuBuffer, WebGpuTexture
from siftgpu.gpu.webgpu.sender import Sender
from siftgpu.host.ordered import cores

_FEATURES = {"texture-adapter-specific-format-features"}  # for images that are read and written
_TIMESTAMPS = {"timestamp-query"}
_LEAST_LIMITS = {
    "max-compute-workgroup-storage-size": 32768,
    "max-compute-invocations-per-workgroup": 256,
    "max-storage-buffers-per-shader-stage": 8,
}
_MOST_BUILDERS = 8
_DISTANCES = Kernel.of("match_distances", BY_TILE=False, EACH_ELEMENT=range(16))


def is_software(adapter: wgpu.GPUAdapter) -> bool:
    return bool(adapter.info["adapter_type"] == "CPU")


class WebGpuDevice(Device):
    """Does all its work on the device's thread, where no signal can strike amid a call of wgpu."""

    def __init__(self, adapter: wgpu.GPUAdapter) -> None:
        self._adapter = adapter
        self._opened = False
        atexit.register(self._settle)  # first, so that it runs after the thread's queued work
        super().__init__("webgpu")
        builders = min(cores(), _MOST_BUILDERS)
        self.builders = cycle([DeviceThread("siftgpu-builder") for _ in range(builders)])
        self._opened = True

    def _settle(self) -> None:
        """Wait for the GPU at exit. wgpu's thread must not call into Python while that ends."""
        if self._opened and not is_forked_child():
            with suppress(DeviceError):
                self.thread.post(self.sender.drain).result()

    def open(self) -> None:
        adapter, info = self._adapter, self._adapter.info
        self.name, self.software = info["device"], is_software(adapter)
        self.version = f"{info['backend_type']} {info['description']}".strip()
        self.packs_bytes = info["backend_type"] != "Metal"  # which has no instruction for that
        lacking = sorted(_FEATURES - adapter.features)
        lacking += [f"{k} of {n}" for k, n in _LEAST_LIMITS.items() if adapter.limits[k] < n]
        if lacking:
            raise DeviceError(f"it lacks {', '.join(lacking)}")
        glslang.program()
        with translated("opening the device"):
            features: Any = _FEATURES | _TIMESTAMPS & adapter.features
            self.raw = adapter.request_device_sync(required_features=features)
            self.sampler = self.raw.create_sampler()
        self.sender = Sender(self.raw)
        block_bytes = min(self.raw.limits["max-storage-buffer-binding-size"], 2**31 - 1)
        self.limits = Limits(self.raw.limits["max-texture-dimension-2d"], block_bytes)

    def buffer(self, size: int, *, host: bool = False) -> WebGpuBuffer:
        return WebGpuBuffer(self, size, host)

    def texture(self, width: int, height: int, layers: int, sample_bytes: int) -> WebGpuTexture:
        return WebGpuTexture(self, (width, height, layers), sample_bytes)

    def source(self, kernel: Kernel) -> tuple[str, list[Origin]]:
        if self.packs_bytes and kernel == _DISTANCES:
            text = shaders.read_source(file := "match_distances.wgsl")
            return text, [(file, number + 1) for number in range(text.count("\n"))]
        return shaders.generate(kernel, "prelude_webgpu.glsl")

    def program(self, source: str) -> WebGpuProgram:
        return WebGpuProgram(self, source)

    def encode(self, steps: Sequence[Step], programs: Mapping[Kernel, Any]) -> WebGpuCalls:
        if any(type(step) is Fill for step in steps):
            programs = self.shaders.build([FILL])
        return WebGpuCalls(self, steps, programs)

    def flush(self) -> None:
        """Start the dispatches so far. A software renderer ends them, and may then be stopped."""
        if self.software:
            self.sender.drain()
            self.checkpoint()
        else:
            self.sender.flush()

    def fence(self) -> Callable[[], bool]:
        wait = self.sender.fence()

        def passed() -> bool:
            with suppress(DeviceError):
                wait()
                return True
            return False

        return passed

    def finish(self) -> None:
        self.sender.drain()

    def poll_errors(self, doing: str) -> None:
        """Do nothing, since wgpu raises each error from the call that meets it."""

    def free_bytes(self) -> None:
        """Return None, since WebGPU does not tell."""

    def profile(self, commands: Commands) -> dict[str, float]:
        """Take a tick for a nanosecond, as Metal and NVIDIA do. wgpu does not tell its length."""
        calls = self.encode(commands.steps, self.shaders.build(commands.kernels()))
        names = [step.name for step in commands.steps if isinstance(step, Stage)]
        usage = wgpu.BufferUsage.QUERY_RESOLVE | wgpu.BufferUsage.COPY_SRC
        with translated("profiling"):
            queries = self.raw.create_query_set(type="timestamp", count=2 * len(names))
            stamps = self.raw.create_buffer(size=16 * len(names), usage=usage)
            calls.prepare()
            self.sender.unsent.append(calls.recorded(calls.stages[0]))
            for i, stage in enumerate(calls.stages[1:]):
                places = wgpu.ComputePassTimestampWrites(
                    query_set=queries,
                    beginning_of_pass_write_index=2 * i,
                    end_of_pass_write_index=2 * i + 1,
                )
                self.sender.unsent.append(calls.recorded(stage, places))
            self.sender.drain()
            resolving = self.raw.create_command_encoder()
            resolving.resolve_query_set(queries, 0, queries.count, stamps, 0)
            self.raw.queue.submit([resolving.finish()])
            ticks = np.frombuffer(self.raw.queue.read_buffer(stamps), np.int64).reshape(-1, 2)
        times = dict.fromkeys(names, 0.0)
        for name, (before, after) in zip(names, ticks.tolist(), strict=True):
            times[name] += (after - before) / 1e6
        return times
