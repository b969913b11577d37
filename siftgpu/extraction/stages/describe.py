"""The work on each keypoint's neighbourhood: its shape, its orientations and its descriptors."""

from __future__ import annotations

import math

from siftgpu.config import Config
from siftgpu.extraction.stages.recording import Recording
from siftgpu.gl.commands import BUFFERS, NOTHING
from siftgpu.shaderbag import Constant

_SHAPE = {"WINDOW": 4.0, "ITERATIONS": 3, "FINER": 1, "MAX_STRETCH": 4.0}
_POOLED_DOMAINS = (0.5, 0.71, 1.0, 1.41, 2.0)  # relative sizes of the descriptor's window


def _domains(config: Config) -> tuple[float, ...]:
    return _POOLED_DOMAINS if config.domain_size_pooling else (1.0,)


def _groups(capacity: int) -> int:
    """Enough to fill a GPU, and to keep each group's loop within llvmpipe's limit."""
    return max(min(capacity, 8192), capacity // 8)


def reach(config: Config) -> float:
    """How many sigmas from a keypoint these stages may read."""
    tuning = config.tuning
    half_sides = [1.7 * tuning.orientation_extent, 2.6 * tuning.cell_width * max(_domains(config))]
    stretch = 1.0
    if config.affine_shape:
        half_sides.append(2.7 * _SHAPE["WINDOW"])
        stretch = math.sqrt(_SHAPE["MAX_STRETCH"])
    return math.sqrt(2) * stretch * max(half_sides)


def adapt_shapes(recording: Recording) -> None:
    plan = recording.plan
    constants: dict[str, Constant] = {**_SHAPE, "SHARE": float(plan.config.tuning.shape_share)}
    recording.commands.stage("shape")
    recording.dispatch("shape", constants, _groups(plan.capacity.keypoints), then=BUFFERS)


def orient(recording: Recording) -> None:
    config = recording.plan.config
    constants: dict[str, Constant] = {
        "PEAKS": config.peaks,
        "PEAK_RATIO": float(config.tuning.orientation_peak),
        "EXTENT": float(config.tuning.orientation_extent),
        "UPRIGHT": config.upright,
        "AFFINE_SHAPE": config.affine_shape,
        "BY_SCORE": config.rank == "score",
        "BY_SCALE": config.rank == "scale",
    }
    recording.commands.stage("orient")
    recording.dispatch(
        "orient", constants, _groups(recording.plan.capacity.keypoints), then=BUFFERS
    )


def describe(recording: Recording) -> None:
    config = recording.plan.config
    constants: dict[str, Constant] = {
        "LEVELS": config.levels,
        "CELL_WIDTH": float(config.tuning.cell_width),
        "DOMAINS": _domains(config),
        "ROOT": config.normalization == "root",
        "RAW": config.tuning.raw_descriptors,
    }
    recording.commands.stage("describe")
    recording.dispatch(
        "describe", constants, _groups(recording.plan.capacity.features), then=NOTHING
    )
