"""Images too large for one pass, cut so that the result is the same to the byte.

The finest octaves are searched tile by tile, each tile with a margin as wide as anything reaches.
The tiles also yield the first level of the next octave. Put together, that is the source of the
next round, until what is left fits into one pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.config import Config
from siftgpu.errors import OutOfMemoryError
from siftgpu.extraction.atlas import CELL, Pair, Piece, lay_out
from siftgpu.extraction.buffers import DEFAULT_MEMORY
from siftgpu.extraction.given_keypoints import Given
from siftgpu.extraction.passes import Found, Mask, Task
from siftgpu.extraction.pipeline import Pipeline
from siftgpu.extraction.stages import describe, pyramid
from siftgpu.features import Floats
from siftgpu.gl.context import Context
from siftgpu.images.image import Image

_TILE_MEMORY = 1_500_000_000  # larger tiles would be no faster
_LEAST_CORE = 32  # pixels across what a tile owns, in its coarsest octave
_REFINEMENT_REACH = 8  # pixels: four moves, an offset, and the neighbours of both
# The angle of an upright feature by EXIF orientation. A mirrored photo keeps its up and down.
_QUARTER_TURNS = {3: 2, 4: 2, 5: 3, 6: 3, 7: 1, 8: 1}


class Work(NamedTuple):
    """An image's whole extraction."""

    config: Config
    image: Image
    octaves: range
    mask: NDArray[np.bool_] | None = None  # at full size
    enlarge: tuple[float, float] = (1.0, 1.0)
    given: Given | None = None

    def task(self, piece: Piece, source: Image, *, ranked: bool) -> Task:
        (x, y), (width, height) = piece.origin, piece.size
        if piece.size != source.size:
            source = replace(source, pixels=source.pixels[y : y + height, x : x + width])
        task = Task(self.config, piece, source, self._mask_for(piece), self.enlarge, ranked=ranked)
        if self.config.upright and not self.config.tuning.upright_as_stored:
            quarters = _QUARTER_TURNS.get(self.image.exif_orientation, 0)
            task = task._replace(upright_angle=quarters * math.pi / 2)
        if self.given is None:
            return task
        return task._replace(given=self.given.within(piece)[1], has_angles=self.given.has_angles)

    def whole(self) -> Task:
        return self.task(Piece.whole(self.image.size, self.octaves), self.image, ranked=False)

    def _mask_for(self, piece: Piece) -> Mask | None:
        if self.mask is None:
            return None
        zoom = np.multiply(self.enlarge, 2 ** (piece.source_octave or 0))
        x, y = (piece.origin * zoom).astype(int).tolist()
        right, bottom = (np.add(piece.origin, piece.size) * zoom).astype(int) + 1
        return Mask.pack(self.mask[y:bottom, x:right], (x, y))


def _margin(config: Config) -> int:
    """In pixels of the coarsest octave searched."""
    largest_sigma = config.tuning.base_sigma * 2 ** (1 + 1.5 / config.levels)
    around = largest_sigma * describe.reach(config)
    return math.ceil(pyramid.reach(config) + _REFINEMENT_REACH + around)


def _spans(length: int, side: int, margin: int, step: int) -> list[tuple[int, int, int, int]]:
    """Along one axis: where each tile starts and ends, and where its own part does."""
    if length <= side:
        return [(0, length, 0, length)]
    count = -(-length // ((side - 2 * margin) // step * step))
    core = -(-length // (count * step)) * step
    return [
        (max(own - margin, 0), min(own + core + margin, length), own, min(own + core, length))
        for own in range(0, length, core)
    ]


def _cut(
    size: Pair, source_octave: int | None, rest: range, side: int, config: Config
) -> list[Piece]:
    """Tiles of at most `side` pixels, or none, for as many octaves as keep the margins small."""
    source = source_octave or 0
    start = min(rest.start, 0) if source_octave is None else source
    for coarsest in range(min(start + 2, rest.stop - 1), start - 1, -1):
        zoom = 2.0 ** (coarsest - source)
        step = math.ceil(CELL * zoom)
        margin = math.ceil(_margin(config) * zoom / step) * step
        if 12 * margin <= side:
            break
    if side < min(2 * margin + max(_LEAST_CORE * zoom, step), max(size)):
        return []
    end = coarsest + 1
    searched, exports = range(min(rest.start, end), end), end < rest.stop
    return [
        Piece(searched, (x, y), (right - x, bottom - y), (a, b), (c, d), source_octave, exports)
        for (y, bottom, b, d), (x, right, a, c) in product(
            *(_spans(length, side, margin, step) for length in size[::-1])
        )
    ]


def _largest_tiles(
    size: Pair,
    source_octave: int | None,
    rest: range,
    config: Config,
    fits: Callable[[Piece], bool],
) -> list[Piece]:
    whole = Piece.whole(size, rest, source_octave)
    if fits(whole):
        return [whole]
    side = max(size)
    while pieces := _cut(size, source_octave, rest, side, config):
        pieces.sort(key=lambda piece: -math.prod(piece.size))  # storage then has to grow only once
        if all(map(fits, pieces)):
            return pieces
        side = int(side * 0.9)
    return []


class _Round(NamedTuple):
    """The tiles of one source: the image, or the first level of an octave."""

    context: Context
    work: Work
    source: Image
    memory: int

    def fits(self, piece: Piece, *, in_place: bool = False) -> bool:
        task = self.work.task(piece, self.source, ranked=True)

        def ask() -> bool:
            pipeline = self.context.resident(Pipeline)
            workspace, plan = pipeline.workspace, pipeline.plan(task)
            if in_place and not workspace.can_keep(
                plan, self.work.config.max_memory or DEFAULT_MEMORY
            ):
                return False
            return workspace.fits(plan, self.memory)

        return self.context.call(ask)

    def _run(self, piece: Piece) -> Found:
        task = self.work.task(piece, self.source, ranked=True)
        return self.context.call(lambda: self.context.resident(Pipeline).run(task))

    def run(self, pieces: list[Piece]) -> tuple[list[Found], Floats]:
        """The features of each piece, and the first level of the next octave."""
        ends = (lay_out(piece).octaves[-1].own_end for piece in pieces)
        width, height = max(ends) if pieces[0].exports else (0, 0)
        level, parts = np.empty((height, width), np.float32), []
        for piece in pieces:
            found = self._run(piece)
            if found.exported is not None:
                octave = lay_out(piece).octaves[-1]
                (left, top), (right, bottom) = octave.own_first, octave.own_end
                own = found.exported[top - octave.origin[1] :, left - octave.origin[0] :]
                level[top:bottom, left:right] = own[: bottom - top, : right - left]
            parts.append(found._replace(exported=None))
        return parts, level


class _TooSmall(Exception):
    """No tile fits."""


def _passes(context: Context, work: Work, memory: int) -> Iterator[tuple[Piece, Found]]:
    source, source_octave, rest = work.image, None, work.octaves
    while rest:
        tiles = _Round(context, work, source, memory)
        cut = partial(_largest_tiles, source.size, source_octave, rest, work.config)
        # Allocating takes longer than a pass, so later rounds reuse the first one's storage.
        pieces = cut(partial(tiles.fits, in_place=source_octave is not None)) or cut(tiles.fits)
        if not pieces:
            raise _TooSmall
        try:
            parts, level = tiles.run(pieces)
        except OutOfMemoryError:
            if all(map(tiles.fits, pieces)):
                raise
            continue  # the lists have grown: cut again, with room for them
        yield from zip(pieces, parts, strict=True)
        source, source_octave = Image(level, white=1.0), pieces[0].searched.stop
        rest = range(max(source_octave, rest.start), rest.stop)


def _pick(parts: list[Found], order: NDArray[np.intp]) -> Found:
    def joined(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return None if arrays[0] is None else np.concatenate(arrays)[order]

    return Found(
        **{n: joined(n) for n in ("keypoints", "response", "descriptors", "frames", "ranks")},
        uncapped=sum(part.uncapped for part in parts),
        fell_back=any(part.fell_back for part in parts),
    )


def _merge(work: Work, passes: list[tuple[Piece, Found]]) -> Found:
    """Put the tiles' features into the order of a single pass, under one cap."""
    parts = [found for _, found in passes]
    if work.given is not None:
        rows = np.concatenate([work.given.within(piece)[0] for piece, _ in passes])
        return _pick(parts, np.argsort(rows))
    ranks = np.concatenate([part.ranks for part in parts if part.ranks is not None], dtype=np.int64)
    starts = [lay_out(piece).octaves[0].number for piece, _ in passes]
    ranks[:, 1] += np.repeat(starts, [len(part.keypoints) for part in parts]) << 27
    order = np.argsort(ranks[:, 1] << 27 | ranks[:, 0], kind="stable")
    if work.config.max_features is not None:
        best = np.argsort(-ranks[order, 2], kind="stable")[: work.config.max_features]
        order = order[np.sort(best)]
    return _pick(parts, order)


def run_tiled(context: Context, work: Work, cause: OutOfMemoryError) -> tuple[Found, int]:
    """The result and the number of passes. Tiles shrink for as long as the device refuses them."""
    memory = min(work.config.max_memory or DEFAULT_MEMORY, _TILE_MEMORY)
    while True:
        try:
            passes = list(_passes(context, work, memory))
            return _merge(work, passes), len(passes)
        except OutOfMemoryError as error:
            cause, memory = error, memory * 2 // 3
        except _TooSmall:
            size = "{}x{}".format(*work.image.size)
            raise OutOfMemoryError(
                f"not even the smallest tile of a {size} image fits: {cause}"
            ) from None
