"""Known cameras, and their images without distortion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftgpu.errors import ArgumentError, SiftError

Doubles = NDArray[np.float64]

# COLMAP's models and their parameters, in the order of its numbers for them.
# k: radial; d: radial, in the denominator; p: tangential; s: thin prism.
PARAMETERS = {
    "SIMPLE_PINHOLE": "f cx cy",
    "PINHOLE": "fx fy cx cy",
    "SIMPLE_RADIAL": "f cx cy k1",
    "RADIAL": "f cx cy k1 k2",
    "OPENCV": "fx fy cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 d1 d2 d3",
    "FOV": "fx fy cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
    "RADIAL_FISHEYE": "f cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 s1 s2",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fx fy cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "f cx cy k",
    "DIVISION": "fx fy cx cy k",
    "SIMPLE_FISHEYE": "f cx cy",
    "FISHEYE": "fx fy cx cy",
    "EUCM": "fx fy cx cy alpha beta",
}
_TERMS = "k1", "k2", "k3", "k4", "d1", "d2", "d3", "p1", "p2", "s1", "s2"
_NEED_PYCOLMAP = {"FOV", "RAD_TAN_THIN_PRISM_FISHEYE", "SIMPLE_DIVISION", "DIVISION", "EUCM"}
_WIDEST = np.radians(89)  # from the axis; a pinhole camera has no image of the rays beyond


@dataclass(frozen=True)
class Camera:
    """A model's name and its parameters, both as in COLMAP.

    The first pixel's centre is (0, 0) here, so the principal point is 0.5 less than in COLMAP.
    """

    model: str
    params: Sequence[float]

    def __post_init__(self) -> None:
        if not isinstance(self.model, str) or self.model not in PARAMETERS:
            raise ArgumentError(
                f"a camera's model must be one of {', '.join(PARAMETERS)}, not {self.model!r}"
            )
        names = PARAMETERS[self.model].split()
        wanted = f"a {self.model} camera takes {len(names)} finite numbers ({', '.join(names)})"
        try:
            params = np.asarray(self.params, float)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{wanted}, not {self.params!r}") from error
        if params.shape != (len(names),) or not np.isfinite(params).all():
            raise ArgumentError(f"{wanted}, not {params.tolist()}")
        object.__setattr__(self, "params", tuple(params.tolist()))
        if min(pinhole(self)[:2]) <= 0:
            raise ArgumentError(f"a focal length must be positive, not {min(pinhole(self)[:2])}")


def as_camera(value: Any) -> Camera:
    """A `Camera` as it is, or that of a matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]."""
    if isinstance(value, Camera):
        return value
    try:
        (fx, skew, cx), (zero, fy, cy), last = np.asarray(value, float).tolist()
        if skew == zero == 0 and last == [0, 0, 1]:
            return Camera("PINHOLE", (fx, fy, cx, cy))
    except (TypeError, ValueError) as error:
        if isinstance(error, ArgumentError):
            raise
    raise ArgumentError(
        "a camera must be a siftgpu.Camera or a matrix [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], "
        f"not {' '.join(repr(value).split())}"
    )


def _focal_count(camera: Camera) -> int:
    return 2 if PARAMETERS[camera.model].startswith("fx") else 1


def pinhole(camera: Camera) -> tuple[float, float, float, float]:
    """fx, fy, cx, cy."""
    params, count = camera.params, _focal_count(camera)
    return params[0], params[count - 1], params[count], params[count + 1]


def to_rays(camera: Camera) -> Doubles:
    """The inverse of the camera's matrix."""
    fx, fy, cx, cy = pinhole(camera)
    return np.array([[1 / fx, 0, -cx / fx], [0, 1 / fy, -cy / fy], [0, 0, 1]])


def is_wide(camera: Camera) -> bool:
    """Whether its model is made for fields of view that a pinhole image would stretch badly."""
    return "FISHEYE" in camera.model or camera.model == "EUCM"


def distorts(camera: Camera) -> bool:
    return is_wide(camera) or any(camera.params[_focal_count(camera) + 2 :])


def undistorted(camera: Camera | None, xy: NDArray[Any]) -> NDArray[Any]:
    """Where a pinhole camera of the same matrix would see these points. NaN where it would not."""
    if camera is None or not distorts(camera) or not len(xy):
        return xy
    fx, fy, cx, cy = pinhole(camera)
    with np.errstate(all="ignore"):
        if camera.model in _NEED_PYCOLMAP:
            x, y = _by_pycolmap(camera, xy).T
        else:
            x, y = _by_newton(camera, (xy[:, 0] - cx) / fx, (xy[:, 1] - cy) / fy)
        seen = np.hypot(x, y) < np.tan(_WIDEST)
    return np.where(seen[:, None], np.column_stack([x * fx + cx, y * fy + cy]), np.nan)


def _by_newton(camera: Camera, u: Doubles, v: Doubles) -> tuple[Doubles, Doubles]:
    named = dict(zip(PARAMETERS[camera.model].split(), camera.params, strict=True))
    k1, k2, k3, k4, d1, d2, d3, p1, p2, s1, s2 = (named.get(name, 0.0) for name in _TERMS)

    def distort(x: Doubles, y: Doubles) -> Doubles:
        r2 = x * x + y * y
        radial = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
        radial /= 1 + r2 * (d1 + r2 * (d2 + r2 * d3))
        shared = radial + 2 * (p1 * y + p2 * x)
        return np.array([x * shared + (p2 + s1) * r2, y * shared + (p1 + s2) * r2])

    target, step = np.array([u, v], float), 1e-7
    x, y = target.copy()
    for _ in range(20):
        here = distort(x, y)
        du, dv = target - here
        if not (np.hypot(du, dv) > 1e-10).any():
            break
        (a, c), (b, d) = (distort(x + step, y) - here) / step, (distort(x, y + step) - here) / step
        x, y = x + (d * du - b * dv) / (a * d - b * c), y + (a * dv - c * du) / (a * d - b * c)
    factor = np.where((np.hypot(du, dv) < 1e-6) & (x * u + y * v >= 0), 1.0, np.nan)
    if is_wide(camera):  # the radius so far is the angle from the axis
        angle = np.maximum(np.hypot(x, y), 1e-12)
        factor *= np.tan(np.minimum(angle, np.pi / 2)) / angle
    return x * factor, y * factor


def _by_pycolmap(camera: Camera, xy: NDArray[Any]) -> Doubles:
    try:
        import pycolmap
    except ImportError as error:
        raise SiftError(
            f"a {camera.model} camera needs pycolmap: pip install 'siftgpu[colmap]'"
        ) from error
    theirs = pycolmap.Camera(model=camera.model, params=list(camera.params))
    return np.asarray(theirs.cam_from_img(xy.astype(float)))
