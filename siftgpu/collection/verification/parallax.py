"""Tells whether a camera only turned, which leaves the mapper nothing to triangulate.

That a homography fits each pair does not show it: one also fits flat ground seen from two places.
The homography must be K R K^-1 for a rotation R, so a rotation is fitted to the inliers' rays.
"""

from __future__ import annotations

from collections.abc import Container
from random import Random
from typing import TYPE_CHECKING, Literal

import numpy as np

from siftgpu import cameras
from siftgpu.collection.values import ImageView, IndexPairs
from siftgpu.collection.verification.rules import Intrinsics
from siftgpu.geometry.models import Doubles

if TYPE_CHECKING:
    from siftgpu.collection.outputs.colmap.database import ColmapDatabase

_PAIRS, _POINTS = 60, 64  # that are sampled, of a collection and of a pair's inliers
_MOST_MOVED = 0.05  # of the pairs may show a translation all the same, as false pairs do
_SHARE = 0.9  # of a pair's inliers that a motion must explain
_TOLERANCE = 0.003  # of the longest side, which leaves room for a little distortion
_STAYED = 0.5  # pixels that the inliers of a camera that stayed may move
# The focal lengths that are tried, relative to a trusted one and to a guess.
_TRUSTED, _GUESSED = np.geomspace(0.8, 1.25, 25), np.geomspace(0.2, 5, 160)


def only_turned(database: ColmapDatabase, images: Container[int]) -> bool:
    """Tell whether some pairs of these images show a rotation, and next to none a translation."""
    count = sum(a in images and b in images for a, b in database.overlaps())
    # Pairs with like ids are often alike, so they are sampled at random: the same each time.
    sample = set(Random(0).sample(range(count), min(count, _PAIRS)))
    pairs = (pair for pair in database.overlaps() if pair[0] in images and pair[1] in images)
    motions = []
    for a, b in [pair for index, pair in enumerate(pairs) if index in sample]:
        motions.append(motion(database.view(a), database.view(b), database.inliers((a, b))))
        if motions.count("moved") > _MOST_MOVED * len(sample):
            return False
    return set(motions) == {"stayed"} or motions.count("turned") > _MOST_MOVED * len(sample)


def motion(
    a: ImageView, b: ImageView, inliers: IndexPairs
) -> Literal["stayed", "turned", "moved", "unclear"]:
    """Tell what the camera did between two views.

    A shift of the whole picture is unclear: a small step over flat ground gives the same as a
    small turn with a long lens.
    """
    rows = inliers[:: -(-len(inliers) // _POINTS)]
    lenses = Intrinsics.of(a.camera), Intrinsics.of(b.camera)
    points = []
    for view, (camera, trusted), index in zip((a, b), lenses, rows.T, strict=True):
        if camera is None or index.max() >= len(view.xy):
            return "moved"  # it cannot be told, and this gives no warning
        fx, fy, cx, cy = cameras.pinhole(camera)
        xy = cameras.undistorted(camera if trusted else None, view.xy[index].astype(float))
        points.append((xy - (cx, cy)) / (fx, fy))
    p, q = np.array(points)[:, np.isfinite(points).all(axis=(0, 2))]
    if len(p) < 4:
        return "unclear"
    scales = _TRUSTED if all(lens.trusted for lens in lenses) else _GUESSED
    turned = fx * _error_of_rotation(p, q, scales)
    if turned > _TOLERANCE * max(b.size):
        return "moved"
    if fx * np.quantile(np.linalg.norm(p - q, axis=1), _SHARE) < _STAYED:
        return "stayed"
    return "turned" if 2 * turned < fx * _error_of_similarity(p, q) else "unclear"


def _error_of_rotation(p: Doubles, q: Doubles, scales: Doubles) -> float:
    """Fit a rotation for each scale of the focal length (Kabsch 1976), and give the least error."""
    depths = np.broadcast_to(scales[:, None, None], (len(scales), len(p), 1))
    first, second = (
        np.dstack([np.broadcast_to(x, (len(scales), *x.shape)), depths]) for x in (p, q)
    )
    first, second = (x / np.linalg.norm(x, axis=2, keepdims=True) for x in (first, second))
    kept = np.ones(depths.shape, bool)
    for _ in range(2):  # the second time without the worst points
        u, _, vt = np.linalg.svd((first * kept).swapaxes(1, 2) @ second)
        errors = np.linalg.norm(first @ u @ vt - second, axis=2, keepdims=True) * depths
        limits = np.quantile(errors, _SHARE, axis=1, keepdims=True)
        kept = errors <= limits
    return float(limits.min())


def _error_of_similarity(p: Doubles, q: Doubles) -> float:
    """Fit a translation, rotation and scale of the picture, and give its error in the same way."""
    terms, target = np.column_stack([p @ (1, 1j), np.ones(len(p))]), q @ (1, 1j)
    kept = np.ones(len(p), bool)
    for _ in range(2):
        errors = np.abs(terms @ np.linalg.lstsq(terms[kept], target[kept], None)[0] - target)
        limit = np.quantile(errors, _SHARE)
        kept = errors <= limit
    return float(limit)
