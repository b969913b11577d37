"""Sends recorded passes to the device's queue, and fetches their results."""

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


class Sender:
    """Sends passes in order, each by itself, since a display driver limits the time of each.

    While wgpu waits for a fence, it lets nothing be sent. So flushed passes are then held back
    until the next fence, and the host can record all of a stream's next batch meanwhile.
    """

    def __init__(self, device: wgpu.GPUDevice) -> None:
        self._device = device
        self.unsent: list[wgpu.GPUCommandBuffer] = []
        self.after_fence: list[Callable[[], None]] = []  # work for when the host would only wait
        self._used: set[Resource] = set()  # by what may be unsent
        self._written: Extents = {}  # in host buffers, since the last fence
        self._awaited: object = None  # the last fence, until it has passed

    def will_use(self, used: set[Resource], written: Extents) -> None:
        self._used |= used
        widen(self._written, written)

    def send_users_of(self, resource: Resource) -> None:
        """Prepare for the host to write, read or destroy something, which overtakes unsent work."""
        if resource in self._used:
            self._send()
            self._used.clear()

    def flush(self) -> None:
        """Send the passes so far, unless that would have to wait."""
        if not self._awaited:
            self._send()

    def _send(self, last: wgpu.GPUCommandEncoder | None = None) -> None:
        passes, self.unsent = self.unsent, []
        with translated("sending commands"):
            for each in passes:
                self._device.queue.submit([each])
            if last:
                self._device.queue.submit([last.finish()])

    def _send_all(self) -> wgpu.GPUPromise[None]:
        """Send the passes, and any writes after them. Return the promise of their end."""
        self._send(self._device.create_command_encoder())
        return self._device.queue.on_submitted_work_done_async()

    def drain(self) -> None:
        with translated("waiting"):
            self._send_all().sync_wait()
        self._awaited = None

    def fence(self) -> Callable[[], None]:
        """Send all passes, and the results' way back. Return a function that waits for both."""
        written = {buffer: extent for buffer, extent in self._written.items() if not buffer.closed}
        self._written, chores, self.after_fence = {}, self.after_fence, []
        self._send()
        self._used.clear()
        with translated("sending commands"):
            wait = self._read_back(written).wait if written else self._send_all().sync_wait
            self._awaited = fence = object()
            for chore in chores:
                chore()

        def wait_for_fence() -> None:
            if self._awaited is fence:
                self._awaited = None
            with translated("waiting"):
                wait()

        return wait_for_fence

    def _read_back(self, written: Extents) -> Readback:
        sizes = [aligned(end - start) for start, end in written.values()]  # wgpu would clear gaps
        commands, readback = (
            self._device.create_command_encoder(),
            Readback(self._device, sum(sizes)),
        )
        copies, offset = {}, 0
        for (buffer, (start, end)), size in zip(written.items(), sizes, strict=True):
            commands.copy_buffer_to_buffer(buffer.raw, start, readback.buffer, offset, size)
            copies[buffer] = Copy(start, end, readback, offset)
            offset += size
        self._send(commands)
        readback.start()
        for buffer, copy in copies.items():
            buffer.copy = copy
        return readback
