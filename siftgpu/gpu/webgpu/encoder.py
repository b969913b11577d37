"""Gathers dispatches into compute passes, and sends them to the device's queue."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import wgpu

from siftgpu.gpu.storage import Resource, aligned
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
    """All dispatches between two flushes share one pass, in which wgpu places the barriers.

    While wgpu waits for a fence, it lets nothing be sent. So flushed passes are then held back
    until the next fence, and the host can record all of a stream's next batch meanwhile.
    """

    def __init__(self, device: wgpu.GPUDevice) -> None:
        self._device = device
        self._open: tuple[wgpu.GPUCommandEncoder, wgpu.GPUComputePassEncoder] | None = None
        self._held: list[wgpu.GPUCommandBuffer] = []
        self._used: set[Resource] = set()  # by what may be unsent
        self._written: Extents = {}  # in host buffers, since the last fence
        self._awaited: object = None  # the last fence, until it has passed

    def compute_pass(
        self, timestamps: wgpu.ComputePassTimestampWrites | None = None
    ) -> wgpu.GPUComputePassEncoder:
        """Return the open pass, or begin one."""
        if self._open is None:
            commands = self._device.create_command_encoder()
            self._open = commands, commands.begin_compute_pass(timestamp_writes=timestamps)
        return self._open[1]

    def will_use(self, used: set[Resource], written: Extents) -> None:
        self._used |= used
        widen(self._written, written)
        for buffer in written:
            buffer.copy = None

    def send_users_of(self, resource: Resource) -> None:
        """Prepare for the host to write, read or destroy something, which overtakes unsent work."""
        if resource in self._used:
            self.send()
            self._used.clear()

    def _close_pass(self) -> wgpu.GPUCommandEncoder:
        opened, self._open = self._open, None
        if opened is None:
            return self._device.create_command_encoder()
        opened[1].end()
        return opened[0]

    def flush(self) -> None:
        """End the open pass, and send it unless that would have to wait."""
        if not self._awaited:
            self.send()
        elif self._open:
            with translated("sending commands"):
                self._held.append(self._close_pass().finish())

    def send(self, last: wgpu.GPUCommandEncoder | None = None) -> None:
        """Send all passes, each by itself, since a display driver limits the time of each."""
        with translated("sending commands"):
            held, self._held = self._held, []
            if last or self._open:
                held.append((last or self._close_pass()).finish())
            for commands in held:
                self._device.queue.submit([commands])

    def drain(self) -> None:
        """Send all passes and writes, and wait for them."""
        with translated("waiting"):
            self.send(self._close_pass())
            self._device.queue.on_submitted_work_done_sync()
        self._awaited = None

    def fence(self) -> Callable[[], None]:
        """Send all passes, and the results' way back. Return a function that waits for both."""
        written = {buffer: extent for buffer, extent in self._written.items() if not buffer.closed}
        self._written = {}
        self._used.clear()
        with translated("sending commands"):
            if written:
                wait: Callable[[], object] = self._read_back(written).wait
            else:
                self.send(self._close_pass())
                wait = self._device.queue.on_submitted_work_done_async().sync_wait
        self._awaited = fence = object()

        def wait_for_fence() -> None:
            if self._awaited is fence:
                self._awaited = None
            with translated("waiting"):
                wait()

        return wait_for_fence

    def _read_back(self, written: Extents) -> Readback:
        sizes = [aligned(end - start) for start, end in written.values()]  # wgpu would clear gaps
        commands, readback = self._close_pass(), Readback(self._device, sum(sizes))
        copies, offset = {}, 0
        for (buffer, (start, end)), size in zip(written.items(), sizes, strict=True):
            commands.copy_buffer_to_buffer(buffer.raw, start, readback.buffer, offset, size)
            copies[buffer] = Copy(start, end, readback, offset)
            offset += size
        self.send(commands)
        readback.start()
        for buffer, copy in copies.items():
            buffer.copy = copy
        return readback
