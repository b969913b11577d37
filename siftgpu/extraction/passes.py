"""What one pass of the pipeline is given, and what it yields."""

from __future__ import annotations

from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from siftgpu.config import Config
from siftgpu.cuda import SharedBuffer, deliver
from siftgpu.extraction.atlas import Region, Xy
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.images.image import Image

Array = TypeVar("Array")


class Mask(NamedTuple):
    """A rectangle of the full-size mask: one bit a pixel, rows of whole 32-bit words."""

    bits: NDArray[np.uint8]
    origin: Xy
    size: Xy

    @staticmethod
    def pack(allowed: NDArray[np.bool_], origin: Xy = (0, 0)) -> Mask:
        bits = np.packbits(allowed, axis=1, bitorder="little")
        bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 4)))
        return Mask(bits, origin, (allowed.shape[1], allowed.shape[0]))


class PassInput(NamedTuple):
    config: Config
    region: Region
    images: tuple[Image, ...]  # the batch, cut to the region. They differ only in their values.
    level_bytes: int = 4  # of a sample of the scale space
    mask: Mask | None = None
    enlarge: tuple[float, float] = (1.0, 1.0)  # full-size pixels per processed pixel
    given: NDArray[Any] | None = None  # `Keypoint` records to describe, in place of detection
    has_angles: bool = False  # the given keypoints do
    ranked: bool = False  # yield what is needed to merge tiles
    upright_angle: float = 0.0
    to_cuda: bool = False  # the results are to stay in CUDA's memory


class FeatureArrays(NamedTuple, Generic[Array]):
    """Features in the processed image's pixels, in the order of detection."""

    keypoints: Array
    response: Array  # with its sign
    descriptors: Array | None = None
    frames: Array | None = None
    ranks: Array | None = None  # rows of cell x, octave << 27 | cell y, the score's bits, 0
    exported: Array | None = None  # the first level of the octave after the searched ones
    uncapped: int = 0  # features before the cap, of the keypoints that got angles
    detected: int = 0  # keypoints that the shortlist was drawn from, if there was one
    fell_back: bool = False
    sign: Array | None = None  # None while it is still in the response


DeviceFeatures: TypeAlias = FeatureArrays[DeviceArray]
HostFeatures: TypeAlias = FeatureArrays[NDArray[Any]]


def with_signs(found: HostFeatures) -> HostFeatures:
    """Take the signs out of the responses, unless that has been done."""
    if found.sign is not None:
        return found
    response = found.response  # np.sign takes several times as long
    sign = (response > 0).view(np.int8) - (response < 0).view(np.int8)
    return found._replace(response=np.abs(response), sign=sign)


def download(found: DeviceFeatures) -> HostFeatures:
    """Copy results out of their staging buffer: to the host or, from a shared one, to CUDA."""
    if type(found.keypoints.buffer) is SharedBuffer:
        arrays = deliver(found.keypoints, found.response, found.descriptors, found.frames)
        return FeatureArrays(
            **arrays, uncapped=found.uncapped, detected=found.detected, fell_back=found.fell_back
        )
    values: Any = [each.download() if type(each) is DeviceArray else each for each in found]
    return FeatureArrays._make(values)
