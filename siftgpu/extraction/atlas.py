"""Where the octaves of an image, or of a tile of it, lie in the scale-space texture.

Octave `n` has pixels of 2**n image pixels. Its pixel `i` is pixel `2 * i` of the octave before.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from siftgpu.config import Config

Xy = tuple[int, int]  # a position or a size
CELL = 4  # side of the squares that detection works in


def shifted(xy: Xy, octaves: int) -> Xy:
    """Scale a position or a size to the pixels of an octave that is this many coarser."""
    x, y = xy
    return (x >> octaves, y >> octaves) if octaves >= 0 else (x << -octaves, y << -octaves)


@lru_cache(maxsize=256)
def octave_range(size: Xy, config: Config) -> range:
    """Return the numbers of the octaves that are searched in an image."""
    end = config.first_octave
    while min(shifted(size, end)) >= config.tuning.min_octave_side:
        end += 1
    return range(config.first_octave, end)[: config.octaves]


class Region(NamedTuple):
    """What one pass covers: a rectangle of a source, and the octaves to search in it."""

    searched: range
    origin: Xy  # of the rectangle in the source
    size: Xy
    own_first: Xy  # features count in [own_first, own_end) of the source
    own_end: Xy
    source_octave: int | None = None  # the source is this octave's first level; None: the image
    exports: bool = False  # also yields the first level of the octave after the searched ones

    @staticmethod
    def whole(size: Xy, searched: range, source_octave: int | None = None) -> Region:
        return Region(searched, (0, 0), size, (0, 0), size, source_octave)


@dataclass(frozen=True)
class Octave:
    number: int
    corner: Xy  # in the texture
    size: Xy
    origin: Xy  # this and the next two are in the whole image's octave
    own_first: Xy
    own_end: Xy
    first_cell: int
    first_word: int  # see extract_remainders.glsl


@dataclass(frozen=True)
class Atlas:
    octaves: tuple[Octave, ...]  # each is made from the one before
    searched: range  # indices into `octaves`
    extent: Xy  # of the texture that holds them
    cells: int  # in the searched octaves
    words: int  # of their remainders, in one level

    def tiles(self, indices: range, tile: Xy) -> int:
        """Count the tiles that cover some octaves, as `find_tile` in extract_plan.glsl does."""
        sizes = (self.octaves[index].size for index in indices)
        return sum(-(-width // tile[0]) * -(-height // tile[1]) for width, height in sizes)


@lru_cache(maxsize=256)
def lay_out(region: Region) -> Atlas:
    """Place the first octave, with all the others in a strip along its longer side.

    In a tile the strip is always below, so that every tile fits into the largest one's texture.
    """
    source = region.source_octave or 0
    start = min(region.searched.start, 0) if region.source_octave is None else source
    is_tile = (region.own_first, region.own_end) != ((0, 0), region.size)
    wide = is_tile or region.size[0] >= region.size[1]
    octaves: list[Octave] = []
    along = across = cells = words = 0
    for number in range(start, region.searched.stop + region.exports):
        size, origin, own_first, own_end = (
            shifted(xy, number - source)
            for xy in (region.size, region.origin, region.own_first, region.own_end)
        )
        corner = (along, across) if wide else (across, along)
        octaves.append(Octave(number, corner, size, origin, own_first, own_end, cells, words))
        if number in region.searched:
            cells += -(-size[0] // CELL) * -(-size[1] // CELL)
            words += size[0] * -(-size[1] // 8)
        if number == start:
            across = -(-size[wide] // 8) * 8
        else:
            along += -(-size[not wide] // 8) * 8
    width, height = (max(o.corner[axis] + o.size[axis] for o in octaves) for axis in (0, 1))
    # llvmpipe would compile each program again for a side that is a power of two.
    width, height = (side + (side.bit_count() == 1) for side in (width, height))
    searched = range(region.searched.start - start, region.searched.stop - start)
    return Atlas(tuple(octaves), searched, (width, height), cells, words)
