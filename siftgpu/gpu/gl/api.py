"""The part of OpenGL that siftgpu calls.

The entry points are plain ctypes functions. `OpenGL.GL` would take 0.3 s to import and check for
errors after every call, which can only be turned off for the whole process, host program included.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from siftgpu.errors import ContextLostError, DeviceError, OutOfMemoryError

ACTIVE_RESOURCES = 0x92F5
ALL_BARRIER_BITS = 0xFFFFFFFF
BUFFER_BINDING = 0x9302
CLIENT_STORAGE_BIT = 0x0200
COMPILE_STATUS = 0x8B81
COMPUTE_SHADER = 0x91B9
CONTEXT_LOST = 0x0507
COPY_READ_BUFFER = 0x8F36
COPY_WRITE_BUFFER = 0x8F37
DEVICE_UUID_EXT = 0x9597
DYNAMIC_COPY = 0x88EA
EXTENSIONS = 0x1F03
GPU_MEMORY_INFO_CURRENT_AVAILABLE_VIDMEM_NVX = 0x9049
HANDLE_TYPE_OPAQUE_FD_EXT = 0x9586
IMAGE_2D_ARRAY = 0x9053
LINK_STATUS = 0x8B82
LOCATION = 0x930E
MAP_COHERENT_BIT = 0x0080
MAP_PERSISTENT_BIT = 0x0040
MAP_READ_BIT = 0x0001
MAP_WRITE_BIT = 0x0002
MAJOR_VERSION = 0x821B
MAX_SHADER_STORAGE_BLOCK_SIZE = 0x90DE
MAX_TEXTURE_SIZE = 0x0D33
MINOR_VERSION = 0x821C
NEAREST = 0x2600
NUM_EXTENSIONS = 0x821D
OUT_OF_MEMORY = 0x0505
QUERY_RESULT = 0x8866
R16 = 0x822A
R32F = 0x822E
R32UI = 0x8236
RED_INTEGER = 0x8D94
RENDERER = 0x1F01
SAMPLER_2D_ARRAY = 0x8DC1
SHADER_IMAGE_ACCESS_BARRIER_BIT = 0x0020
SHADER_STORAGE_BARRIER_BIT = 0x2000
SHADER_STORAGE_BLOCK = 0x92E6
SHADER_STORAGE_BUFFER = 0x90D2
SYNC_FLUSH_COMMANDS_BIT = 0x0001
SYNC_GPU_COMMANDS_COMPLETE = 0x9117
TEXTURE_2D_ARRAY = 0x8C1A
TEXTURE_FETCH_BARRIER_BIT = 0x0008
TEXTURE_FREE_MEMORY_ATI = 0x87FC
TEXTURE_MAG_FILTER = 0x2800
TEXTURE_MIN_FILTER = 0x2801
TIMEOUT_EXPIRED = 0x911B
TIMESTAMP = 0x8E28
TYPE = 0x92FA
UNIFORM = 0x92E1
UNIFORM_BLOCK = 0x92E2
UNIFORM_BUFFER = 0x8A11
UNSIGNED_INT = 0x1405
VENDOR = 0x1F00
VERSION = 0x1F02
WAIT_FAILED = 0x911D
WRITE_ONLY = 0x88B9

TYPES: dict[str, Any] = {
    "-": None,
    "b": ctypes.c_ubyte,
    "f": ctypes.c_float,
    "i": ctypes.c_int,
    "u": ctypes.c_uint,
    "q": ctypes.c_uint64,
    "z": ctypes.c_ssize_t,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
}
# The result's type, then the arguments'.
_UNIFORM_SIGNATURES = {
    f"Uniform{width}{suffix}": "-i" + suffix[0] * width
    for width in range(1, 5)
    for suffix in ("f", "i", "ui")
}
_SIGNATURES = {
    "AttachShader": "-uu",
    "BindBuffer": "-uu",
    "BindBufferRange": "-uuuzz",
    "BindImageTexture": "-uuibiuu",
    "BindTexture": "-uu",
    "BufferData": "-uzpu",
    "BufferStorage": "-uzpu",
    "BufferStorageMemEXT": "-uzuq",
    "BufferSubData": "-uzzp",
    "ClearBufferSubData": "-uuzzuup",
    "ClientWaitSync": "upuq",
    "CompileShader": "-u",
    "CopyBufferSubData": "-uuzzz",
    "CreateMemoryObjectsEXT": "-ip",
    "CreateProgram": "u",
    "CreateShader": "uu",
    "DeleteBuffers": "-ip",
    "DeleteMemoryObjectsEXT": "-ip",
    "DeleteProgram": "-u",
    "DeleteQueries": "-ip",
    "DeleteShader": "-u",
    "DeleteSync": "-p",
    "DeleteTextures": "-ip",
    "DispatchCompute": "-uuu",
    "FenceSync": "puu",
    "Finish": "-",
    "Flush": "-",
    "GenBuffers": "-ip",
    "GenQueries": "-ip",
    "GenTextures": "-ip",
    "GetBufferSubData": "-uzzp",
    "GetError": "u",
    "GetGraphicsResetStatus": "u",
    "GetGraphicsResetStatusARB": "u",
    "GetInteger64v": "-up",
    "GetIntegerv": "-up",
    "GetProgramInfoLog": "-uipp",
    "GetProgramInterfaceiv": "-uuup",
    "GetProgramResourceName": "-uuuipp",
    "GetProgramResourceiv": "-uuuipipp",
    "GetProgramiv": "-uup",
    "GetQueryObjectui64v": "-uup",
    "GetShaderInfoLog": "-uipp",
    "GetShaderiv": "-uup",
    "GetString": "su",
    "GetStringi": "suu",
    "GetUnsignedBytei_vEXT": "-uup",
    "ImportMemoryFdEXT": "-uqui",
    "LinkProgram": "-u",
    "MapBufferRange": "puzzu",
    "MaxShaderCompilerThreadsARB": "-u",
    "MemoryBarrier": "-u",
    "QueryCounter": "-uu",
    "ShaderSource": "-uipp",
    "TexParameteri": "-uui",
    "TexStorage3D": "-uiuiii",
    "TextureView": "-uuuuuuuu",
    "UseProgram": "-u",
    **_UNIFORM_SIGNATURES,
}
_PROTOTYPE = getattr(ctypes, "WINFUNCTYPE", ctypes.CFUNCTYPE)  # only Windows has the first

# On a GPU these calls only queue work, so they do not release Python's lock. An image needs a
# hundred of them, and regaining the lock from a busy thread takes 5 ms each time.
_QUICK = {
    *("BindBuffer", "BindBufferRange", "BindImageTexture", "BindTexture", "ClearBufferSubData"),
    "CopyBufferSubData",
    *("DeleteSync", "DispatchCompute", "FenceSync", "Flush", "GetError", "MemoryBarrier"),
    *("GetGraphicsResetStatus", "GetGraphicsResetStatusARB", "UseProgram", *_UNIFORM_SIGNATURES),
}

Loader = Callable[[str], int | None]  # an entry point's address by its name


def made(name: int, doing: str) -> int:
    """Return a new object's name, or raise if it is 0. Without a context, calls fail silently."""
    if not name:
        raise ContextLostError(
            f"the OpenGL context was lost while {doing}; the next call starts afresh"
        )
    return name


class Api:
    """The entry points of one context, named without `gl`. Call them only where it is current."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self.queues = False  # whether calls only queue work, as on a GPU, and do not do it
        self.reset_query: str | None = None  # the entry point that tells of a reset, if any
        self.offers_compiler_threads = False  # the driver has some, and we have not asked yet

    def __getattr__(self, name: str) -> Any:
        address = self._loader(f"gl{name}")
        if not address:
            raise DeviceError(f"the OpenGL driver lacks gl{name}")
        prototype = ctypes.PYFUNCTYPE if self.queues and name in _QUICK else _PROTOTYPE
        function = prototype(*(TYPES[code] for code in _SIGNATURES[name]))(address)
        setattr(self, name, function)
        return function

    def integer(self, name: int) -> int:
        value = ctypes.c_int64()
        self.GetInteger64v(name, ctypes.byref(value))
        return value.value

    def check(self, doing: str) -> None:
        """Raise the error that OpenGL has noted since the last check, if any."""
        code = self.GetError()
        if code == OUT_OF_MEMORY:
            raise OutOfMemoryError(f"the GPU ran out of memory while {doing}")
        # After a reset Mesa reports no error, and signals fences whose commands never ran.
        if code == CONTEXT_LOST or (self.reset_query and getattr(self, self.reset_query)()):
            raise ContextLostError(f"the GPU was reset while {doing}; the next call starts afresh")
        if code:
            raise DeviceError(f"OpenGL reported error {code:#06x} while {doing}")
