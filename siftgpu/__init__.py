"""SIFT feature extraction and matching on the GPU.

The names in `__all__` are the public interface; the submodules are not.
"""

from pathlib import Path as _Path

from siftgpu.collection import to_colmap, to_hloc
from siftgpu.errors import SiftError, SiftWarning
from siftgpu.features import Features, Geometry, Matches
from siftgpu.formats import load
from siftgpu.geometry.verification import verify
from siftgpu.gl.discovery import Device, devices, release_memory
from siftgpu.matching.pair import match
from siftgpu.opencv import SIFT_create
from siftgpu.sift import Sift, extract

# In a checkout, cli/ and glsl/ sit beside this package; in a wheel they are inside it.
_root = _Path(__file__).resolve().parent.parent
if (_root / "setup.cfg").is_file() and (_root / "glsl").is_dir():
    __path__.append(str(_root))

__all__ = [
    "Device",
    "Features",
    "Geometry",
    "Matches",
    "SIFT_create",
    "Sift",
    "SiftError",
    "SiftWarning",
    "devices",
    "extract",
    "load",
    "match",
    "release_memory",
    "to_colmap",
    "to_hloc",
    "verify",
]
