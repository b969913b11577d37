"""COLMAP's own verification of a pair, so that its mapper gets the kinds of geometry it expects."""

from __future__ import annotations

import numpy as np
import pycolmap
from numpy.typing import NDArray

from siftgpu.collection.values import Camera, TwoView, View

_OPTIONS = pycolmap.TwoViewGeometryOptions()
_OPTIONS.ransac.random_seed = 0  # the same rows from any thread or worker
MIN_INLIERS = _OPTIONS.min_num_inliers


def _camera(row: Camera) -> pycolmap.Camera:
    camera = pycolmap.Camera()
    camera.model = pycolmap.CameraModelId(row.model)
    camera.width, camera.height = row.width, row.height
    camera.params = np.frombuffer(row.params).tolist()
    camera.has_prior_focal_length = bool(row.prior_focal_length)
    return camera


def estimate(a: View, b: View, pairs: NDArray[np.int32]) -> TwoView:
    """Releases the interpreter's lock while it works."""
    assert a.camera and b.camera
    first, second = (
        view.xy[rows].astype(float) for view, rows in zip((a, b), pairs.T, strict=True)
    )
    in_order = np.arange(len(pairs), dtype=np.uint32).repeat(2).reshape(-1, 2)
    found = pycolmap.estimate_two_view_geometry(
        _camera(a.camera), first, _camera(b.camera), second, in_order, _OPTIONS
    )
    rows = found.inlier_matches[:, 0]
    if len(rows) < MIN_INLIERS:
        return TwoView()
    matrices = tuple(None if m is None else m.tobytes() for m in (found.F, found.E, found.H))
    overlap = found.config != pycolmap.TwoViewGeometryConfiguration.WATERMARK
    return TwoView(pairs[rows].tobytes(), int(found.config), matrices, verified=overlap)
