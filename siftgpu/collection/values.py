"""Defines the values that pass between a job and its workers. All can be pickled."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import Floats, Matches

ImagePair = tuple[int, int]  # image ids, the smaller first
Descriptors = NDArray[np.uint8]
IndexPairs = NDArray[np.int32]  # (M, 2): each match's keypoint in a pair's first and second image


@dataclass(frozen=True)
class CameraRow:
    """Holds a row of COLMAP's `cameras`."""

    model: int
    width: int
    height: int
    params: bytes  # float64
    prior_focal_length: bool

    def blob(self, camera_id: int) -> bytes:
        """Pack the camera as COLMAP 4.2 stores one that it estimated for a single pair."""
        head = camera_id, self.model, self.width, self.height, self.prior_focal_length
        return struct.pack("<IiQQ?Q", *head, len(self.params) // 8) + self.params


@dataclass(frozen=True)
class ImageView:
    """Holds an image's keypoints and camera, which verification needs. hloc's have no camera."""

    camera_id: int | None
    camera: CameraRow | None
    size: tuple[int, int]  # width, height
    xy: Floats  # (N, 2), with COLMAP's origin
    frames: Floats  # (N, 2, 2), as `Features.frames`
    responses: Floats | None = None  # (N,), each with its sign, if they were stored

    @property
    def squared_scales(self) -> Floats:
        a, b, c, d = self.frames.reshape(-1, 4).T
        squares: Floats = np.abs(a * d - b * c)
        return squares


@dataclass(frozen=True)
class GeometryRow:
    """Holds a row of COLMAP's `two_view_geometries`."""

    inliers: bytes = b""  # (M, 2) uint32
    config: int = 1  # "degenerate"
    matrices: tuple[bytes | None, ...] = (None, None, None)  # F, E, H: 3x3 float64
    qvec: bytes | None = None  # float64 w, x, y, z of x2 = R x1 + t; only together with `tvec`
    tvec: bytes | None = None  # 3 float64
    camera1: bytes | None = None  # `CameraRow.blob`, where a focal length was estimated
    camera2: bytes | None = None
    verified: bool = False  # the images overlap, which a watermark's inliers do not show


@dataclass(frozen=True)
class MatchedPair:
    pair: ImagePair
    matches: Matches
    geometry: GeometryRow | None  # None unless the store verifies
    skipped: bool = False  # its salient features showed no overlap, so it has no matches


class FeatureStore(Protocol):
    """Gives a worker the images of its pairs. Only the thread that asks for results uses it."""

    @property
    def verifies(self) -> bool:
        """Whether each pair needs a `GeometryRow`."""

    def descriptors(self, image: int) -> Descriptors: ...

    def view(self, image: int) -> ImageView: ...

    def user_matches(self, pair: ImagePair) -> IndexPairs | None:
        """Give the matches that the user stored for a pair, if any. These are then verified."""


@dataclass(frozen=True)
class MemoryStore:
    """Holds a few images of a `FeatureStore` in memory, to send them to another process."""

    images: Mapping[int, tuple[Descriptors, ImageView]]
    verifies: bool = False
    from_user: Mapping[ImagePair, IndexPairs] = field(default_factory=dict)

    @classmethod
    def of(cls, store: FeatureStore, pairs: list[ImagePair]) -> MemoryStore:
        """Copy from a store all that these pairs need."""
        images = {image for pair in pairs for image in pair}
        return cls(
            {image: (store.descriptors(image), store.view(image)) for image in images},
            store.verifies,
            {pair: rows for pair in pairs if (rows := store.user_matches(pair)) is not None},
        )

    def descriptors(self, image: int) -> Descriptors:
        return self.images[image][0]

    def view(self, image: int) -> ImageView:
        return self.images[image][1]

    def user_matches(self, pair: ImagePair) -> IndexPairs | None:
        return self.from_user.get(pair)
