"""Two-view verification: the matches that one fundamental matrix or homography explains."""

from __future__ import annotations

import math
from numbers import Integral, Real

import numpy as np
from numpy.typing import NDArray

from siftgpu.errors import ArgumentError
from siftgpu.features import Features, Geometry, Matches

Doubles = NDArray[np.float64]

SAMPLE_SIZES = {"fundamental": 7, "homography": 4}  # matches that always fit some model
DEFAULT_MAX_ERROR = 4.0  # pixels, as in COLMAP
_FALSE_ALARMS = 1e-3  # how often unrelated matches may be expected to yield a model
_CHANCE_TRIALS = 4096
_MIN_SPREAD = 1.0  # pixels (RMS) that the inliers must stray from any straight line


def verify(
    a: Features,
    b: Features,
    matches: Matches,
    model: str = "fundamental",
    *,
    max_error: float = DEFAULT_MAX_ERROR,
    seed: int = 0,
) -> Geometry:
    """Fit a model robustly, and keep the matches within `max_error` pixels of it.

    "fundamental" suits any still scene; "homography" a plane, or a camera that only turned.
    If the inliers are no more than chance would give, or lie on a line, the matrix is None
    and there are no inliers. The same arguments give the same result.
    """
    if not isinstance(model, str) or model not in SAMPLE_SIZES:
        raise ArgumentError(f"model must be 'fundamental' or 'homography', not {model!r}")
    if not (isinstance(max_error, Real) and 0 < max_error < math.inf):
        raise ArgumentError(f"max_error must be a positive number of pixels, not {max_error!r}")
    if not (isinstance(seed, Integral) and 0 <= seed < 2**31):
        raise ArgumentError(f"seed must be a whole number from 0 to {2**31 - 1}, not {seed!r}")
    if not isinstance(matches, Matches):
        raise ArgumentError(f"matches must be Matches, not {type(matches).__name__}")
    max_error, seed = float(max_error), int(seed)
    p, q = _points("a", a, matches.pairs[:, 0]), _points("b", b, matches.pairs[:, 1])

    if len(p) > SAMPLE_SIZES[model] and (matrix := _fit(model, p, q, max_error, seed)) is not None:
        inside = _errors(model, matrix, p, q) <= max_error
        chance = _chance(model, matrix, p, q, max_error, seed)
        if _convincing(p[inside], q[inside], len(p), SAMPLE_SIZES[model], chance):
            return Geometry(model, matrix, matches[inside], max_error)
    return Geometry(model, None, matches[:0], max_error)


def _points(name: str, features: Features, rows: NDArray[np.int32]) -> Doubles:
    if not isinstance(features, Features):
        raise ArgumentError(f"{name} must be Features, not {type(features).__name__}")
    if len(stray := rows[(rows < 0) | (rows >= len(features))]):
        raise ArgumentError(
            f"the matches refer to feature {stray[0]} of {name}, which has {len(features)}; "
            "pass the features that were matched, in the same order"
        )
    points = features.xy[rows].astype(np.float64)
    if not np.isfinite(points).all():
        raise ArgumentError(f"{name} has keypoints whose position is not finite")
    return points


def _fit(model: str, p: Doubles, q: Doubles, max_error: float, seed: int) -> Doubles | None:
    import cv2

    usac = cv2.UsacParams()
    usac.threshold = max_error
    usac.confidence = 0.9999
    usac.maxIterations = 10_000
    usac.randomGeneratorState = seed
    find = cv2.findFundamentalMat if model == "fundamental" else cv2.findHomography
    matrix: object = find(p, q, usac)[0]
    return None if matrix is None else np.asarray(matrix, np.float64)


def _errors(model: str, matrix: Doubles, p: Doubles, q: Doubles) -> Doubles:
    """Sampson distance for F, transfer distance for H. NaN where it is undefined."""
    mapped = p @ matrix[:, :2].T + matrix[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        if model == "homography":
            return np.asarray(np.linalg.norm(mapped[:, :2] / mapped[:, 2:] - q, axis=1))
        gradient = np.hstack([mapped[:, :2], q @ matrix[:2, :2] + matrix[2, :2]])
        residual = (mapped[:, :2] * q).sum(axis=1) + mapped[:, 2]
        return np.asarray(np.abs(residual) / np.linalg.norm(gradient, axis=1))


def _chance(
    model: str, matrix: Doubles, p: Doubles, q: Doubles, max_error: float, seed: int
) -> float:
    """How likely a wrong match is to fit the model, measured by pairing the points wrongly."""
    random = np.random.default_rng(seed)
    first = random.integers(len(p), size=_CHANCE_TRIALS)
    second = (first + random.integers(1, len(p), size=_CHANCE_TRIALS)) % len(p)
    rate = np.mean(_errors(model, matrix, p[first], q[second]) <= max_error)
    # No hit among few distinct pairings does not make a hit impossible.
    return float(rate) + 1 / min(_CHANCE_TRIALS, len(p) * (len(p) - 1))


def _convincing(p: Doubles, q: Doubles, total: int, sample: int, chance: float) -> bool:
    """Whether inliers p, q pin a model down, and are too many of `total` to be luck.

    The bound is the expected number of false alarms: ways to pick the inliers, times ways to
    pick a sample among them, times the chance that all the others fit.
    """
    # Several orientations of one keypoint are one piece of evidence.
    count = min(len(np.unique(xy[:, 0] + 1j * xy[:, 1])) for xy in (p, q))
    if count <= sample:
        return False
    if min(np.linalg.eigvalsh(np.cov(xy.T))[0] for xy in (p, q)) < _MIN_SPREAD**2:
        return False
    parts = (total - count, count - sample, sample)
    ways = math.lgamma(total + 1) - sum(math.lgamma(part + 1) for part in parts)
    return ways + (count - sample) * math.log(chance) < math.log(_FALSE_ALARMS)
