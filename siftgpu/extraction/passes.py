"""What one pass of the pipeline is given, and what it yields."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from siftgpu.config import Config
from siftgpu.cuda.sharing import SharedBuffer, deliver
from siftgpu.extraction.atlas import Pair, Region
from siftgpu.gl.arrays import DeviceArray
from siftgpu.images.image import Image

Array = TypeVar("Array")
_ZERO = np.zeros((), np.float32)  # which NumPy need not convert each time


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


class PassInput(NamedTuple):
    config: Config
    region: Region
    image: Image  # the region's pixels
    mask: Mask | None = None
    enlarge: tuple[float, float] = (1.0, 1.0)  # full-size pixels per processed pixel
    given: NDArray[Any] | None = None  # `Keypoint` records to describe, in place of detection
    has_angles: bool = False  # the given keypoints do
    ranked: bool = False  # yield what is needed to merge tiles
    upright_angle: float = 0.0
    on_device: bool = False  # the results are to stay in CUDA's memory


class FeatureArrays(NamedTuple, Generic[Array]):
    """Features in the processed image's pixels, in the order of detection."""

    keypoints: Array
    response: Array  # with its sign
    descriptors: Array | None = None
    frames: Array | None = None
    ranks: Array | None = None  # rows of cell x, octave << 27 | cell y, the score's bits, 0
    exported: Array | None = None  # the first level of the octave after the searched ones
    uncapped: int = 0
    fell_back: bool = False
    sign: Array | None = None  # if it has been taken from the response already


DeviceFeatures: TypeAlias = FeatureArrays[DeviceArray]
HostFeatures: TypeAlias = FeatureArrays[NDArray[Any]]


def download(found: DeviceFeatures) -> HostFeatures:
    """The results leave their slot: for the host or, if CUDA shares it, for CUDA's own memory."""
    if type(found.keypoints.buffer) is SharedBuffer:
        arrays = deliver(found.keypoints, found.response, found.descriptors, found.frames)
        return FeatureArrays(**arrays, uncapped=found.uncapped, fell_back=found.fell_back)
    values: Any = [each.download() if type(each) is DeviceArray else each for each in found]
    return FeatureArrays._make(values)


def with_signs(found: HostFeatures) -> HostFeatures:
    """With the responses' signs apart from their sizes. np.sign takes several times as long."""
    if found.sign is not None:
        return found
    keypoints, response, *others = found[:-1]
    sign = (response > _ZERO).view(np.int8) - (response < _ZERO).view(np.int8)
    return FeatureArrays._make((keypoints, np.abs(response), *others, sign))
