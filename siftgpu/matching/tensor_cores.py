"""A batch's distances on tensor cores, in place of match_distances.comp.

CUDA leaves the keys, and the keypoints of the same features, in memory that it shares with OpenGL.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from siftgpu import cuda
from siftgpu.cuda import CudaArray, SharedBuffer, arranged
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.storage import Range
from siftgpu.matching.distances import COLUMN_BYTES, ROW_BYTES
from siftgpu.matching.sets import (
    TILE,
    Bounds,
    Comparison,
    DescriptorSet,
    Run,
    Runs,
    keypoint_record,
    length_of,
)


class CudaDescriptors(NamedTuple):
    """A set in CUDA's memory, with the fields of `DeviceDescriptors`."""

    length: int
    tiles: CudaArray
    keypoints: CudaArray | None
    bounds: Bounds
    runs: Runs

    @property
    def nbytes(self) -> int:
        return self.tiles.nbytes + (0 if self.keypoints is None else self.keypoints.nbytes)

    @classmethod
    def of(cls, gpu: cuda.Gpu, source: DescriptorSet) -> CudaDescriptors:
        runs, keypoints = source.runs, None
        tiles = arranged(gpu, source.descriptors, [(run.tile, run.length) for run in runs])
        if source.keypoints is not None:
            keypoints = CudaArray.empty(gpu, (len(tiles) * TILE,), source.keypoints.dtype)
            gpu.upload(keypoints.address, source.keypoints)
        return cls(length_of(runs), tiles, keypoints, source.bounds, runs)


class Keys(NamedTuple):
    """What a search leaves for match_candidates.comp."""

    rows: Range
    columns: Range
    keypoints: list[tuple[Range, Range]]  # of each pair's two sets, if they have any


def start_search(
    scratch: Scratch,
    pairs: Sequence[Comparison[CudaDescriptors]],
    tops: Sequence[int],
    lefts: Sequence[int],
    *,
    cross_check: bool,
) -> Keys:
    """Start the search, and return what it fills. That is ready once CUDA's stream is idle.

    `tops` and `lefts` are where each pair's rows and columns begin, and where the last ones end.
    """
    size = 0 if pairs[0].first.keypoints is None else keypoint_record().itemsize
    sizes = ROW_BYTES * tops[-1], COLUMN_BYTES * lefts[-1], size * tops[-1], size * lefts[-1]
    rows, columns, firsts, seconds, end = accumulate(sizes, initial=0)
    buffer = scratch.room("gathered", max(end, 1), partial(SharedBuffer, scratch.device))
    base, searches, gathered = buffer.address, [], []
    for (a, b, _), top, left in zip(pairs, tops, lefts, strict=False):
        copies = (
            Range(buffer, firsts + size * top, size * TILE * len(a.tiles)),
            Range(buffer, seconds + size * left, size * TILE * len(b.tiles)),
        )
        gathered.append(copies)
        for own, other, keys, indexed, copy in (
            (a, b, rows + ROW_BYTES * top, True, copies[0]),
            (b, a, columns + COLUMN_BYTES * left, False, copies[1]),
        ):
            source = 0 if own.keypoints is None else own.keypoints.address
            addresses = own.tiles.address, other.tiles.address, base + keys, source
            for run in own.runs:
                across = _tiles_met(run, other.runs) if indexed or cross_check else (0, 0)
                searches.append(
                    (*addresses, base + copy.offset, run.tile, run.end, *across, indexed)
                )
    cuda.nearest_two(pairs[0].first.tiles.gpu, searches)
    both = Range(buffer, rows, sizes[0]), Range(buffer, columns, sizes[1])
    return Keys(*both, gathered if size else [])


def _tiles_met(run: Run, others: Runs) -> tuple[int, int]:
    """Return where the runs that `run` meets begin and end. They follow each other."""
    met = [other for other in others if run.meets(other)]
    return (met[0].tile, met[-1].end) if met else (0, 0)
