"""Copies arrays to and from the device's buffers, on several cores if they are free.

One core moves about 10 GB/s, a fifth of what the bus does, and the GPU idles meanwhile.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LEAST_SHARED = 400_000  # bytes; one core copies fewer before the others have woken
# Copying fewer bytes than these is quicker than getting the GIL back: among busy threads, and else.
_MOST_LOCKED_IF_BUSY, _MOST_LOCKED = 2_000_000, 200_000

_busy_threads: set[int] = set()


@contextmanager
def busy() -> Iterator[None]:
    """Mark this thread as doing long work on the CPU. Meanwhile, all copies use one core."""
    _busy_threads.add(threading.get_ident())
    try:
        yield
    finally:
        _busy_threads.remove(threading.get_ident())


def copied(source: NDArray[Any]) -> NDArray[Any]:
    return copy(np.empty(source.shape, source.dtype), source)


def copy(target: NDArray[Any], source: NDArray[Any]) -> NDArray[Any]:
    """Fill a contiguous array from one of the same shape and type, and return it."""
    most_locked = _MOST_LOCKED_IF_BUSY if _busy_threads else _MOST_LOCKED
    if source.flags.c_contiguous and 0 < source.nbytes < most_locked:
        _bytes(target)[:] = _bytes(source)  # NumPy would release the GIL
    elif _busy_threads or source.nbytes < _LEAST_SHARED or not source[:1].flags.c_contiguous:
        target[...] = source
    else:
        import cv2

        # This threshold changes no byte, so it is a copy that runs on OpenCV's threads. They take
        # 60 us for 2 MB, where Python's threads, which wait for the GIL, take 190.
        # `benchmarks/hosts.py --part copies` measures what this saves.
        cv2.threshold(_byte_rows(source), 0, 0, cv2.THRESH_TOZERO, _byte_rows(target))
    return target


def _bytes(array: NDArray[Any]) -> memoryview:
    return np.frombuffer(array, np.uint8).data


def _byte_rows(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(len(array), -1).view(np.uint8)
