"""Two-view geometry as the vectors that `guided` in match.comp takes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from siftgpu.errors import ArgumentError
from siftgpu.features import Floats, Geometry
from siftgpu.geometry.verification import SAMPLE_SIZES


class Guide(NamedTuple):
    kind: int  # GUIDE in match.comp
    rows: Floats
    columns: Floats


def make_guide(geometry: Geometry, first: Floats, second: Floats) -> Guide:
    """For the positions of both images' features."""
    if not isinstance(geometry, Geometry):
        raise ArgumentError(f"guide must be a result of verify, not {type(geometry).__name__}")
    if geometry.model not in SAMPLE_SIZES:
        raise ArgumentError(
            f"the guide's model must be 'fundamental' or 'homography', not {geometry.model!r}"
        )
    if geometry.matrix is None:
        raise ArgumentError("the guide has no matrix: verify found no geometry")
    matrix, limit = np.asarray(geometry.matrix, float), geometry.max_error**2
    if matrix.shape != (3, 3) or not np.isfinite(matrix).all() or not matrix.any():
        raise ArgumentError("the guide's matrix must be 3x3, finite and not zero")
    matrix = matrix / np.abs(matrix).max()
    rows, columns = np.zeros((len(first), 4)), np.zeros((len(second), 4))
    rows[:, :3] = first @ matrix[:, :2].T + matrix[:, 2]
    columns[:, :2] = second
    if geometry.model == "homography":
        finite = np.abs(rows[:, 2]) > 1e-12
        rows[finite, :2] /= rows[finite, 2:3]
        rows[:, 3] = np.where(finite, limit, -1)
    else:
        rows[:, 3] = limit * (rows[:, :2] ** 2).sum(axis=1)
        columns[:, 3] = limit * ((second @ matrix[:2, :2] + matrix[2, :2]) ** 2).sum(axis=1)
    kind = 1 if geometry.model == "homography" else 2
    return Guide(kind, rows.astype(np.float32), columns.astype(np.float32))
