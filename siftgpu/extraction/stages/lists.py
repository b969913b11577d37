"""Ordered lists from scattered bits, by histogram pyramids, and the cap on their length."""

from __future__ import annotations

from siftgpu.extraction.plan import pyramid_blocks
from siftgpu.extraction.stages.recording import Recording
from siftgpu.gpu.commands import BUFFERS
from siftgpu.gpu.shaders import GRID_WIDTH, Constant

CANDIDATE_BITS = -1  # every bit of a leaf from detection
FEATURE_BITS = 0b1111  # of a word in feature_bits; see extract_keypoint.glsl


def _count(recording: Recording, leaves: str, words: int, constants: dict[str, Constant]) -> None:
    recording.stage("lists")
    groups = pyramid_blocks(words)
    arguments = {"leaf_words": words}
    recording.dispatch(
        "list_count", constants, groups, then=BUFFERS, arguments=arguments, leaves=leaves
    )


def count_candidates(recording: Recording) -> None:
    words = recording.plan.atlas.cells * recording.plan.cell_words
    _count(recording, "leaves", words, {"FEATURES": False, "LEAF_BITS": CANDIDATE_BITS})


def _keypoint_groups(recording: Recording) -> int:
    return min(-(-recording.plan.capacity.keypoints // 512), GRID_WIDTH)


def shortlist(recording: Recording) -> None:
    recording.stage("select")
    recording.dispatch("list_shortlist", {}, _keypoint_groups(recording), then=BUFFERS)


def keep_best(recording: Recording) -> None:
    groups = _keypoint_groups(recording)
    recording.stage("select")
    for settle in (False, True):
        recording.dispatch("list_select", {"SETTLE": settle}, groups, then=BUFFERS)


def list_features(recording: Recording) -> None:
    plan = recording.plan
    words = plan.capacity.candidates
    _count(recording, "featurebits", words, {"FEATURES": True, "LEAF_BITS": FEATURE_BITS})
    constants: dict[str, Constant] = {
        "LEAF_BITS": FEATURE_BITS,
        "AFFINE_SHAPE": plan.config.affine_shape,
        "RANKED": plan.ranked,
    }
    groups = -(-plan.capacity.features // 64)
    recording.dispatch_in_bands(
        "list_emit", constants, groups, work_each=40, then=BUFFERS, leaves="featurebits"
    )
