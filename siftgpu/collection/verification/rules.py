"""Decides which models are sought for a pair, and which of those found, if any, verifies it.

The choice among models follows COLMAP 4.2's, since its mappers read the result.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu import cameras
from siftgpu.collection.options import MODEL_NAMES
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.values import CameraRow
from siftgpu.errors import FileError
from siftgpu.geometry.evidence import PLANAR_SHARE, is_repetition, tightened
from siftgpu.geometry.models import EPIPOLAR, Fit, Fits, Problem
from siftgpu.matching.guide import Guide

# Values of COLMAP's `config`.
UNDEFINED, CALIBRATED, UNCALIBRATED, PLANAR_OR_PANORAMIC, WATERMARK = 0, 2, 3, 6, 7
_NEARLY_ALL = 0.95  # of another model's inliers
_MOST_FOCAL_UNCERTAINTY = (
    0.03  # the relative uncertainty up to which an estimated focal length is used
)


class Intrinsics(NamedTuple):
    """Holds what verification may assume of a camera. Its origin is COLMAP's, as for keypoints."""

    camera: cameras.Camera | None  # None if its images have no pinhole form, or it is not known
    trusted: bool  # its focal length is known, and not a guess

    @classmethod
    def of(cls, row: CameraRow | None) -> Intrinsics:
        if row is None:
            return cls(None, False)
        if not 0 <= row.model < len(MODEL_NAMES):
            raise FileError(
                f"the database has camera model {row.model}, which siftgpu does not know"
            )
        if MODEL_NAMES[row.model] == "EQUIRECTANGULAR":
            return cls(None, True)
        camera = cameras.Camera(MODEL_NAMES[row.model], np.frombuffer(row.params).tolist())
        return cls(None if cameras.is_wide(camera) else camera, bool(row.prior_focal_length))

    @property
    def needs_rays(self) -> bool:
        """Whether it is a known fisheye or spherical camera, which `wide_angle` must verify."""
        return self.trusted and self.camera is None


def problem(first: Intrinsics, second: Intrinsics, one_camera: bool) -> Problem:
    """Give the models to fit: H, F, and E if the cameras are known or are one and the same."""
    models = "homography", "fundamental"
    if first.camera is None or second.camera is None:
        return Problem(models)
    pinholes = cameras.pinhole(first.camera), cameras.pinhole(second.camera)
    if first.trusted and second.trusted:
        return Problem((*models, "essential"), pinholes)
    return Problem((*models, "shared focal"), pinholes) if one_camera else Problem(models)


class ChosenModel(NamedTuple):
    """Holds the model that a pair's inliers come from."""

    config: int
    model: str
    fit: Fit
    has_parallax: bool  # some inliers lie off any one plane, so they determine a pose


def judge(
    fits: Fits, options: PairOptions, distinctive: NDArray[np.bool_] | None
) -> ChosenModel | None:
    """Give the model by which a pair is verified, or None if it is not.

    Without a `max_error`, the inliers are narrowed to what their own errors suggest. A model is
    refused if too few are `distinctive`, since it then joins two copies of a repeated pattern.
    """
    least = options.min_inliers
    if not (chosen := _choose(fits, least)):
        return None
    if options.max_error is None and (fit := tightened(chosen.fit)).count >= least:
        chosen = chosen._replace(fit=fit)
    if distinctive is not None and is_repetition(distinctive[chosen.fit.inliers], least):
        return None
    return chosen


def _choose(fits: Fits, min_inliers: int) -> ChosenModel | None:
    """Take the most constrained model that explains nearly as many matches as F does.

    The pair counts as planar if a homography explains most of that model's inliers.
    """
    counts = {model: fit.count for model, fit in fits.items()}
    on_plane, free = counts.get("homography", 0), counts.get("fundamental", 0)
    config, model = UNCALIBRATED, "fundamental"
    if counts.get("essential", 0) > max(_NEARLY_ALL * free, min_inliers - 1):
        config, model = CALIBRATED, "essential"
    elif (
        counts.get("shared focal", 0) > max(_NEARLY_ALL * free, min_inliers - 1)
        and fits["shared focal"].focal_uncertainty < _MOST_FOCAL_UNCERTAINTY
    ):
        model = "shared focal"
    count = counts.get(model, 0)
    if on_plane > PLANAR_SHARE * count:
        config, model = PLANAR_OR_PANORAMIC, "homography" if on_plane >= count else model
    if counts.get(model, 0) < min_inliers:
        return None
    return ChosenModel(config, model, fits[model], on_plane < _NEARLY_ALL * count)


def guide(chosen: ChosenModel, fits: Fits, options: PairOptions) -> Guide:
    """Give the geometry along which a verified pair is matched again, and its tolerance."""
    model = chosen.model if chosen.has_parallax else "homography"
    limit = options.max_error or max(chosen.fit.squared_errors.max(), 1) ** 0.5
    return Guide.of(model in EPIPOLAR, fits[model].matrix, float(limit))
