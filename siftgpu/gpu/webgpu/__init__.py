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
    """Return the adapters, best first, or raise a `DeviceError` without the extra."""
    if not find_spec("wgpu"):
        raise DeviceError("the extra is not installed (pip install 'siftgpu[webgpu]')")
    from siftgpu.gpu.webgpu import listing

    return listing.adapters()
