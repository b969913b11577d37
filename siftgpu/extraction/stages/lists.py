"""Ordered lists from scattered bits, by histogram pyramids, and the cap on their length."""

from __future__ import annotations

from siftgpu.extraction.sizes import BLOCK_LEAVES
from siftgpu.extraction.stages.recording import Recording
from siftgpu.gl.commands import BUFFERS, GRID_WIDTH
from siftgpu.shaderbag import Constant

CANDIDATE_BITS = -1  # every bit of a leaf from detection
FEATURE_BITS = 0b1111  # of a tally; see keypoint.glsl


def _count(recording: Recording, leaves: str, words: int, constants: dict[str, Constant]) -> None:
    recording.commands.stage("lists")
    groups = -(-words // BLOCK_LEAVES)
    source = recording.blocks[leaves]
    recording.dispatch(
        "count", constants, groups, then=BUFFERS, arguments={"leaf_words": words}, leaves=source
    )


def count_candidates(recording: Recording) -> None:
    words = recording.plan.layout.cells * recording.plan.cell_words
    _count(recording, "leaves", words, {"FEATURES": False, "LEAF_BITS": CANDIDATE_BITS})


def keep_best(recording: Recording) -> None:
    groups = min(-(-recording.plan.capacity.keypoints // 512), GRID_WIDTH)
    recording.commands.stage("select")
    for settle in (False, True):
        recording.dispatch("select", {"SETTLE": settle}, groups, then=BUFFERS)


def list_features(recording: Recording) -> None:
    plan = recording.plan
    words = plan.capacity.candidates
    _count(recording, "tallies", words, {"FEATURES": True, "LEAF_BITS": FEATURE_BITS})
    constants: dict[str, Constant] = {
        "LEAF_BITS": FEATURE_BITS,
        "AFFINE_SHAPE": plan.config.affine_shape,
        "RANKED": plan.ranked,
    }
    groups = -(-plan.capacity.features // 64)
    recording.dispatch("emit", constants, groups, then=BUFFERS, leaves=recording.blocks["tallies"])
