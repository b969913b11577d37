"""Extrema of the difference of Gaussians: one bit for each candidate, then a keypoint or none."""

from __future__ import annotations

import warnings
from weakref import WeakSet

from siftgpu.errors import ShaderError, SiftWarning
from siftgpu.extraction.sizes import Plan
from siftgpu.extraction.stages.lists import CANDIDATE_BITS
from siftgpu.extraction.stages.recording import Recording
from siftgpu.gl.commands import BUFFERS
from siftgpu.shaderbag import Constant, ShaderBag

_TILE = 64, 32  # pixels that a group of detect.comp covers
_cannot_refine: WeakSet[ShaderBag] = WeakSet()


def _constants(plan: Plan) -> dict[str, Constant]:
    return {
        "LEVELS": plan.config.levels,
        "CELL_WORDS": plan.cell_words,
        "DARKNESS_ADAPTIVITY": plan.config.darkness_adaptivity,
    }


def mark_candidates(recording: Recording) -> None:
    layout = recording.plan.layout
    recording.commands.stage("detect")
    groups = layout.tiles(layout.searched, _TILE)
    recording.dispatch("detect", _constants(recording.plan), groups, then=BUFFERS)


def refine(recording: Recording) -> bool:
    """Returns whether the whole-pixel program had to stand in for the refining one."""
    config, shaders = recording.plan.config, recording.shaders
    constants = _constants(recording.plan)
    constants |= {"BASE_SIGMA": float(config.tuning.base_sigma), "LEAF_BITS": CANDIDATE_BITS}
    groups = -(-recording.plan.capacity.candidates // 64)
    recording.commands.stage("refine")
    if config.subpixel and shaders not in _cannot_refine:
        try:
            recording.dispatch("refine", constants | {"SUBPIXEL": True}, groups, then=BUFFERS)
            return False
        except ShaderError as error:
            _cannot_refine.add(shaders)
            warnings.warn(f"keypoints stay at whole pixels: {error}", SiftWarning, stacklevel=1)
    recording.dispatch("refine", constants | {"SUBPIXEL": False}, groups, then=BUFFERS)
    return config.subpixel
