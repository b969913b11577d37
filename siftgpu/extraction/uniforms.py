"""The values of the `Plan` block in extract_plan.glsl."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from siftgpu.extraction.atlas import Xy
from siftgpu.extraction.passes import PassInput
from siftgpu.extraction.plan import PassPlan
from siftgpu.gpu.shaders import record
from siftgpu.images.image import LUMA

_NOISE = 1e-6  # DoG values below this are rounding
_HUGE = 1e30  # stands for no limit, and is still a float32


def uniforms(plan: PassPlan, inputs: PassInput, texture_size: Xy) -> bytes:
    """Return the block's bytes for one pass."""
    image, mask = inputs.images[0], inputs.mask
    contrast = 1 / (image.white - image.black)
    red, green, blue = (1, 0, 0) if plan.channels < 3 else LUMA[::-1] if image.bgr else LUMA
    return _with_members(
        plan,
        luma=(contrast * red, contrast * green, contrast * blue, -contrast * image.black),
        luma_range=(0, 1) if image.clip else (-_HUGE, _HUGE),
        texel=(1 / texture_size[0], 1 / texture_size[1]),
        enlarge=inputs.enlarge,
        upright_angle=inputs.upright_angle,
        mask_origin=mask.origin if mask else 0,
        mask_size=mask.size if mask else 0,
    )


@lru_cache(maxsize=256)
def _with_members(plan: PassPlan, **members: float | tuple[float, ...]) -> bytes:
    block = np.frombuffer(bytearray(_of_plan(plan)), record("extract_plan.glsl", "Plan"))
    for name, value in members.items():
        block[name] = value
    return block.tobytes()


@lru_cache(maxsize=256)
def _of_plan(plan: PassPlan) -> bytes:
    """Return the members that all images of one size and one set of options share."""
    config, atlas = plan.config, plan.atlas
    block = np.zeros((), record("extract_plan.glsl", "Plan"))
    octaves = block["octaves"][: len(atlas.octaves)]
    for name in ("corner", "size", "origin", "own_first", "own_end", "first_cell", "first_word"):
        octaves[name] = [getattr(octave, name) for octave in atlas.octaves]
    # The outermost pixels have too few neighbours to be extrema.
    octaves["own_first"] = np.maximum(octaves["own_first"] - octaves["origin"], 1)
    octaves["own_end"] = np.minimum(octaves["own_end"] - octaves["origin"], octaves["size"] - 1)
    octaves["pixel_size"] = [2.0**octave.number for octave in atlas.octaves]
    block["searched"] = atlas.searched.start, atlas.searched.stop
    block["source_size"] = plan.region.size
    block["peak_threshold"] = min(max(config.peak_threshold, _NOISE), _HUGE)
    block["edge_limit"] = min(config.edge_threshold + 2 + 1 / config.edge_threshold, _HUGE)
    block["candidate_capacity"] = plan.capacity.candidates
    block["keypoint_capacity"] = plan.capacity.keypoints
    block["feature_capacity"] = plan.capacity.features
    block["max_features"] = min(config.max_features or 0, 2**31)
    block["shortlist_length"] = min(plan.shortlist_length, 2**31)
    block["level_words"], block["image_words"] = atlas.words, plan.parts["remainders"].stride // 4
    return block.tobytes()
