"""Tells, at a small part of the cost of matching, whether two images may overlap.

Only each image's most salient features are compared. A weak overlap leaves so few true matches
among those that their number says nothing. But true ones agree with each other.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import Floats
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import NOTHING, Commands
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel, constant
from siftgpu.matching.candidates import Pairs, record_candidates
from siftgpu.matching.rules import Rules
from siftgpu.matching.sets import TILE

AGREEMENT = Kernel.of("match_agreement")
LEAST_FEATURES = 4096  # of an image that is screened; with fewer, matching costs little
LEAST_AGREEMENT = 2.0  # of a pair that is worth matching
_SHARE = 0.25  # of the features take part


def salient(scales: Floats, responses: Floats) -> NDArray[np.intp]:
    """Return the rows that take part: of each sign, whole tiles of the largest and strongest."""
    chosen, salience = [], scales * np.abs(responses)
    for rows in filter(len, map(np.flatnonzero, (responses < 0, responses == 0, responses > 0))):
        count, own = min(TILE * max(round(_SHARE * len(rows) / TILE), 1), len(rows)), salience[rows]
        chosen.append(rows[own >= np.partition(own, -count)[-count]][-count:])
    return np.concatenate(chosen)


def agreements(headers: DeviceArray) -> list[float]:
    """Download each pair's agreement. Two confident matches that agree give 1."""
    return list((headers.view()["found"] / constant("match_agreement.comp", "CONFIDENT")).tolist())


def record_screening(
    commands: Commands,
    scratch: Scratch,
    pairs: Pairs,
    rules: Rules,
    clearing: Commands,
) -> DeviceArray:
    """Record `record_candidates`, and return the array for `agreements`.

    The sets need keypoints with frames. A barrier must follow.
    """
    blocks: dict[str, Any] = record_candidates(commands, scratch, pairs, rules, clearing)
    headers: DeviceArray = blocks["headers"]
    commands.stage("agreement")
    commands.dispatch(AGREEMENT, (len(pairs), 1), then=NOTHING, **blocks)
    commands.expect_serial(headers)
    return headers
