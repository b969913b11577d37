"""The matcher: from a batch of pairs on the device to their lists of matches, which stay there.

Each pair has its own dispatches for its distances and candidates, with no barrier between pairs.
The filter and the lists then take one dispatch for the whole batch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import Floats
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import BUFFERS, NOTHING, Block, Commands, Variable, grid
from siftgpu.gl.memory import Scratch
from siftgpu.gl.resources import HostBuffer
from siftgpu.matching import distances
from siftgpu.matching.guide import Guide
from siftgpu.matching.rules import Rules
from siftgpu.matching.sides import TILE, Stored
from siftgpu.shaderbag import Constant, ShaderBag, constant, record

_BATCH = "match_batch.glsl"
_NONE = 0xFFFFFFFF  # as a key and as a seed
_NEIGHBOURHOOD = 0.2  # its radius, in square roots of the area that the features cover


class Comparison(NamedTuple):
    first: Stored
    second: Stored
    guide: Guide | None = None

    @property
    def rows(self) -> int:
        return self.first.length if self.second.length else 0


class MatchLists(NamedTuple):
    """The arrays of match_list.comp. A pair's part of each list begins at its `first`."""

    pairings: DeviceArray
    matches: DeviceArray
    squares: DeviceArray
    spans: DeviceArray | None  # these two only if the sides have places
    correspondences: DeviceArray | None

    def found(self, serial: int) -> list[tuple[int, int]] | None:
        """Where each pair's matches begin, and their number; None if that run did not find them."""
        table = self.pairings.download()
        if table["serial"].tolist().count(serial) < len(table):
            return None
        return list(zip(table["first"].tolist(), table["found"].tolist(), strict=True))

    def download(self, first: int, count: int) -> tuple[NDArray[np.int32], Floats]:
        """One pair's matches, and their squared distances with the sign of the ratio test."""
        pairs = self.matches.buffer.read((count, 2), np.int32, 8 * first)
        return pairs, self.squares.buffer.read((count,), np.float32, 4 * first)


def programs(rules: Rules, placed: bool) -> dict[str, dict[str, Constant]]:
    """The constants of each program that a batch needs, besides those for the distances."""
    affine = bool(rules.local_affine)
    needed: dict[str, dict[str, Constant]] = {
        "match_candidates": {"PLACED": placed, "LOCAL_AFFINE": affine, "BY_TILE": False},
        "match_list": {"PLACED": placed},
    }
    return needed | ({"match_affine": {}} if affine else {})


def record_matching(
    commands: Commands,
    shaders: ShaderBag,
    scratch: Scratch,
    pairs: Sequence[Comparison],
    rules: Rules,
    serial: Variable,
) -> MatchLists:
    """All sides have places or none has. A barrier must follow."""
    placed = pairs[0].first.places is not None
    program = {
        name: shaders.program(name, **each) for name, each in programs(rules, placed).items()
    }
    tops = list(accumulate((len(pair.first.tiles) * TILE for pair in pairs), initial=0))
    lefts = list(accumulate((len(pair.second.tiles) * TILE for pair in pairs), initial=0))
    seeds = len(pairs) * constant(_BATCH, "SEED_STRIDE") if rules.local_affine else 0
    words = scratch.array("keys", (4 * tops[-1] + 2 * lefts[-1] + seeds,), np.uint32)
    by_row, blocks = _arrays(scratch, tops[-1], len(pairs), placed)
    columns_from, blocks["seeds"] = 4 * tops[-1], words[len(words) - seeds :]
    own_keys = [
        (
            words[4 * tops[i] : 4 * tops[i + 1]],
            words[columns_from + 2 * lefts[i] : columns_from + 2 * lefts[i + 1]],
        )
        for i in range(len(pairs))
    ]

    commands.stage("distances")
    commands.fill(words, _NONE)
    commands.barrier(BUFFERS)
    for (first, second, guide), (rows, columns) in zip(pairs, own_keys, strict=True):
        for number, patch in enumerate(distances.patches(shaders, first, second)):
            commands.barrier(BUFFERS if number else NOTHING)
            parts: dict[str, Block] = {
                "rows": patch.rows(rows, 4 * TILE),
                "columns": patch.columns(columns, 2 * TILE),
            }
            distances.record_distances(commands, shaders, (first, second), patch, guide, **parts)
    commands.barrier(BUFFERS)

    commands.stage("candidates")
    arguments = rules.arguments
    for index, (pair, (rows, columns)) in enumerate(zip(pairs, own_keys, strict=True)):
        if not pair.rows:
            continue
        parts = {name: array[tops[index] : tops[index + 1]] for name, array in by_row.items()}
        if pair.first.places is not None and pair.second.places is not None:
            parts |= {"firstplaces": pair.first.places, "secondplaces": pair.second.places}
        if rules.local_affine:
            parts["seeds"] = blocks["seeds"][index * seeds // len(pairs) :][: seeds // len(pairs)]
        commands.dispatch(
            program["match_candidates"],
            grid(-(-pair.rows // 256)),
            then=NOTHING,
            arguments={**arguments, "row_count": pair.rows, "bounds": pair.first.bounds},
            rows=rows,
            columns=columns,
            **parts,
        )
    commands.barrier(BUFFERS)

    blocks |= by_row
    if rules.local_affine:
        commands.stage("local affine")
        cells = constant(_BATCH, "SEED_GRID") ** 2
        commands.dispatch(program["match_affine"], (cells, len(pairs)), then=BUFFERS, **blocks)
    commands.stage("lists")
    groups = max(-(-pair.rows // 1024) or 1 for pair in pairs), len(pairs)
    commands.dispatch(
        program["match_list"], groups, then=NOTHING, arguments={"serial": serial}, **blocks
    )

    table = np.zeros(len(pairs), blocks["pairings"].dtype)
    table["first"], table["count"] = tops[:-1], [pair.rows for pair in pairs]
    table["radii"] = [(_radius(pair.first), _radius(pair.second)) for pair in pairs]
    blocks["pairings"].upload(table)
    host_side = blocks["pairings"], blocks["matches"], blocks["squares"]
    return MatchLists(*host_side, blocks.get("spans"), blocks.get("correspondences"))


def _arrays(
    scratch: Scratch, rows: int, pairs: int, placed: bool
) -> tuple[dict[str, DeviceArray], dict[str, Any]]:
    """Those that match_candidates.comp writes row by row, and the others, by block name."""
    by_row = {"choices": scratch.array("choices", (rows,), record(_BATCH, "Choice"))}
    others = {
        "pairings": scratch.array("pairings", (pairs,), record(_BATCH, "Pairing"), HostBuffer),
        "matches": scratch.array("matches", (rows, 2), np.int32, HostBuffer),
        "squares": scratch.array("squares", (rows,), np.float32, HostBuffer),
    }
    if placed:
        by_row["points"] = scratch.array("points", (rows, 4), np.float32)
        by_row["details"] = scratch.array("details", (rows,), record(_BATCH, "Detail"))
        for name, kind, length in (
            ("spans", "Span", pairs),
            ("correspondences", "Correspondence", rows),
        ):
            others[name] = scratch.array(name, (length,), record("correspondence.glsl", kind))
    return by_row, others


def _radius(side: Stored) -> float:
    return _NEIGHBOURHOOD * math.sqrt(side.bounds[2] * side.bounds[3])
