"""Verifies one pair's matches: as a batch of one, or with OpenCV where there is no device."""

from __future__ import annotations

from dataclasses import replace
from operator import length_hint
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from siftgpu.cameras import distorts, undistorted
from siftgpu.errors import ArgumentError, DeviceError
from siftgpu.features import Features, Geometry, Matches
from siftgpu.geometry.models import (
    DEFAULT_FALSE_ALARMS,
    DEFAULT_MAX_ERROR,
    EPIPOLAR,
    SAMPLE_SIZES,
    Criteria,
    Findings,
    Model,
    Problem,
    require_model,
)
from siftgpu.geometry.origins import ZERO, origin_for, shifted
from siftgpu.gpu.device import Device
from siftgpu.gpu.discovery import open_device
from siftgpu.twoview.batches import Given, correspondence_record, require_room
from siftgpu.twoview.results import Cameras, Side, checked_cameras, geometry_of, problem_of
from siftgpu.twoview.search import search


def verify(
    a: Features | ArrayLike,
    b: Features | ArrayLike,
    matches: Matches | ArrayLike | Model | None = None,
    model: Model = "fundamental",
    *,
    max_error: float = DEFAULT_MAX_ERROR,
    seed: int = 0,
    max_samples: int | None = None,
    max_false_alarms: float = DEFAULT_FALSE_ALARMS,
    cameras: Any = None,
    device: int | str | None = None,
) -> Geometry:
    """Fit a model robustly, and keep the matches within `max_error` pixels of it.

    "fundamental" suits any still scene, and "essential" one whose two `cameras` are known.
    "homography" suits a plane or a camera that only turned, and "affine", "similarity", "rigid" and
    "translation" flat images. `matches` may also be an (M, 2) array of rows, and `a` and `b` arrays
    of points. Without `matches`, those correspond row by row.

    The search stops once a better model is unlikely, or after `max_samples`: by default about two
    million on a GPU, and 17,408 on a software renderer.

    If unrelated matches would give as good a model more than `max_false_alarms` times, or if the
    inliers lie on a line, the matrix is None and `reason` says why. `np.inf` turns the test against
    chance off. The same arguments give the same result on one device.
    """
    if isinstance(matches, str):  # verify(points, points, "homography")
        model, matches = cast(Model, matches), None
    require_model(model)
    criteria = Criteria(max_error, seed, max_samples=max_samples, max_false_alarms=max_false_alarms)
    known, sides = checked_cameras(model, cameras), (_checked_side("a", a), _checked_side("b", b))
    return verify_checked(sides, matches, model, criteria, known, device)


def verify_checked(
    sides: tuple[Side, Side],
    matches: Matches | ArrayLike | None,
    model: str,
    criteria: Criteria,
    known: Cameras | None,
    device: int | str | None,
) -> Geometry:
    """Do the work of `verify`, once all its arguments but the matches are checked."""
    opened = _device_if_any(device)
    listed = _checked_matches(matches, sides, opened)
    rows = (None, None) if matches is None else np.ascontiguousarray(listed.pairs.T, np.intp)
    p, q = _matched_keypoints("a", sides[0], rows[0]), _matched_keypoints("b", sides[1], rows[1])

    distance, seen = listed.distance, None
    if known and any(map(distorts, known)):
        p[:, :2], q[:, :2] = undistorted(known[0], p[:, :2]), undistorted(known[1], q[:, :2])
        seen = np.flatnonzero(np.isfinite(p[:, 0] + q[:, 0]))
        p, q, distance = p[seen], q[seen], distance[seen]
    findings = _estimate(p, q, distance, problem_of(model, known), criteria, opened)
    if seen is not None:
        findings = findings.among(seen, len(listed))
    geometry = geometry_of(model, findings, listed, criteria, sides, known)
    return geometry if opened else replace(geometry, estimator="opencv")


def correspondences(p: NDArray[Any], q: NDArray[Any], distance: ArrayLike) -> NDArray[Any]:
    """Make `Correspondence` records from two (N, 4) arrays of keypoints.

    Each keypoint is copied as one item of 16 bytes, which is faster than field by field.
    """
    rows = np.empty(len(p), correspondence_record())
    halves = rows.view("V16").reshape(-1, 2)
    with np.errstate(over="ignore"):  # a point beyond float32 is infinite, and fits no model
        for half, keypoints in enumerate((p, q)):
            halves[:, half] = np.ascontiguousarray(keypoints, np.float32).view("V16")[:, 0]
    rows["distance"] = distance
    return rows


def _device_if_any(wanted: int | str | None) -> Device | None:
    """Open the device, or return None if there is none and the user has named none."""
    try:
        return open_device(wanted)
    except DeviceError:
        if wanted is not None:
            raise
        return None


def _estimate(
    p: NDArray[Any],
    q: NDArray[Any],
    distance: ArrayLike,
    problem: Problem,
    criteria: Criteria,
    device: Device | None,
) -> Findings:
    """Fit the models. Far points, as on a map, are moved near the origin, and the models back."""
    origins = (
        (origin_for(p), origin_for(q)) if p.dtype == float or q.dtype == float else (ZERO,) * 2
    )
    if far := origins != (ZERO, ZERO):
        p, q = (xy - (*origin, 0, 0) for xy, origin in zip((p, q), origins, strict=True))
        first, second = (
            (fx, fy, cx - x, cy - y)
            for (fx, fy, cx, cy), (x, y) in zip(problem.cameras, origins, strict=True)
        )
        problem = problem._replace(cameras=(first, second))
    if device is None:
        from siftgpu.geometry import opencv

        findings = opencv.estimate(
            p[:, :2].astype(float), q[:, :2].astype(float), problem, criteria
        )
    elif len(p) >= SAMPLE_SIZES[problem.models[-1]]:
        findings = search(device, Given(correspondences(p, q, distance), problem), criteria)
    else:
        return Findings({}, {}, {})
    for name, fit in findings.fits.items() if far else ():
        fit.matrix = shifted(fit.matrix, name in EPIPOLAR, *origins)
    return findings


def _checked_side(name: str, side: Any) -> Side:
    """Accept `Features`, (N, 2) points, or OpenCV's (N, 1, 2). An array of floats is not copied."""
    if isinstance(side, Features):
        return side.to_host()
    wanted = f"{name} must be Features or an (N, 2) array of points"
    try:
        array = np.asarray(side)
        if array.dtype not in (np.float32, np.float64):
            array = array.astype(float)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"{wanted}: {error}") from error
    if array.shape[1:] not in ((2,), (1, 2)) and array.shape != (0,):
        raise ArgumentError(f"{wanted}, not of shape {array.shape}")
    return array.reshape(-1, 2)


def _checked_matches(matches: Any, sides: tuple[Side, Side], device: Device | None) -> Matches:
    """Return the matches as `Matches`, unless they are too many. Without any, points correspond."""
    if matches is None and any(isinstance(side, Features) for side in sides):
        raise ArgumentError("matches must be Matches or an (M, 2) array of rows, not None")
    if matches is None and len(sides[0]) != len(sides[1]):
        raise ArgumentError(
            f"a has {len(sides[0])} points and b has {len(sides[1])}; they must correspond"
        )
    count = len(sides[0]) if matches is None else length_hint(matches)
    if device:
        require_room(device, count)
    if matches is None:
        return Matches(np.arange(count, dtype=np.int32).repeat(2).reshape(-1, 2))
    try:
        return matches if isinstance(matches, Matches) else Matches(matches)
    except ArgumentError as error:
        raise ArgumentError(f"matches must be Matches or an array of rows: {error}") from None


def _matched_keypoints(name: str, side: Side, rows: NDArray[np.intp] | None) -> NDArray[Any]:
    """Return these rows as (M, 4) keypoints, or all for None. Points get a scale of 0."""
    if rows is not None and len(rows) and rows.view(np.uintp).max() >= len(side):  # or negative
        stray = rows[(rows < 0) | (rows >= len(side))][0]
        raise ArgumentError(
            f"the matches refer to feature {stray} of {name}, which has {len(side)}; "
            "pass the features that were matched, in the same order"
        )
    if isinstance(side, Features):
        assert rows is not None
        keypoints: NDArray[Any] = side.keypoints.take(rows, axis=0, mode="clip")
    else:
        points = side if rows is None else side.take(rows, axis=0)
        keypoints = np.zeros((len(points), 4))
        keypoints[:, 0], keypoints[:, 1] = points.T
    require_finite(name, keypoints)
    return keypoints


def require_finite(name: str, keypoints: NDArray[Any]) -> None:
    if not np.isfinite(keypoints).all() and not np.isfinite(keypoints[:, :2]).all():
        raise ArgumentError(f"{name} has keypoints whose position is not finite")
