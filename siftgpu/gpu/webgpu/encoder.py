"""Gathers dispatches into compute passes, and sends them to the device's queue."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import wgpu

from siftgpu.gpu.storage import aligned
from siftgpu.gpu.webgpu.errors import translated
from siftgpu.gpu.webgpu.readback import Copy, Readback

if TYPE_CHECKING:
    from siftgpu.gpu.webgpu.resources import WebGpuBuffer

Extents = dict["WebGpuBuffer", tuple[int, int]]  # the first byte and the end, in each buffer


def widen(extents: Extents, more: Mapping[WebGpuBuffer, tuple[int, int]]) -> None:
    for buffer, (start, end) in more.items():
        known = extents.get(buffer, (start, end))
        extents[buffer] = min(start, known[0]), max(end, known[1])


class Encoder:
    """All dispatches between two sendings share one pass, in which wgpu places the barriers."""

    def __init__(self, device: wgpu.GPUDevice) -> None:
        self._device = device
        self._open: tuple[wgpu.GPUCommandEncoder, wgpu.GPUComputePassEncoder] | None = None
        self._written: Extents = {}  # in host buffers, since the last fence

    def compute_pass(
        self, timestamps: Mapping[str, object] | None = None
    ) -> wgpu.GPUComputePassEncoder:
        """Return the open pass, or begin one."""
        if self._open is None:
            commands = self._device.create_command_encoder()
            self._open = commands, commands.begin_compute_pass(timestamp_writes=timestamps)
        return self._open[1]

    def will_write(self, extents: Extents) -> None:
        widen(self._written, extents)
        for buffer in extents:
            buffer.copy = None

    def _close_pass(self) -> wgpu.GPUCommandEncoder:
        opened, self._open = self._open, None
        if opened is None:
            return self._device.create_command_encoder()
        opened[1].end()
        return opened[0]

    def send(self) -> None:
        """Let the device start on the open pass, if there is one."""
        if self._open:
            with translated("sending commands"):
                self._device.queue.submit([self._close_pass().finish()])

    def fence(self) -> Callable[[], object]:
        """Send the open pass, and the results' way back. Return a function that waits for both."""
        written, self._written = self._written, {}
        written = {buffer: extent for buffer, extent in written.items() if not buffer.closed}
        with translated("sending commands"):
            commands = self._close_pass()
            if not written:
                self._device.queue.submit([commands.finish()])
                done = self._device.queue.on_submitted_work_done_async()
                return lambda: done.sync_wait()
            size = sum(aligned(end - start) for start, end in written.values())
            readback, copies, offset = Readback(self._device, size), {}, 0
            for buffer, (start, end) in written.items():
                assert buffer.raw
                size = aligned(end - start)  # so that no gap is left, which wgpu would clear
                commands.copy_buffer_to_buffer(buffer.raw, start, readback.buffer, offset, size)
                copies[buffer] = Copy(start, end, readback, offset)
                offset += size
            self._device.queue.submit([commands.finish()])
            readback.start()
        for buffer, copy in copies.items():
            buffer.copy = copy
        return readback.wait
