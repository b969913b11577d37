"""A batch's distances on tensor cores, in place of one dispatch for each pair.

CUDA leaves the keys, and the places of the same features, in memory that it shares with OpenGL.
They lie pair after pair, so one dispatch then finds the candidates of all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from siftgpu.cuda.arrays import CudaArray
from siftgpu.cuda.distances import arranged, search
from siftgpu.cuda.sharing import SharedBuffer, address_of
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.memory import Scratch
from siftgpu.gl.resources import aligned
from siftgpu.matching.sides import TILE, Bounds, Side, place_record
from siftgpu.shaderbag import record

if TYPE_CHECKING:
    from siftgpu.cuda.driver import Gpu


class CudaSide(NamedTuple):
    """As `Stored`, in CUDA's memory."""

    length: int
    tiles: CudaArray
    places: CudaArray | None
    bounds: Bounds

    @property
    def nbytes(self) -> int:
        return self.tiles.nbytes + (0 if self.places is None else self.places.nbytes)

    @classmethod
    def of(cls, gpu: Gpu, side: Side) -> CudaSide:
        tiles, places = arranged(gpu, side.descriptors), None
        if side.places is not None:
            places = CudaArray.empty(gpu, (len(tiles) * TILE,), side.places.dtype)
            gpu.upload(places.address, side.places)
        return cls(len(side.descriptors), tiles, places, side.bounds)


def start_search(
    scratch: Scratch,
    pairs: Sequence[tuple[CudaSide, CudaSide]],
    tops: Sequence[int],
    lefts: Sequence[int],
    *,
    cross_check: bool,
) -> dict[str, DeviceArray]:
    """Blocks of match_candidates.comp, which are filled once the GPU's stream is idle.

    `tops` and `lefts` are where each pair's rows and columns begin, and where the last ones end.
    """
    gpu, placed, place = pairs[0][0].tiles.gpu, pairs[0][0].places is not None, place_record()
    table = np.zeros(len(pairs), record("match_candidates.comp", "Gathered"))
    table["top"], table["left"] = tops[:-1], lefts[:-1]
    table["row_count"] = [a.length if b.length else 0 for a, b in pairs]
    table["bounds"] = [a.bounds for a, _ in pairs]
    sizes = {
        "pairs": table.nbytes,
        "rows": 16 * tops[-1],
        "columns": 8 * lefts[-1],
        "firstplaces": place.itemsize * tops[-1] * placed,
        "secondplaces": place.itemsize * lefts[-1] * placed,
    }
    buffer = scratch.room("gathered", sum(map(aligned, sizes.values())), SharedBuffer)
    blocks, offset = {}, 0
    for name, size in sizes.items():
        blocks[name] = DeviceArray(buffer, offset, (size,), np.uint8)
        offset += aligned(size)
    _, rows, columns, first_places, second_places = map(address_of, blocks.values())

    searches = []
    for (a, b), top, left in zip(pairs, tops, lefts, strict=False):
        for own, other, keys, indexed, places in (
            (a, b, rows + 16 * top, True, first_places + place.itemsize * top),
            (b, a, columns + 8 * left, False, second_places + place.itemsize * left),
        ):
            lengths = len(own.tiles), len(other.tiles) if indexed or cross_check else 0
            source = 0 if own.places is None else own.places.address
            searches.append(
                (own.tiles.address, other.tiles.address, *lengths, keys, indexed, source, places)
            )
    gpu.upload(buffer.address, table)
    search(gpu, searches)
    return blocks
