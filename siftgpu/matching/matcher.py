"""The matcher: from a batch of pairs on the device to their lists of matches, which stay there."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import Matches
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import BUFFERS, NOTHING, Commands
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel, constant, record
from siftgpu.matching.candidates import BATCH, Pairs, record_candidates
from siftgpu.matching.rules import Rules


class MatchLists(NamedTuple):
    """The arrays that match_list.comp writes. Each pair has a part of each list."""

    headers: DeviceArray
    matches: DeviceArray
    squared_distances: DeviceArray
    spans: DeviceArray | None  # these two only if the sets have keypoints
    correspondences: DeviceArray | None

    def found(self) -> list[tuple[int, int]]:
        """Return where each pair's matches begin, and their number."""
        return [(first, found) for first, _, _, found, _ in self.headers.view().tolist()]

    def download(
        self, first: int, count: int, filtered: bool
    ) -> tuple[Matches, NDArray[np.bool_] | None]:
        """Return one pair's matches and, if they are `filtered`, which pass the ratio test."""
        pairs = self.matches.buffer.read((count, 2), np.int32, 8 * first)
        squared = self.squared_distances.buffer.view((count,), np.float32, 4 * first)
        if filtered:
            return Matches(pairs, np.sqrt(np.rint(np.abs(squared)))), squared >= 0
        return Matches(pairs, np.sqrt(squared)), None


def kernels(rules: Rules, with_keypoints: bool) -> tuple[Kernel, Kernel | None]:
    """Return the programs for the lists, and for the filter if it is on."""
    local_affine = Kernel.of("match_affine") if rules.local_affine else None
    return Kernel.of("match_list", WITH_KEYPOINTS=with_keypoints), local_affine


def record_matching(
    commands: Commands, scratch: Scratch, pairs: Pairs, rules: Rules, clearing: Commands
) -> MatchLists:
    """Record `record_candidates`, then the filter and the lists. A barrier must follow."""
    blocks: dict[str, Any] = record_candidates(commands, scratch, pairs, rules, clearing)
    rows, with_keypoints = len(blocks["nearestcolumns"]), "points" in blocks
    blocks["matches"] = scratch.array("matches", (rows, 2), np.int32, host=True)
    blocks["squareddistances"] = scratch.array("squareddistances", (rows,), np.float32, host=True)
    if with_keypoints:
        span, both = (record("correspondence.glsl", name) for name in ("Span", "Correspondence"))
        blocks["spans"] = scratch.array("spans", (len(pairs),), span)
        blocks["correspondences"] = scratch.array("correspondences", (rows,), both)

    lists, local_affine = kernels(rules, with_keypoints)
    if local_affine:
        commands.stage("local affine")
        cells = constant(BATCH, "SEED_GRID") ** 2
        commands.dispatch(local_affine, (cells, len(pairs)), then=BUFFERS, **blocks)
    commands.stage("lists")
    groups = max(-(-pair.rows // 1024) or 1 for pair in pairs), len(pairs)
    commands.dispatch(lists, groups, then=NOTHING, **blocks)
    commands.expect_serial(blocks["headers"])
    for_host = blocks["headers"], blocks["matches"], blocks["squareddistances"]
    return MatchLists(*for_host, blocks.get("spans"), blocks.get("correspondences"))
