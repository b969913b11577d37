"""One image's features as the matcher takes them, on the host and on the device.

A set may be sorted by sign, so that dark blobs are compared only with dark ones. Each sign then has
a run of whole tiles, and the keypoints tell each feature's row in the image.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import Floats
from siftgpu.gpu.arrays import DeviceArray
from siftgpu.gpu.commands import NOTHING, Commands
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import Kernel, constant, record
from siftgpu.gpu.storage import Buffer, aligned
from siftgpu.matching.guide import Guide

if TYPE_CHECKING:
    from siftgpu.matching.tensor_cores import CudaDescriptors

_KEYPOINT = "match_keypoint.glsl"
ARRANGE = Kernel.of("match_arrange")
TILE = 128  # descriptors
TILE_BYTES = 33 * 4 * TILE  # as match_arrange.comp leaves it
_UPLOAD_BAND = 512  # tiles: within the 16 MiB that a storage block is sure to span

Bounds = tuple[float, float, float, float]  # the least x and y, then the width and height
_Stored = TypeVar("_Stored", "DeviceDescriptors", "CudaDescriptors")


def tiles_of(length: int) -> int:
    return -(-length // TILE)


def keypoint_record() -> np.dtype[Any]:
    return record(_KEYPOINT, "MatchKeypoint")


class Run(NamedTuple):
    """Features of one sign that follow each other in a set, from the start of a tile."""

    sign: int  # 0 is compared with all
    tile: int
    tiles: int
    length: int

    @classmethod
    def of(cls, sign: int, tile: int, length: int) -> Run:
        return cls(sign, tile, tiles_of(length), length)

    @property
    def rows(self) -> slice:
        return slice(self.tile * TILE, self.tile * TILE + self.length)

    @property
    def end(self) -> int:
        """The tile after its last."""
        return self.tile + self.tiles

    def meets(self, other: Run) -> bool:
        return self.sign * other.sign >= 0


Runs = tuple[Run, ...]  # by rising sign; none is empty


def length_of(runs: Runs) -> int:
    return sum(run.length for run in runs)


@lru_cache(maxsize=1024)
def bands(runs: Runs, tiles: int) -> Runs:
    """Cut runs into bands of at most so many tiles."""
    return tuple(
        Run.of(run.sign, tile, min(run.rows.stop - tile * TILE, tiles * TILE))
        for run in runs
        for tile in range(run.tile, run.end, tiles)
    )


def products(first: Runs, second: Runs) -> int:
    """Count the pairs of descriptors that two sets compare."""
    return sum(a.length * b.length for a in first for b in second if a.meets(b))


class DescriptorSet(NamedTuple):
    descriptors: NDArray[np.uint8]
    keypoints: NDArray[Any] | None = None  # if positions matter
    bounds: Bounds = (0.0, 0.0, 1.0, 1.0)
    sorted_runs: Runs | None = None  # if it is sorted by sign; the arrays then have gaps

    @classmethod
    def with_keypoints(
        cls, descriptors: NDArray[np.uint8], xy: NDArray[Any], scale: Floats, frames: Floats | None
    ) -> DescriptorSet:
        """Make a set with keypoints. One at NaN matches nothing; only the filter needs `frames`."""
        keypoints = np.zeros(len(xy), keypoint_record())
        keypoints["xy"], keypoints["scale"], keypoints["row"] = xy, scale, np.arange(len(xy))
        if frames is None:
            return cls(descriptors, keypoints)
        keypoints["frame"] = frames.reshape(-1, 4)
        x, y = np.ascontiguousarray(keypoints["xy"].T)
        left, top = (float(np.fmin.reduce(axis, initial=1e30)) for axis in (x, y))
        right, bottom = (float(np.fmax.reduce(axis, initial=-1e30)) for axis in (x, y))
        bounds = left, top, max(right - left, 1.0), max(bottom - top, 1.0)
        return cls(descriptors, keypoints, bounds)

    def by_sign(self, signs: NDArray[Any]) -> DescriptorSet:
        """Sort the set, so that features of opposite `signs` are never compared."""
        runs, order = list[Run](), np.full(len(signs) + 2 * TILE, -1)
        for sign, members in enumerate((signs < 0, signs == 0, signs > 0), -1):
            if len(rows := np.flatnonzero(members)):
                runs.append(Run.of(sign, runs[-1].end if runs else 0, len(rows)))
                order[runs[-1].rows] = rows
        order = order[: runs[-1].rows.stop if runs else 0]
        if self.keypoints is None:
            keypoints = np.zeros(len(order), keypoint_record())
        else:
            whole = self.keypoints.view(f"V{self.keypoints.itemsize}")  # which is copied faster
            keypoints = whole.take(order, mode="clip").view(self.keypoints.dtype)
        keypoints["row"] = np.where(order < 0, constant(_KEYPOINT, "NO_ROW"), order)
        descriptors = self.descriptors.take(order, axis=0, mode="clip")
        return DescriptorSet(descriptors, keypoints, self.bounds, tuple(runs))

    @property
    def runs(self) -> Runs:
        count = len(self.descriptors)
        return self.sorted_runs or ((Run.of(0, 0, count),) if count else ())

    @property
    def shape(self) -> Hashable:
        """A key that is equal for two sets if the same recorded commands serve both."""
        return self.runs, self.keypoints is None, self.bounds

    @property
    def device_bytes(self) -> int:
        keypoints = 0 if self.keypoints is None else TILE * self.keypoints.itemsize
        return tiles_of(len(self.descriptors)) * (TILE_BYTES + keypoints)


class DeviceDescriptors(NamedTuple):
    """A set on the device. Both arrays are padded to whole tiles."""

    length: int
    tiles: DeviceArray
    keypoints: DeviceArray | None
    bounds: Bounds
    runs: Runs

    @classmethod
    def within(cls, buffer: Buffer, source: DescriptorSet, offset: int = 0) -> DeviceDescriptors:
        """Lay a set out in its `device_bytes` of a buffer."""
        shape, runs = (tiles_of(len(source.descriptors)), TILE_BYTES), source.runs
        tiles = DeviceArray(buffer, offset, shape, np.dtype(np.uint8))
        keypoints = None
        if source.keypoints is not None:
            offset += tiles.nbytes
            keypoints = DeviceArray(buffer, offset, (len(tiles) * TILE,), keypoint_record())
        return cls(length_of(runs), tiles, keypoints, source.bounds, runs)


class Comparison(NamedTuple, Generic[_Stored]):
    """One pair of a batch. Its rows are the first set's features, and its columns the second's."""

    first: _Stored
    second: _Stored
    guide: Guide | None = None

    @property
    def rows(self) -> int:
        return self.first.length if self.second.length else 0

    @property
    def places(self) -> int:
        """Its rows, with the gaps between their runs."""
        return self.first.runs[-1].rows.stop if self.rows else 0


def allocate_sets(
    scratch: Scratch, sets: Mapping[Hashable, DescriptorSet]
) -> dict[Hashable, DeviceDescriptors]:
    """Allocate each set's storage on the device, for one batch."""
    stored = {}
    for number, (key, each) in enumerate(sets.items()):
        buffer = scratch.room(f"descriptors {number}", each.device_bytes, scratch.device.buffer)
        stored[key] = DeviceDescriptors.within(buffer, each)
    return stored


class Uploads:
    """Copies sets to the device, which arranges each in tiles while the host copies the next."""

    def __init__(
        self,
        scratch: Scratch,
        sets: Mapping[Hashable, DescriptorSet],
        stored: Mapping[Hashable, DeviceDescriptors],
    ) -> None:
        self._device = device = scratch.device
        starts = list(accumulate((aligned(s.descriptors.nbytes) for s in sets.values()), initial=0))
        staging = scratch.room("staging", starts[-1], partial(device.buffer, host=True))
        self.steps: list[tuple[DeviceArray, DeviceDescriptors, Commands]] = []
        for (key, each), start in zip(sets.items(), starts, strict=False):
            packed = DeviceArray(staging, start, each.descriptors.shape, np.uint8)
            commands, tiles = device.commands(), stored[key].tiles
            for run in bands(each.runs, _UPLOAD_BAND):
                commands.dispatch(
                    ARRANGE,
                    (run.tiles, 1),
                    then=NOTHING,
                    arguments={"count": run.length},
                    source=packed[run.rows],
                    target=tiles[run.tile : run.end],
                )
            if len(self.steps) < len(sets) - 1:
                commands.flush()
            self.steps.append((packed, stored[key], commands))

    def send(self, sets: Iterable[DescriptorSet]) -> None:
        """Upload sets of the same shapes, in the same order. A barrier must follow."""
        for (packed, target, commands), each in zip(self.steps, sets, strict=True):
            packed.upload(each.descriptors)
            if target.keypoints is not None and each.keypoints is not None:
                target.keypoints[: len(each.keypoints)].upload(each.keypoints)
            self._device.execute(commands)
