"""Compiles GLSL to SPIR-V with Khronos's program `glslang`, and keeps the results on disk.

wgpu's own reader of GLSL takes almost none of our programs.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from siftgpu.errors import DeviceError, ShaderError
from siftgpu.gpu import disk_cache

_FLAGS = (
    *("-V", "-S", "comp", "--quiet"),
    # Plain uniforms become a block. As push constants, glslang 16 would mark them for NVIDIA alone.
    *("-R", "--set-default-uniform-block", "Arguments", "0", "3"),
    # OpenGL numbers the bindings of each kind apart, and WebGPU all together.
    *("--shift-UBO-binding", "16", "--shift-texture-binding", "20"),
    *("--shift-sampler-binding", "24", "--shift-image-binding", "28"),
)


def program() -> str:
    """Return the path of the compiler, or raise an error that says how to install it."""
    if found := shutil.which("glslang") or shutil.which("glslangValidator"):  # its name until 12.3
        return found
    raise DeviceError(
        "WebGPU needs the program glslang: `brew install glslang`, "
        "`conda install -c conda-forge glslang` or `apt install glslang-tools`"
    )


def compiled(source: str) -> bytes:
    """Return a program's SPIR-V, or raise a `ShaderError` with the compiler's log."""
    path = disk_cache.path_for((_FLAGS, source), ".spv")
    if not (code := disk_cache.read(path)):
        disk_cache.write(path, code := _compile(source))
    return code


def _compile(source: str) -> bytes:
    try:
        with tempfile.TemporaryDirectory(prefix="siftgpu-") as folder:
            output = Path(folder, "program.spv")
            command = [program(), "--stdin", *_FLAGS, "-o", str(output)]
            done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
            if done.returncode:
                log = "\n".join(re.findall(r"^ERROR: (.*)", done.stdout + done.stderr, re.M))
                raise ShaderError(log or f"glslang ended with status {done.returncode}")
            return output.read_bytes()
    except OSError as error:
        raise DeviceError(f"glslang cannot be run: {error}") from None
