"""What one pass of the pipeline is given, and what it yields."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.config import Config
from siftgpu.extraction.atlas import Pair, Piece
from siftgpu.features import Floats
from siftgpu.images.image import Image

# The Keypoint of keypoint.glsl.
KEYPOINT = np.dtype(
    [
        ("pixel", "i4", 2),
        ("offset", "f4", 2),
        ("octave", "i4"),
        ("level", "i4"),
        ("sigma", "f4"),
        ("response", "f4"),
        ("cell", "u4", 2),
        ("candidate", "u4"),
        ("edginess", "f4"),
        ("shape", "f4", 4),
        ("angles", "f4", 4),
        ("scores", "f4", 4),
    ]
)


class Mask(NamedTuple):
    """A rectangle of the full-size mask: one bit a pixel, rows of whole 32-bit words."""

    bits: NDArray[np.uint8]
    origin: Pair
    size: Pair

    @staticmethod
    def pack(allowed: NDArray[np.bool_], origin: Pair = (0, 0)) -> Mask:
        bits = np.packbits(allowed, axis=1, bitorder="little")
        bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 4)))
        return Mask(bits, origin, (allowed.shape[1], allowed.shape[0]))


class Task(NamedTuple):
    config: Config
    piece: Piece
    image: Image  # the piece's pixels
    mask: Mask | None = None
    enlarge: tuple[float, float] = (1.0, 1.0)  # full-size pixels per processed pixel
    given: NDArray[Any] | None = None  # KEYPOINTs to describe, in place of detection
    has_angles: bool = False  # the given keypoints do
    ranked: bool = False  # yield what is needed to merge tiles
    upright_angle: float = 0.0


class Found(NamedTuple):
    """Features in the processed image's pixels, in the order of detection."""

    keypoints: Floats
    response: Floats  # with its sign
    descriptors: NDArray[Any] | None
    frames: Floats | None
    ranks: NDArray[np.uint32] | None  # rows of cell x, octave << 27 | cell y, the score's bits, 0
    uncapped: int
    fell_back: bool = False
    exported: Floats | None = None
