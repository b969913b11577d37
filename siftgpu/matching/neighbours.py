"""The two nearest neighbours of each descriptor, with no test applied."""

from __future__ import annotations

import numpy as np

from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import BUFFERS, Commands
from siftgpu.gl.memory import Scratch
from siftgpu.gl.resources import HostBuffer
from siftgpu.matching.distances import band, patches, record_distances
from siftgpu.matching.sides import TILE, Stored
from siftgpu.shaderbag import ShaderBag


def record_neighbours(
    commands: Commands, shaders: ShaderBag, scratch: Scratch, first: Stored, second: Stored
) -> DeviceArray:
    """For sides that are not empty. A row is an index, or -1, and a squared distance; twice."""
    down, across = (min(len(side.tiles), band(shaders)) for side in (first, second))
    tiles = scratch.array("tiles", (across, down * TILE, 2), np.uint32)
    neighbours = scratch.array("neighbours", (len(first.tiles) * TILE, 4), np.int32, HostBuffer)
    commands.barrier(BUFFERS)
    for patch in patches(shaders, first, second):
        record_distances(commands, shaders, (first, second), patch, tiles=tiles)
        commands.barrier(BUFFERS)
        commands.dispatch(
            shaders.program("match_neighbours", BY_TILE=True),
            (patch.down, 1),
            then=BUFFERS,
            arguments={"first_column": patch.left * TILE, "tile_count": patch.across},
            tiles=tiles,
            neighbours=patch.rows(neighbours),
        )
    return neighbours[: first.length]
