"""Compiles GLSL to SPIR-V with Khronos's program `glslang`, and keeps the results on disk.

wgpu's own reader of GLSL takes almost none of our programs.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from siftgpu.errors import DeviceError, FileError, ShaderError
from siftgpu.host.files import atomic_write, make_folder

_FLAGS = (
    *("-V", "-S", "comp", "--quiet"),
    # Plain uniforms become a block. As push constants, glslang 16 would mark them for NVIDIA alone.
    *("-R", "--set-default-uniform-block", "Arguments", "0", "3"),
    # OpenGL numbers the bindings of each kind apart, and WebGPU all together.
    *("--shift-UBO-binding", "16", "--shift-texture-binding", "20"),
    *("--shift-sampler-binding", "24", "--shift-image-binding", "28"),
)
_DIGEST_BYTES = 32  # a cached file begins with the hash of the rest


def program() -> str:
    """Return the path of the compiler, or raise an error that says how to install it."""
    if found := shutil.which("glslang") or shutil.which("glslangValidator"):  # its name until 12.3
        return found
    raise DeviceError(
        "WebGPU needs the program glslang: `brew install glslang`, "
        "`conda install -c conda-forge glslang` or `apt install glslang-tools`"
    )


def cache_folder() -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "siftgpu")  # noqa: PTH111


def compiled(source: str) -> bytes:
    """Return a program's SPIR-V, or raise a `ShaderError` with the compiler's log.

    A cache that is damaged or cannot be written only costs the time to compile again.
    """
    key = hashlib.sha256(repr((_FLAGS, source)).encode()).hexdigest()
    path = cache_folder() / f"{key[:32]}.spv"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    code = _compile(source)
    with suppress(FileError):
        make_folder(path.parent)
        with atomic_write(path) as stream:
            stream.write(hashlib.sha256(code).digest() + code)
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
