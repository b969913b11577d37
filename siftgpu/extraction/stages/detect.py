"""Extrema of the difference of Gaussians: one bit for each candidate, then a keypoint or none."""

from __future__ import annotations

from siftgpu.extraction.plan import PassPlan
from siftgpu.extraction.stages.describe import score_constants
from siftgpu.extraction.stages.lists import CANDIDATE_BITS
from siftgpu.extraction.stages.recording import Recording
from siftgpu.gpu.commands import BUFFERS
from siftgpu.gpu.shaders import Constant

_TILE = 64, 32  # pixels that a group of detect_extrema.comp covers


def _constants(plan: PassPlan) -> dict[str, Constant]:
    return {
        "CELL_WORDS": plan.cell_words,
        "DARKNESS_ADAPTIVITY": plan.config.darkness_adaptivity,
    }


def mark_candidates(recording: Recording) -> None:
    plan = recording.plan
    groups, work = plan.atlas.tiles(plan.atlas.searched, _TILE), 8 * plan.config.levels
    recording.stage("detect")
    recording.dispatch_in_bands(
        "detect_extrema", _constants(plan), groups, work_each=work, then=BUFFERS
    )


def refine(recording: Recording, *, subpixel: bool) -> None:
    plan = recording.plan
    constants = (
        _constants(plan)
        | score_constants(plan)
        | {
            "BASE_SIGMA": float(plan.config.tuning.base_sigma),
            "LEAF_BITS": CANDIDATE_BITS,
            "SUBPIXEL": subpixel,
            "ONE_PER_BLOB": plan.config.tuning.one_per_blob,
        }
    )
    groups = -(-plan.capacity.candidates // 64)
    recording.stage("refine")
    recording.dispatch_in_bands("detect_refine", constants, groups, work_each=20, then=BUFFERS)
