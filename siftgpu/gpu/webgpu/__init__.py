"""The WebGPU back end, on wgpu: Metal, Vulkan or Direct3D 12. Only `adapters` loads wgpu."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from siftgpu.errors import DeviceError
from siftgpu.gpu.device import Device


class Adapter(NamedTuple):
    """A GPU or software renderer that WebGPU offers."""

    software: bool
    is_nvidia: bool
    open: Callable[[], Device]


def adapters() -> list[Adapter]:
    """Return the adapters, best first, or raise a `DeviceError` if wgpu cannot be used."""
    if not find_spec("wgpu"):
        raise DeviceError("the extra is not installed (pip install 'siftgpu[webgpu]')")
    try:
        from siftgpu.gpu.webgpu import listing
    except (ImportError, OSError, RuntimeError) as error:  # the last if its library is not found
        raise DeviceError(f"wgpu cannot be loaded: {error}") from error
    return listing.adapters()
