"""The work on each keypoint's neighbourhood: its shape, its orientations and its descriptors."""

from __future__ import annotations

import math

from siftgpu.config import Config
from siftgpu.extraction.plan import PassPlan
from siftgpu.extraction.stages.recording import Recording
from siftgpu.gpu.commands import BUFFERS
from siftgpu.gpu.shaders import Constant

_SHAPE = {"WINDOW": 4.0, "ITERATIONS": 3, "FINER": 1, "MAX_STRETCH": 4.0}


def _domains(config: Config) -> tuple[float, ...]:
    """Return the relative sizes of the descriptor's window."""
    powers = (-1, -0.5, 0, 0.5, 1) if config.domain_size_pooling else (0,)
    return tuple(round(math.pow(config.tuning.pooling_range, power), 2) for power in powers)


def _groups(capacity: int) -> int:
    """Return enough groups to fill a GPU, and to keep each one's loop within llvmpipe's limit."""
    return max(min(capacity, 16384), capacity // 8)


def _over_list(
    recording: Recording, source: str, constants: dict[str, Constant], length: int, work_each: float
) -> None:
    recording.dispatch_in_bands(
        source, constants, length, work_each=work_each, then=BUFFERS, groups_for=_groups
    )


def reach(config: Config) -> float:
    """Return how many sigmas from a keypoint these stages may read."""
    tuning = config.tuning
    half_sides = [
        1.13 * tuning.orientation_window * tuning.orientation_extent,
        2.6 * tuning.cell_width * max(_domains(config)),
        tuning.score_margin,
    ]
    stretch = 1.0
    if config.affine_shape:
        half_sides.append(2.7 * _SHAPE["WINDOW"])
        stretch = math.sqrt(_SHAPE["MAX_STRETCH"])
    return math.sqrt(2) * stretch * max(half_sides)


def score_constants(plan: PassPlan) -> dict[str, Constant]:
    """Return the constants of describe_score.glsl."""
    config = plan.config
    return {
        "BY_SCORE": config.rank == "score",
        "BY_SCALE": config.rank == "scale",
        "EARLY_SCORE": config.tuning.early_score,
        "MARGIN": float(config.tuning.score_margin),
        "FURTHER": float(config.tuning.further_score),
        "SHORTLIST": bool(plan.shortlist_length),
    }


def recognise(recording: Recording) -> None:
    """Record the test of whether detection would have found each given keypoint at its level."""
    plan, config = recording.plan, recording.plan.config
    constants: dict[str, Constant] = {"BASE_SIGMA": float(config.tuning.base_sigma)}
    groups = -(-plan.capacity.keypoints // 64)
    recording.stage("recognise")
    recording.dispatch_in_bands("describe_recognise", constants, groups, work_each=60, then=BUFFERS)


def adapt_shapes(recording: Recording) -> None:
    plan = recording.plan
    constants: dict[str, Constant] = {
        **_SHAPE,
        "SHORTLIST": bool(plan.shortlist_length),
        "SHARE": float(plan.config.tuning.shape_share),
        "NOISE": float(plan.config.tuning.shape_noise),
    }
    recording.stage("shape")
    _over_list(recording, "describe_shape", constants, plan.capacity.keypoints, work_each=8)


def orient(recording: Recording) -> None:
    config = recording.plan.config
    constants: dict[str, Constant] = {
        "PEAKS": config.peaks,
        "PEAK_RATIO": float(config.tuning.orientation_peak),
        "WINDOW": float(config.tuning.orientation_window),
        "EXTENT": float(config.tuning.orientation_extent),
        "STRIDE": config.tuning.orientation_stride,
        "UPRIGHT": config.upright,
        "AFFINE_SHAPE": config.affine_shape,
        **score_constants(recording.plan),
    }
    recording.stage("orient")
    _over_list(
        recording, "describe_orient", constants, recording.plan.capacity.keypoints, work_each=4
    )


def describe(recording: Recording) -> None:
    config = recording.plan.config
    constants: dict[str, Constant] = {
        "CELL_WIDTH": float(config.tuning.cell_width),
        "DOMAINS": _domains(config),
        "ROOT": config.normalization == "root",
        "PIXEL_GRADIENTS": config.tuning.pixel_gradients,
        "RAW": config.tuning.raw_descriptors,
    }
    recording.stage("describe")
    features, work = recording.plan.capacity.features, 7 * len(_domains(config))
    _over_list(recording, "describe_histograms", constants, features, work_each=work)
