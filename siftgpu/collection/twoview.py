"""What a pair's row in COLMAP's `two_view_geometries` must say, given the models that were found.

The rules are those of COLMAP 4.2, whose mappers read the rows: the incremental one takes the
inliers, and the global one a pose, or else the matrix that `config` names.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from siftgpu import cameras
from siftgpu.collection.values import Camera, Rows, TwoView, View
from siftgpu.errors import FileError
from siftgpu.geometry.evidence import PLANAR_SHARE, watermark_shift
from siftgpu.geometry.models import Doubles, Fit, Fits, Problem
from siftgpu.twoview.results import essential_matrix, scaled

CALIBRATED, UNCALIBRATED, PLANAR_OR_PANORAMIC, WATERMARK = 2, 3, 6, 7
_NEARLY_ALL = 0.95  # of another model's inliers
_MOST_FOCAL_SPREAD = 0.03
_EQUIRECTANGULAR = 17
_MODELS = list(cameras.PARAMETERS)


class Lens(NamedTuple):
    """A camera's row, read. Its principal point has COLMAP's origin, as the keypoints have."""

    camera: cameras.Camera | None  # None if its images have no pinhole form, or it is not known
    trusted: bool

    @classmethod
    def of(cls, row: Camera | None) -> Lens:
        if row is None or row.model == _EQUIRECTANGULAR:
            return cls(None, row is not None)
        if not 0 <= row.model < len(_MODELS):
            raise FileError(
                f"the database has camera model {row.model}, which siftgpu does not know"
            )
        camera = cameras.Camera(_MODELS[row.model], np.frombuffer(row.params).tolist())
        if cameras.is_wide(camera):
            return cls(None, bool(row.prior_focal_length))
        return cls(camera, bool(row.prior_focal_length))

    @property
    def needs_rays(self) -> bool:
        """A known fisheye or spherical camera, which only COLMAP's own code verifies well."""
        return self.trusted and self.camera is None


def problem(first: Lens, second: Lens, one_camera: bool) -> Problem:
    models = "homography", "fundamental"
    if first.camera is None or second.camera is None:
        return Problem(models)
    pinholes = cameras.pinhole(first.camera), cameras.pinhole(second.camera)
    if first.trusted and second.trusted:
        return Problem((*models, "essential"), pinholes)
    return Problem((*models, "shared focal"), pinholes) if one_camera else Problem(models)


class Finding(NamedTuple):
    """The model that a pair's inliers come from."""

    config: int
    model: str
    fit: Fit
    has_parallax: bool  # some inliers lie off any one plane, so they determine a pose


def choose(fits: Fits, min_inliers: int) -> Finding | None:
    counts = {model: fit.count for model, fit in fits.items()}
    on_plane, free = counts.get("homography", 0), counts.get("fundamental", 0)
    config, model = UNCALIBRATED, "fundamental"
    if counts.get("essential", 0) > max(_NEARLY_ALL * free, min_inliers - 1):
        config, model = CALIBRATED, "essential"
    elif (
        counts.get("shared focal", 0) > max(_NEARLY_ALL * free, min_inliers - 1)
        and fits["shared focal"].focal_spread < _MOST_FOCAL_SPREAD
    ):
        model = "shared focal"
    count = counts.get(model, 0)
    if on_plane > PLANAR_SHARE * count:
        config, model = PLANAR_OR_PANORAMIC, "homography" if on_plane >= count else model
    if counts.get(model, 0) < min_inliers:
        return None
    return Finding(config, model, fits[model], on_plane < _NEARLY_ALL * count)


def shift_if_watermark(a: View, b: View, inliers: Rows) -> Doubles | None:
    return watermark_shift((a.xy, b.xy), (a.size, b.size), inliers)


def row(finding: Finding, fits: Fits, inliers: Rows, a: View) -> TwoView:
    config, model, fit, has_parallax = finding
    epipolar = fits.get("fundamental") if model == "homography" else fit
    plane = fits.get("homography")
    f = scaled("fundamental", epipolar.matrix).tobytes() if epipolar else None
    h = scaled("homography", plane.matrix).tobytes() if plane else None
    stored = TwoView(inliers.tobytes(), config, (f, None, h), verified=config != WATERMARK)
    if fit.rotation is None or fit.translation is None:
        return stored
    if config != CALIBRATED and not has_parallax:  # COLMAP then takes the pose from the homography
        return stored
    camera = None
    if model == "shared focal":  # without the camera, COLMAP would read E with the guessed one
        assert a.camera and a.camera_id is not None
        params = np.frombuffer(a.camera.params).copy()
        params[: cameras.focal_count(_MODELS[a.camera.model])] *= fit.focal
        camera = replace(a.camera, params=params.tobytes()).blob(a.camera_id)
    return replace(
        stored,
        matrices=(f, essential_matrix(fit).tobytes(), h),
        qvec=_quaternion(fit.rotation).tobytes(),
        tvec=fit.translation.tobytes(),
        camera1=camera,
        camera2=camera,
    )


def _quaternion(rotation: Doubles) -> Doubles:
    """w, x, y, z. Each row below is a multiple of it, and the one with most weight is taken."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotation.tolist()
    rows = [
        (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    ]
    best = np.array(rows[max(range(4), key=lambda index: rows[index][index])])
    return np.asarray(best / np.sqrt(best @ best))
