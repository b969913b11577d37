"""Cuts an image that is too large for one pass into tiles, with the same result to the byte.

The finest octaves are searched tile by tile, each tile with a margin as wide as anything reaches.
The tiles also yield the first level of the next octave. Put together, that is the source of the
next round, until what is left fits into one pass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.config import Config
from siftgpu.errors import OutOfMemoryError
from siftgpu.extraction.atlas import CELL, Region, Xy, lay_out
from siftgpu.extraction.passes import FeatureArrays, HostFeatures
from siftgpu.extraction.pipeline import Pipeline
from siftgpu.extraction.prepared import PreparedImage
from siftgpu.extraction.stages import describe, pyramid
from siftgpu.features import Floats
from siftgpu.gpu.device import Device
from siftgpu.images.image import Image

_TILE_MEMORY = 1_500_000_000  # larger tiles would be no faster
_LEAST_CORE = 32  # pixels across what a tile owns, in its coarsest octave
_REFINEMENT_REACH = 8  # pixels: four moves, an offset, and the neighbours of both


def tile_margin(config: Config) -> int:
    """Return how far beyond its own part a tile must reach, in its coarsest octave's pixels."""
    largest_sigma = config.tuning.base_sigma * 2 ** (1 + 1.5 / config.levels)
    around = largest_sigma * describe.reach(config)
    return math.ceil(pyramid.reach(config) + _REFINEMENT_REACH + around)


def _spans(length: int, side: int, margin: int, step: int) -> list[tuple[int, int, int, int]]:
    """Return where each tile starts and ends along one axis, and where its own part does."""
    if length <= side:
        return [(0, length, 0, length)]
    count = -(-length // ((side - 2 * margin) // step * step))
    core = -(-length // (count * step)) * step
    return [
        (max(own - margin, 0), min(own + core + margin, length), own, min(own + core, length))
        for own in range(0, length, core)
    ]


def cut_into_tiles(
    size: Xy, source_octave: int | None, rest: range, side: int, config: Config
) -> list[Region]:
    """Return tiles of at most `side` pixels a side, or none if their margins do not fit in that.

    Each further octave doubles the margins, so they search only as many as keeps those narrow.
    """
    source = source_octave or 0
    start = min(rest.start, 0) if source_octave is None else source
    for coarsest in range(min(start + 2, rest.stop - 1), start - 1, -1):
        zoom = 2.0 ** (coarsest - source)
        step = math.ceil(CELL * zoom)
        margin = math.ceil(tile_margin(config) * zoom / step) * step
        if 12 * margin <= side:
            break
    if side < min(2 * margin + max(_LEAST_CORE * zoom, step), max(size)):
        return []
    end = coarsest + 1
    searched, exports = range(min(rest.start, end), end), end < rest.stop
    return [
        Region(searched, (x, y), (right - x, bottom - y), (a, b), (c, d), source_octave, exports)
        for (y, bottom, b, d), (x, right, a, c) in product(
            *(_spans(length, side, margin, step) for length in size[::-1])
        )
    ]


def _largest_tiles(
    size: Xy, source_octave: int | None, rest: range, config: Config, fits: Callable[[Region], bool]
) -> list[Region]:
    """Return the whole source if it fits, or else the largest tiles that do, or else none."""
    whole = Region.whole(size, rest, source_octave)
    if fits(whole):
        return [whole]
    side = max(size)
    while regions := cut_into_tiles(size, source_octave, rest, side, config):
        # With the largest first, the storage has to grow only once.
        regions.sort(key=lambda region: -math.prod(region.size))
        if all(map(fits, regions)):
            return regions
        side = int(side * 0.9)
    return []


class _Round(NamedTuple):
    """The tiles of one source: the image, or the first level of an octave."""

    device: Device
    prepared: PreparedImage
    source: Image
    memory: float

    def fits(self, region: Region, *, in_place: bool = False) -> bool:
        """Tell whether a region's pass fits the memory or, `in_place`, the present storage."""
        inputs = self.prepared.tile(region, self.source)

        def ask() -> bool:
            pipeline = self.device.resident(Pipeline)
            buffers, plan = pipeline.buffers, pipeline.plan(inputs)
            allowed = buffers.allowance(plan.config)
            if in_place and not buffers.can_keep(plan, allowed):
                return False
            return buffers.fits(plan, min(self.memory, allowed))

        return self.device.call(ask)

    def _run(self, region: Region) -> HostFeatures:
        inputs = self.prepared.tile(region, self.source)
        return self.device.call(lambda: self.device.resident(Pipeline).run(inputs))

    def run(self, regions: list[Region]) -> tuple[list[HostFeatures], Floats]:
        """Return the features of each region, and the first level of the next octave."""
        ends = (lay_out(region).octaves[-1].own_end for region in regions)
        width, height = max(ends) if regions[0].exports else (0, 0)
        level, parts = np.empty((height, width), np.float32), []
        for region in regions:
            found = self._run(region)
            if found.exported is not None:
                octave = lay_out(region).octaves[-1]
                (left, top), (right, bottom) = octave.own_first, octave.own_end
                own = found.exported[top - octave.origin[1] :, left - octave.origin[0] :]
                level[top:bottom, left:right] = own[: bottom - top, : right - left]
            parts.append(found._replace(exported=None))
        return parts, level


class _TooSmall(Exception):
    """No tile fits."""


def _passes(
    device: Device, prepared: PreparedImage, memory: float
) -> Iterator[tuple[Region, HostFeatures]]:
    """Yield each region with its features, round by round, until all octaves are searched."""
    source, source_octave, rest = prepared.image, None, prepared.octaves
    refusal: OutOfMemoryError | None = None
    while rest:
        tiles = _Round(device, prepared, source, memory)
        cut = partial(_largest_tiles, source.size, source_octave, rest, prepared.config)
        # Allocating takes longer than a pass, so later rounds reuse the first one's storage.
        regions = cut(partial(tiles.fits, in_place=source_octave is not None)) or cut(tiles.fits)
        if not regions:
            raise _TooSmall from refusal
        try:
            parts, level = tiles.run(regions)
        except OutOfMemoryError as error:
            if all(map(tiles.fits, regions)):
                raise
            refusal = error
            continue  # the lists have grown, or the driver has refused that size: cut again
        yield from zip(regions, parts, strict=True)
        source, source_octave = Image(level, white=1.0), regions[0].searched.stop
        rest = range(max(source_octave, rest.start), rest.stop)


def _pick(parts: list[HostFeatures], order: NDArray[np.intp]) -> HostFeatures:
    def joined(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return None if arrays[0] is None else np.concatenate(arrays)[order]

    return FeatureArrays(
        **{n: joined(n) for n in ("keypoints", "response", "descriptors", "frames", "ranks")},
        uncapped=sum(part.uncapped for part in parts),
        detected=sum(part.detected for part in parts),
        fell_back=any(part.fell_back for part in parts),
    )


def _merge(prepared: PreparedImage, passes: list[tuple[Region, HostFeatures]]) -> HostFeatures:
    """Put the tiles' features into the order of a single pass, under one cap."""
    parts = [found for _, found in passes]
    if prepared.given is not None:
        rows = np.concatenate([prepared.given.within(region)[0] for region, _ in passes])
        return _pick(parts, np.argsort(rows))
    ranks = np.concatenate([part.ranks for part in parts if part.ranks is not None], dtype=np.int64)
    starts = [lay_out(region).octaves[0].number for region, _ in passes]
    ranks[:, 1] += np.repeat(starts, [len(part.keypoints) for part in parts]) << 27
    order = np.argsort(ranks[:, 1] << 27 | ranks[:, 0], kind="stable")
    if prepared.config.max_features is not None:
        best = np.argsort(-ranks[order, 2], kind="stable")[: prepared.config.max_features]
        order = order[np.sort(best)]
    return _pick(parts, order)


def run_tiled(
    device: Device, prepared: PreparedImage, cause: OutOfMemoryError
) -> tuple[HostFeatures, int]:
    """Return the features and the number of passes. Tiles shrink while the device refuses them."""
    memory: float = _TILE_MEMORY
    afresh = False
    while True:
        try:
            passes = list(_passes(device, prepared, memory))
            return _merge(prepared, passes), len(passes)
        except OutOfMemoryError as error:
            cause, memory = error, min(memory, prepared.config.max_memory or memory) * 2 // 3
        except _TooSmall as error:
            # What an earlier image was refused must not be the reason that this one fails.
            device.call(lambda: device.memory.forget_refusals())
            if afresh:
                size = "{}x{}".format(*prepared.image.size)
                raise OutOfMemoryError(
                    f"not even the smallest tile of a {size} image fits: {error.__cause__ or cause}"
                ) from None
            afresh = True
