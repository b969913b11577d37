"""Lists the GPUs and software renderers that WebGPU offers."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

from siftgpu.gpu.webgpu import Adapter
from siftgpu.gpu.webgpu.device import WebGpuDevice, is_software

_ORDER = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_INTERFACES = ("Metal", "Vulkan", "D3D12")
_NVIDIA = 0x10DE
_NO_SEARCH = "NODEVICE_SELECT"


@contextmanager
def _without_desktop_search() -> Iterator[None]:
    """Turn off, for the block, the Vulkan layer with which Mesa looks for the desktop's GPU.

    Outside a desktop session it finds none, and prints an error for each try.
    """
    needless = sys.platform == "linux" and not {"XDG_RUNTIME_DIR", _NO_SEARCH} & os.environ.keys()
    if needless:
        os.environ[_NO_SEARCH] = "1"
    try:
        yield
    finally:
        if needless:
            del os.environ[_NO_SEARCH]


def adapters() -> list[Adapter]:
    """Return the adapters, best first. One that two interfaces reach is listed with the first."""
    # A RuntimeError means that the host program has started wgpu already.
    with _without_desktop_search(), suppress(RuntimeError):
        set_instance_extras(backends=["Primary"])  # or else it would make an EGL context current
    found: list[wgpu.GPUAdapter] = []
    interface_of: dict[str, str] = {}
    listed = wgpu.gpu.enumerate_adapters_sync()
    for interface in _INTERFACES:
        for each in listed:
            info = each.info
            if info["backend_type"] == interface and interface == interface_of.setdefault(
                info["device"], interface
            ):
                found.append(each)
    kinds = {kind: rank for rank, kind in enumerate(_ORDER)}
    found.sort(key=lambda each: kinds.get(each.info["adapter_type"], kinds["Unknown"]))
    return [
        Adapter(is_software(each), each.info["vendor_id"] == _NVIDIA, partial(WebGpuDevice, each))
        for each in found
    ]
