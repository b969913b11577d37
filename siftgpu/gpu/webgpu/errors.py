"""Turns wgpu's exceptions into ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import wgpu

from siftgpu.errors import ContextLostError, DeviceError, OutOfMemoryError


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()).removeprefix("Validation Error Caused by: ")


@contextmanager
def translated(doing: str, otherwise: type[DeviceError] = DeviceError) -> Iterator[None]:
    """Raise what wgpu raises in the block as a `DeviceError`.

    wgpu calls nearly everything a validation error, so only the text tells the cause.
    """
    try:
        yield
    except (wgpu.GPUError, RuntimeError) as error:
        text = one_line(error)
        if "device is lost" in text.lower():
            message = f"the GPU was lost while {doing}; the next call starts afresh"
            raise ContextLostError(message) from None
        if isinstance(error, wgpu.GPUOutOfMemoryError) or "not enough memory" in text.lower():
            raise OutOfMemoryError(f"the GPU ran out of memory while {doing}") from None
        raise otherwise(f"WebGPU failed while {doing}: {text}") from None
