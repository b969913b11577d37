"""The luma of JPEG files from nvJPEG's hardware decoder. Its other decoders round otherwise.

NVIDIA has no Python binding of it but nvImageCodec, which takes twice the host's time.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from numpy.typing import NDArray

from siftgpu.cuda.arrays import CudaArray
from siftgpu.cuda.driver import Gpu
from siftgpu.cuda.jpeg_check import Scan, are_sound
from siftgpu.cuda.pinned import PinnedPool
from siftgpu.errors import DeviceError

_BACKEND_HARDWARE, _OUTPUT_Y, _ARCH_MISMATCH = 3, 2, 7  # as in nvjpeg.h
_LANES = 2  # streams: one batch is checked or fetched while another is decoded


class Decoder:
    """For any thread."""

    def __init__(self, ordinal: int) -> None:
        self._library = ctypes.CDLL(load_nvidia_dynamic_lib("nvjpeg").abs_path)
        self._lanes = [Gpu(ordinal, ("jpeg_check.cu",), sleeps=True) for _ in range(_LANES)]
        self._handle, self._state = ctypes.c_void_p(), ctypes.c_void_p()
        with self._lanes[0]:
            self._call("CreateEx", _BACKEND_HARDWARE, None, None, 0, ctypes.byref(self._handle))
            self._call("JpegStateCreate", self._handle, ctypes.byref(self._state))
        self.file_memory, self._plane_memory = (PinnedPool(self._lanes[0]) for _ in range(2))
        self._lock, self._idle = threading.Lock(), SimpleQueue[Gpu]()
        for lane in self._lanes:
            self._idle.put(lane)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, f"nvjpeg{name}")(*arguments):
            lacking = status == _ARCH_MISMATCH
            raise DeviceError("it has no JPEG hardware" if lacking else f"nvjpeg{name}: {status}")

    def decode(self, scans: Sequence[Scan]) -> list[NDArray[np.uint8] | None]:
        """None for a file that may be damaged."""
        lane = self._idle.get()
        try:
            sound = are_sound(lane, scans)
            wanted = [scan for scan, good in zip(scans, sound, strict=True) if good]
            copies = [self._plane_memory.empty(*scan.size[::-1]) for scan in wanted]
            for copy, plane in zip(
                copies, self._planes(lane, wanted) if wanted else (), strict=True
            ):
                lane.download(copy, plane.address, wait=False)
        finally:
            try:
                lane.wait()  # only then may the pinned memory be reused
            finally:
                self._idle.put(lane)
        return [copies.pop(0) if good else None for good in sound]

    def _planes(self, lane: Gpu, scans: Sequence[Scan]) -> list[CudaArray]:
        planes = [CudaArray.empty(lane, scan.size[::-1], np.uint8) for scan in scans]
        files = np.array([scan.file.ctypes.data for scan in scans], np.uintp)
        lengths = np.array([len(scan.file) for scan in scans], np.uintp)
        images = np.zeros((len(scans), 2, 4), np.uintp)  # nvjpegImage_t: channels, then pitches
        images[..., 0] = [(plane.address, plane.strides[0]) for plane in planes]
        own, stream = (self._handle, self._state), ctypes.c_void_p(int(lane.stream))
        with self._lock, lane:
            self._call("DecodeBatchedInitialize", *own, len(scans), 1, _OUTPUT_Y)
            try:
                self._call(
                    "DecodeBatched", *own, files.ctypes, lengths.ctypes, images.ctypes, stream
                )
            finally:
                lane.wait()
        return planes

    def release(self) -> None:
        for lane in self._lanes:
            lane.release()
        self.file_memory.release()
        self._plane_memory.release()
