"""A known-answer test of a device, through every stage."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftgpu.errors import DeviceError
from siftgpu.features import Features
from siftgpu.sift import Sift
from siftgpu.twoview import match, verify

_BLOBS = np.array([(40.25, 50.5, 3.0), (120.0, 44.75, 5.0), (84.5, 110.0, 8.0)])  # x, y, sigma
_OPTIONS: dict[str, Any] = {"peak_threshold": 0.02, "max_features": 1000}
_TILE_MEMORY = 3_000_000  # too little for the strip in one piece


def _require(holds: object, what: str, device: str | None) -> None:
    if not holds:
        raise DeviceError(f"{device} failed the self-test: {what}")


def check(device: int | str | None = None) -> None:
    """Raise a `DeviceError` unless the device computes the right answers."""
    sift = Sift("classic", device=device, **_OPTIONS)
    _check_blobs(sift)
    texture = np.random.default_rng(0).integers(0, 256, (23, 23), np.uint8)
    texture = np.kron(texture, np.ones((7, 7), np.uint8))
    a, b, again = (sift.extract(image) for image in (texture, np.rot90(texture), texture))
    _require(_same(a, again), "two runs gave different results", a.device)
    _check_turned_pair(a, b, device)
    _check_tiles(np.tile(texture[:40], 5), sift, device)
    _check_pose(device, a.device)


def _same(a: Features, b: Features) -> bool:
    return np.array_equal(a.keypoints, b.keypoints) and bool(np.all(a.descriptors == b.descriptors))


def _check_blobs(sift: Sift) -> None:
    y, x = np.mgrid[:161, :161]
    spots = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * s**2)) for a, b, s in _BLOBS)
    found = sift.extract(np.rint(40 + 180 * np.asarray(spots)).astype(np.uint8))
    for blob in _BLOBS:
        near = np.linalg.norm(found.xy - blob[:2], axis=1) < 0.25
        # The DoG is named after the finer of its two levels, a sixth of an octave below its peak.
        sized = np.abs(found.scale * 2 ** (1 / 6) / blob[2] - 1) < 0.1
        _require((near & sized).any(), "a blob was not found in its place and size", found.device)


def _check_turned_pair(a: Features, b: Features, device: int | str | None) -> None:
    """Check the matches of an image with its quarter turn, their distances, and their model."""
    matches = match(a, b, device=device)
    first, second = matches.pairs.T
    turned = np.column_stack([a.xy[first, 1], 160 - a.xy[first, 0]])
    right = np.linalg.norm(turned - b.xy[second], axis=1) < 0.5
    _require(right.sum() > max(0.8 * len(a), 50), "a turned image did not match", a.device)

    rows, columns = np.random.default_rng(0).integers(0, 256, (2, 200, 128), np.uint8)
    distances = np.linalg.norm(rows[:, None].astype(np.float32) - columns, axis=2)
    nearest = match(rows, columns, ratio=1, cross_check=False, device=device)
    exact = np.array_equal(nearest.pairs[:, 1], distances.argmin(axis=1))
    exact = exact and np.allclose(nearest.distance, distances.min(axis=1), rtol=1e-6)
    _require(exact, "the nearest descriptors were not found", a.device)

    geometry = verify(a, b, matches, "homography", device=device)
    found = geometry.matrix is not None and np.allclose(
        geometry.transform(a.xy[first]), turned, atol=0.5
    )
    _require(found, "a turned image's homography was not found", a.device)


def _check_tiles(strip: NDArray[np.uint8], sift: Sift, device: int | str | None) -> None:
    """Check that rounding does not depend on a pixel's place, as it may under fast math."""
    tiled = Sift("classic", device=device, max_memory=_TILE_MEMORY, **_OPTIONS).extract(strip)
    _require(_same(tiled, sift.extract(strip)), "tiles gave other features", tiled.device)


def _check_pose(device: int | str | None, name: str | None) -> None:
    """Check the epipolar models on 100 points that a camera saw from two places, and 30 strays."""
    random = np.random.default_rng(0)
    points, step = random.uniform((-1, -1, 2), (1, 1, 5), (130, 3)), np.array([0.8, 0, 0.6])
    p, q = (500 * each[:, :2] / each[:, 2:] + 320 for each in (points, points + step))
    q[100:, 1] += random.choice([-1, 1], 30) * random.uniform(100, 200, 30)
    camera = np.array([[500, 0, 320], [0, 500, 320], [0, 0, 1]])
    pose = verify(p, q, None, "essential", max_error=1, cameras=(camera, camera), device=device)
    for geometry in pose, verify(p, q, None, "fundamental", max_error=1, device=device):
        rows = geometry.inliers.pairs[:, 0]
        found = (rows < 100).sum() == 100 and len(rows) < 105
        _require(found, f"the inliers of a known {geometry.model} matrix were not found", name)
    moved = pose.translation is not None and np.allclose(pose.translation, step, atol=0.01)
    _require(moved, "a camera's known motion was not found", name)
