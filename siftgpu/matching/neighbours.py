"""The two nearest neighbours of each descriptor, with no test applied."""

from __future__ import annotations

import numpy as np

from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import BUFFERS, Commands
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel
from siftgpu.matching.distances import band, bundled, part_of, patches
from siftgpu.matching.sets import TILE, Comparison, DeviceDescriptors


def record_neighbours(
    commands: Commands,
    scratch: Scratch,
    first: DeviceDescriptors,
    second: DeviceDescriptors,
    positions: DeviceArray | None = None,
    radius: float = 0.0,
) -> DeviceArray:
    """Record the search between two sets that are neither empty nor sorted, and return its array.

    A row has the index and the squared distance of the nearest, then of the second; -1 is none.
    With the `positions` of the second set, the two lie more than `radius` apart.
    """
    down, across = (min(len(each.tiles), band(commands)) for each in (first, second))
    tiles = scratch.array("tiles", (across, down * TILE, 2), np.uint32)
    neighbours = scratch.array("neighbours", (len(first.tiles) * TILE, 4), np.int32, host=True)
    receipt = scratch.array("receipt", (1,), [("serial", np.uint32)], host=True)
    commands.expect_serial(receipt)
    commands.barrier(BUFFERS)
    alone = ([patch] for patch in patches(commands, Comparison(first, second)))
    for bundle in bundled(scratch, alone):
        _, rows, columns, *_ = bundle.patches[0]
        bundle.dispatch(commands, tiles=tiles)
        commands.flush()
        commands.barrier(BUFFERS)
        commands.dispatch(
            Kernel.of("match_neighbours", BY_TILE=True, ELSEWHERE=positions is not None),
            (rows.tiles, 1),
            then=BUFFERS,
            arguments={
                "first_column": columns.tile * TILE,
                "tile_count": columns.tiles,
                "radius": radius,
            },
            tiles=tiles,
            neighbours=part_of(neighbours, rows),
            receipt=receipt,
            **({} if positions is None else {"positions": positions}),
        )
    return neighbours[: first.length]
