"""A compute pipeline, and what it must be given to run."""

from __future__ import annotations

import struct
from array import array
from typing import TYPE_CHECKING, Any

import wgpu

from siftgpu.errors import ShaderError
from siftgpu.gpu.commands import Arguments
from siftgpu.gpu.storage import ALIGNMENT
from siftgpu.gpu.webgpu import glslang, signature, spirv
from siftgpu.gpu.webgpu.errors import translated
from siftgpu.gpu.webgpu.signature import Binding, Kind, Signature

if TYPE_CHECKING:
    from siftgpu.gpu.webgpu.device import WebGpuDevice

_BLOCK_TYPES = {
    Kind.ARGUMENTS: "uniform",
    Kind.UNIFORM_BLOCK: "uniform",
    Kind.READ_BLOCK: "read-only-storage",
    Kind.WRITTEN_BLOCK: "storage",
}


def _layout_entry(binding: Binding) -> dict[str, Any]:
    entry: dict[str, Any] = {"binding": binding.number, "visibility": wgpu.ShaderStage.COMPUTE}
    if binding.kind is Kind.SAMPLER:
        return entry | {"sampler": {"type": "non-filtering"}}
    if binding.kind is Kind.TEXTURE:
        samples = "uint" if binding.integers else "unfilterable-float"
        return entry | {"texture": {"sample_type": samples, "view_dimension": "2d-array"}}
    if binding.kind is Kind.IMAGE:
        image = {"access": "read-write", "view_dimension": "2d-array"}
        return entry | {
            "storage_texture": image | {"format": "r16uint" if binding.integers else "r32float"}
        }
    return entry | {"buffer": {"type": _BLOCK_TYPES[binding.kind]}}


class WebGpuProgram:
    """A program in GLSL or WGSL. Making it starts the build, on one of the device's builders."""

    signature: Signature
    layout: wgpu.GPUBindGroupLayout
    pipeline: wgpu.GPUComputePipeline

    def __init__(self, device: WebGpuDevice, source: str) -> None:
        self._raw, self.source = device.raw, source
        self._building = next(device.builders).post(self._build)

    def finish(self) -> None:
        self._building.result()

    def _build(self) -> None:
        raw = self._raw
        code: Any = self.source
        if "@compute" not in self.source:
            code = spirv.with_exact_remainders(glslang.compiled(self.source))
            self.signature = signature.of_spirv(code)
        else:
            self.signature = signature.of_wgsl(self.source)
        with translated("building a program", ShaderError):
            module = raw.create_shader_module(code=code)
            entries = [_layout_entry(each) for each in self.signature.bindings.values()]
            self.layout = raw.create_bind_group_layout(entries=entries)
            layout = raw.create_pipeline_layout(bind_group_layouts=[self.layout])
            self.pipeline = raw.create_compute_pipeline(layout=layout, compute={"module": module})

    def packed(self, arguments: Arguments) -> bytearray:
        """Return the bytes of the program's plain uniforms, with room to the next block."""
        data = bytearray(ALIGNMENT)
        for name, (offset, kinds) in self.signature.arguments.items():
            value = arguments[name]
            components = value if isinstance(value, tuple) else (value,)
            if kinds[0] == "f":  # as C rounds them, so that one too large becomes infinite
                data[offset : offset + 4 * len(kinds)] = array("f", components).tobytes()
            else:
                words = (int(each) % 2**32 for each in components)
                struct.pack_into("I" * len(kinds), data, offset, *words)
        return data
