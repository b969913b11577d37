"""The device's side of matching. All of it runs in `Context.call` or `post`."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import DESCRIPTOR_SIZE, Matches
from siftgpu.gl.commands import BUFFERS, EVERYTHING, NOTHING, Arguments, Commands, grid
from siftgpu.gl.context import Context
from siftgpu.gl.memory import Scratch
from siftgpu.gl.resources import Buffer, Fence, HostBuffer, Range, aligned
from siftgpu.matching.guide import Guide
from siftgpu.matching.rules import Rules
from siftgpu.shaderbag import ShaderBag

TILE = 128  # descriptors
_TILE_BYTES = 33 * 4 * TILE  # as arrange.comp leaves it
_BAND = 64  # tiles along each side of one dispatch: well under a display driver's time limit
_UPLOAD_BAND = 512  # tiles: within the 16 MiB that a storage block is sure to span
_NO_KEY = 0xFFFFFFFF
_GUIDES = "rowguides", "columnguides"
PAIR_BYTES = 8  # a row of pair.comp


class Stored(NamedTuple):
    """Descriptors on the device."""

    buffer: Buffer
    length: int

    @property
    def tiles(self) -> int:
        return -(-self.length // TILE)


def stored_bytes(length: int) -> int:
    return -(-length // TILE) * _TILE_BYTES


def _bands(tiles: int, band: int) -> list[tuple[int, int]]:
    return [(start, min(tiles - start, band)) for start in range(0, tiles, band)]


def arrange(commands: Commands, shaders: ShaderBag, source: Range, target: Stored) -> None:
    """Record the transfer of packed descriptors. A barrier must follow."""
    for start, tiles in _bands(target.tiles, _UPLOAD_BAND):
        length = min(target.length - start * TILE, tiles * TILE)
        offset = source.offset + start * TILE * DESCRIPTOR_SIZE
        commands.dispatch(
            shaders.program("arrange"),
            (tiles, 1),
            then=NOTHING,
            arguments={"count": length},
            source=source.buffer.part(offset, length * DESCRIPTOR_SIZE),
            target=target.buffer.part(start * _TILE_BYTES, tiles * _TILE_BYTES),
        )


class Matcher:
    """Keeps its buffers from call to call. They grow with the descriptors, not their product."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.shaders = context.resident(ShaderBag)
        self.scratch = Scratch(context)
        self._recorded: dict[Hashable, Commands] = {}  # a cap makes the same lengths recur

    def compare(
        self,
        commands: Commands,
        first: Stored,
        second: Stored,
        rules: Rules,
        out: Range,
        guide: int = 0,
    ) -> None:
        """Record the writing of pair.comp's rows to `out`. Run them before recording any others."""
        row_bytes, column_bytes = 16 * TILE * first.tiles, 8 * TILE * second.tiles
        keys: Buffer = self.scratch.room("keys", row_bytes + column_bytes)
        commands.fill(keys.part(0, row_bytes + column_bytes), _NO_KEY)
        commands.barrier(BUFFERS)
        # For each storage block: its bytes, how many of them make a tile, and the side it follows.
        blocks = {
            "first": (first.buffer.part(), _TILE_BYTES, 0),
            "second": (second.buffer.part(), _TILE_BYTES, 1),
            "rows": (keys.part(0, row_bytes), 16 * TILE, 0),
            "columns": (keys.part(row_bytes, column_bytes), 8 * TILE, 1),
        }
        for side, name in enumerate(_GUIDES if guide else ()):
            blocks[name] = self.scratch.room(name, 0).part(), 16 * TILE, side

        program = self.shaders.program("match", GUIDE=guide, EACH_ELEMENT=range(16))
        for band in product(_bands(first.tiles, _BAND), _bands(second.tiles, _BAND)):
            parts = {
                name: whole.buffer.part(whole.offset + each * band[side][0], each * band[side][1])
                for name, (whole, each, side) in blocks.items()
            }
            (top, down), (left, across) = band
            full = second.length // TILE - left, first.length // TILE - top
            arguments: Arguments = {"first_column": left * TILE, "slices": 8, "full_tiles": full}
            commands.dispatch(program, (across, down), then=BUFFERS, arguments=arguments, **parts)
            commands.flush()
        commands.dispatch(
            self.shaders.program("pair"),
            grid(-(-first.length // 256)),
            then=EVERYTHING,
            arguments={
                "row_count": first.length,
                "cross_check": rules.arguments[0],
                "ratio_squared": rules.arguments[1:],
            },
            rows=blocks["rows"][0],
            columns=blocks["columns"][0],
            pairs=out,
        )

    def match(
        self, first: NDArray[np.uint8], second: NDArray[np.uint8], rules: Rules, guide: Guide | None
    ) -> Matches:
        """For two sets that are not empty."""
        offset = aligned(first.nbytes)
        staging: HostBuffer = self.scratch.room("staging", offset + second.nbytes, HostBuffer)
        staging.write(first)
        staging.write(second, offset)
        if guide:
            for name, vectors in zip(_GUIDES, (guide.rows, guide.columns), strict=True):
                self.scratch.room(name, 16 * (len(vectors) + TILE)).write(vectors)
        key = len(first), len(second), rules.arguments, guide.kind if guide else 0
        if (commands := self._recorded.get((key, self.scratch.generation))) is None:
            commands, sides = Commands(self.context.gl), []
            for name, side, start in (("first", first, 0), ("second", second, offset)):
                sides.append(Stored(self.scratch.room(name, stored_bytes(len(side))), len(side)))
                arrange(commands, self.shaders, staging.part(start), sides[-1])
            commands.flush()
            out = self.scratch.room("pairs", PAIR_BYTES * len(first), HostBuffer)
            self.compare(commands, sides[0], sides[1], rules, out.part(), key[3])
            self._recorded = {(key, self.scratch.generation): commands}
        commands.run()
        Fence(self.context).wait("matching")
        return rules.matches(
            self.scratch.room("pairs", 0, HostBuffer).read((len(first), 2), np.int32)
        )
