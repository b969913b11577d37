"""Converts public arguments to what the stages take, and their output to public results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from siftgpu.cameras import Camera, Doubles, as_camera, pinhole
from siftgpu.errors import ArgumentError
from siftgpu.features import Features, Geometry, Matches
from siftgpu.geometry.evidence import PLANAR_SHARE, reason_for_none, watermark_shift
from siftgpu.geometry.models import EPIPOLAR, Criteria, Findings, Fit, Problem

Cameras = tuple[Camera, Camera]
Side = Features | Doubles  # one image's features, or its (N, 2) points


def checked_cameras(model: str, cameras: Any) -> Cameras | None:
    """Return the two cameras that the essential model needs, and refuse any for another model."""
    if model != "essential":
        if cameras is not None:
            raise ArgumentError(f"cameras are for the essential model, not for {model!r}")
        return None
    if not (isinstance(cameras, Sequence | np.ndarray) and len(cameras) == 2):
        raise ArgumentError(
            "the essential model needs cameras: a pair of 3x3 matrices or of siftgpu.Camera"
        )
    return as_camera(cameras[0]), as_camera(cameras[1])


def problem_of(model: str, cameras: Cameras | None) -> Problem:
    """Return the models to fit. An epipolar one comes with a homography, to detect a plane."""
    models = ("homography", model) if model in EPIPOLAR else (model,)
    return (
        Problem(models, (pinhole(cameras[0]), pinhole(cameras[1]))) if cameras else Problem(models)
    )


def essential_matrix(fit: Fit) -> Doubles:
    assert fit.rotation is not None and fit.translation is not None
    x, y, z = fit.translation.tolist()
    return np.asarray(np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]]) @ fit.rotation)


def scaled(model: str, matrix: Doubles) -> Doubles:
    """Scale a map so that its last element is 1, as in OpenCV, and an epipolar matrix to norm 1."""
    last = matrix[2, 2]
    return matrix / (last if model not in EPIPOLAR and last else math.hypot(*matrix.flat))


def rows_of(matches: Matches, rows: Any) -> Matches:
    """Select matches by rows that all exist. `take` is faster when it clips and does not check."""
    pairs, distance = matches.pairs, matches.distance
    return Matches(pairs.take(rows, axis=0, mode="clip"), distance.take(rows, mode="clip"))


def _positions(xy: NDArray[Any], rows: NDArray[np.intp]) -> NDArray[Any]:
    """Copy the positions in these rows. Each moves as one item, which is several times faster."""
    if xy.strides[1] != xy.itemsize or not len(rows):
        return np.ascontiguousarray(xy[rows])
    items: NDArray[Any] = xy.view(f"V{2 * xy.itemsize}")[:, 0][rows]
    return items.view(xy.dtype).reshape(-1, 2)


def geometry_of(
    model: str,
    findings: Findings,
    matches: Matches,
    criteria: Criteria,
    sides: tuple[Side, Side],
    cameras: Cameras | None,
) -> Geometry:
    """Make the public result from the findings, with its kind: general, planar or watermark."""
    fit = findings.fits.get(model)
    a, b = (side.xy if isinstance(side, Features) else side for side in sides)
    size_a, size_b = (side.image_size if isinstance(side, Features) else None for side in sides)
    inliers = rows_of(matches, fit.inliers) if fit else matches[:0]
    rows = np.ascontiguousarray(inliers.pairs.T, np.intp)
    common: dict[str, Any] = {
        "cameras": cameras,
        "estimator": "opengl",
        "xy_a": _positions(a, rows[0]),
        "xy_b": _positions(b, rows[1]),
        "image_size": size_a,
    }
    if fit is None:
        reason = findings.reasons.get(model) or reason_for_none(model, len(matches))
        return Geometry(model, None, inliers, criteria.max_error, reason=reason, **common)
    kind: Literal["general", "planar", "watermark"] = "general"
    plane = findings.fits.get("homography")
    if model not in EPIPOLAR or (plane and plane.count > PLANAR_SHARE * fit.count):
        kind = "planar"
    if size_a and size_b and watermark_shift((a, b), (size_a, size_b), inliers.pairs) is not None:
        kind = "watermark"
    return Geometry(
        model,
        essential_matrix(fit) if model == "essential" else scaled(model, fit.matrix),
        inliers,
        criteria.max_error,
        kind=kind,
        rotation=fit.rotation,
        translation=fit.translation,
        **common,
    )
