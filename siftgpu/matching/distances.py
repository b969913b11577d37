"""Records the matrices of distances between sets, in dispatches of bounded work."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import BUFFERS, NOTHING, Block, Commands
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel
from siftgpu.gpu.storage import Range
from siftgpu.matching.bundles import covering, may_join, most_members, upload_tables
from siftgpu.matching.sets import TILE, Comparison, DeviceDescriptors, Run, bands

# Tiles along each side of one dispatch. 128 take an H100 2 ms, so a GPU a hundred times slower
# stays well within a display driver's two seconds. A CPU should see Ctrl-C as soon.
_BAND, _SOFTWARE_BAND = 128, 24
ROW_BYTES, COLUMN_BYTES = 16, 8  # of the keys in match_keys.glsl


class Patch(NamedTuple):
    """A rectangle of one pair's matrix."""

    pair: Comparison[DeviceDescriptors]
    rows: Run
    columns: Run
    first: Range  # the tiles of the rows
    second: Range
    top: int  # its first row among the keys of the whole batch
    left: int


def part_of(array: DeviceArray, run: Run, per_tile: int = TILE) -> Range:
    """Return the bytes for a run's tiles, of an array with so many items for each tile."""
    size = array.nbytes // array.shape[0] * per_tile
    return Range(array.buffer, array.offset + run.tile * size, run.tiles * size)


def band(commands: Commands) -> int:
    """Return the most tiles along each side of one dispatch."""
    return _SOFTWARE_BAND if commands.software else _BAND


def patches(
    commands: Commands, pair: Comparison[DeviceDescriptors], top: int = 0, left: int = 0
) -> Iterator[Patch]:
    """Yield a pair's patches row by row, from left to right, but for those of opposite signs."""
    a, b, most = pair.first.tiles, pair.second.tiles, band(commands)
    for rows in bands(pair.first.runs, most):
        first = part_of(a, rows, 1)
        for columns in bands(pair.second.runs, most):
            if rows.meets(columns):
                corner = top + rows.tile * TILE, left + columns.tile * TILE
                yield Patch(pair, rows, columns, first, part_of(b, columns, 1), *corner)


@cache
def kernel(epipolar: bool | None = None, by_tile: bool = False) -> Kernel:
    """Return the program for a guide that is `epipolar` or not, or for None without a guide."""
    if epipolar is None:
        return Kernel.of("match_distances", BY_TILE=by_tile, EACH_ELEMENT=range(16))
    return Kernel.of("match_guided", BY_TILE=False, EPIPOLAR=epipolar)


class Bundle(NamedTuple):
    """The patches of one dispatch, and all that it takes but its outputs."""

    patches: list[Patch]
    groups: tuple[int, int, int]
    rows: range  # among the keys of the whole batch
    columns: range
    inputs: dict[str, Block]

    def dispatch(self, commands: Commands, **outputs: Block) -> None:
        """Record it into the outputs `rows` and `columns`, or `tiles`, without a flush."""
        (first, second, guide), rows, columns, *_ = self.patches[0]
        arguments: dict[str, Any] = {"slices": 8}
        if guide:
            assert first.keypoints is not None and second.keypoints is not None
            arguments = {"first_column": columns.tile * TILE, **guide.arguments}
            arguments["lengths"] = columns.length, rows.length
            outputs["firstkeypoints"] = part_of(first.keypoints, rows)
            outputs["secondkeypoints"] = part_of(second.keypoints, columns)
        program = kernel(guide.epipolar if guide else None, "tiles" in outputs)
        commands.dispatch(
            program, self.groups, then=NOTHING, arguments=arguments, **self.inputs, **outputs
        )


def bundled(scratch: Scratch, members: Iterable[list[Patch]]) -> list[Bundle]:
    """Make a bundle of each list of patches, and upload their tables."""
    bundles, tables = [], []
    for each in members:
        _, rows, columns, firsts, seconds, tops, lefts = zip(*each, strict=True)
        (first, first_starts), (second, second_starts) = covering(firsts, 16), covering(seconds, 16)
        down, across = _span(tops, rows), _span(lefts, columns)
        tables.append(
            [
                (a, b, top - down.start, left - across.start, r.length, c.length, c.tile * TILE, 0)
                for a, b, top, left, r, c in zip(
                    first_starts, second_starts, tops, lefts, rows, columns, strict=True
                )
            ]
        )
        groups = max(run.tiles for run in columns), max(run.tiles for run in rows), len(each)
        bundles.append(Bundle(each, groups, down, across, {"first": first, "second": second}))
    blocks = upload_tables(scratch, "match_distances.comp", "Patch", tables)
    for bundle, block in zip(bundles, blocks, strict=True):
        bundle.inputs["patches"] = block
    return bundles


def _span(starts: Sequence[int], runs: Sequence[Run]) -> range:
    ends = (start + run.tiles * TILE for start, run in zip(starts, runs, strict=True))
    return range(min(starts), max(ends))


def _joined(all_patches: Iterable[Patch], most_groups: int) -> Iterator[list[Patch]]:
    """Join the patches that follow each other and can share a dispatch. A guided one is alone."""
    members, most, down, across = list[Patch](), most_members(), 0, 0
    for patch in all_patches:
        down, across = max(down, patch.rows.tiles), max(across, patch.columns.tiles)
        if members and not (
            len(members) < min(most, most_groups // (down * across))
            and may_join((last := members[-1]).first, patch.first)
            and may_join(last.second, patch.second)
            and not (last.pair.guide or patch.pair.guide)
        ):
            yield members
            members, down, across = [], patch.rows.tiles, patch.columns.tiles
        members.append(patch)
    if members:
        yield members


def record_keys(
    commands: Commands, scratch: Scratch, all_patches: Iterable[Patch], rows: Range, columns: Range
) -> None:
    """Record patches into a batch's keys of `rows` and `columns`. A barrier must follow."""
    bottom = right = 0  # of the keys that earlier dispatches may still be writing
    most, unflushed = band(commands) ** 2, 0
    for bundle in bundled(scratch, _joined(all_patches, most)):
        if (unflushed := unflushed + math.prod(bundle.groups)) > most:
            commands.flush()
            unflushed = math.prod(bundle.groups)
        down, across = bundle.rows, bundle.columns
        commands.barrier(BUFFERS if down.start < bottom or across.start < right else NOTHING)
        bottom, right = max(bottom, down.stop), max(right, across.stop)
        bundle.dispatch(
            commands,
            rows=rows.buffer.part(rows.offset + ROW_BYTES * down.start, ROW_BYTES * len(down)),
            columns=columns.buffer.part(
                columns.offset + COLUMN_BYTES * across.start, COLUMN_BYTES * len(across)
            ),
        )
    commands.flush()
