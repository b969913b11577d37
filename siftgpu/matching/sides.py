"""One image's features as the matcher takes them, on the host and on the device."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import Floats
from siftgpu.gl.arrays import DeviceArray
from siftgpu.gl.commands import NOTHING, Commands
from siftgpu.gl.resources import Buffer
from siftgpu.shaderbag import ShaderBag, record

TILE = 128  # descriptors
TILE_BYTES = 33 * 4 * TILE  # as match_arrange.comp leaves it
_UPLOAD_BAND = 512  # tiles: within the 16 MiB that a storage block is sure to span

Bounds = tuple[float, float, float, float]  # the least x and y, then the width and height


def tiles_of(length: int) -> int:
    return -(-length // TILE)


def bands(tiles: int, band: int) -> list[tuple[int, int]]:
    """The first tile of each, and how many it has."""
    return [(start, min(tiles - start, band)) for start in range(0, tiles, band)]


def place_record() -> np.dtype[Any]:
    return record("match_place.glsl", "Place")


class Side(NamedTuple):
    descriptors: NDArray[np.uint8]
    places: NDArray[Any] | None = None  # if positions matter
    bounds: Bounds = (0.0, 0.0, 1.0, 1.0)

    @classmethod
    def placed(
        cls, descriptors: NDArray[np.uint8], xy: NDArray[Any], scale: Floats, frames: Floats | None
    ) -> Side:
        """Only the local affine filter needs `frames`. A feature at NaN matches nothing."""
        places = np.zeros(len(xy), place_record())
        places["xy"], places["scale"] = xy, scale
        if frames is None:
            return cls(descriptors, places)
        places["frame"] = frames.reshape(-1, 4)
        x, y = np.ascontiguousarray(places["xy"].T)
        left, top = (float(np.fmin.reduce(axis, initial=1e30)) for axis in (x, y))
        right, bottom = (float(np.fmax.reduce(axis, initial=-1e30)) for axis in (x, y))
        return cls(descriptors, places, (left, top, max(right - left, 1.0), max(bottom - top, 1.0)))

    @property
    def device_bytes(self) -> int:
        places = 0 if self.places is None else TILE * self.places.itemsize
        return tiles_of(len(self.descriptors)) * (TILE_BYTES + places)


class Stored(NamedTuple):
    """A side on the device. Both arrays are padded to whole tiles."""

    length: int
    tiles: DeviceArray
    places: DeviceArray | None
    bounds: Bounds

    @classmethod
    def within(cls, buffer: Buffer, side: Side) -> Stored:
        """Room for a side, in a buffer of its `device_bytes`."""
        length = len(side.descriptors)
        tiles = DeviceArray(buffer, 0, (tiles_of(length), TILE_BYTES), np.dtype(np.uint8))
        places = None
        if side.places is not None:
            places = DeviceArray(buffer, tiles.nbytes, (len(tiles) * TILE,), side.places.dtype)
        return cls(length, tiles, places, side.bounds)


class Arrival(NamedTuple):
    """A side's way to the device."""

    staging: DeviceArray  # in host memory, for the descriptors as they are packed there
    stored: Stored
    commands: Commands

    def send(self, side: Side) -> None:
        """A barrier must follow."""
        if len(side.descriptors):
            self.staging.buffer.write(side.descriptors, self.staging.offset)
        if self.stored.places is not None and side.places is not None and len(side.places):
            self.stored.places.buffer.write(side.places, self.stored.places.offset)
        self.commands.run()

    def record(self, shaders: ShaderBag) -> None:
        for start, tiles in bands(len(self.stored.tiles), _UPLOAD_BAND):
            source = self.staging[start * TILE : (start + tiles) * TILE]
            self.commands.dispatch(
                shaders.program("match_arrange"),
                (tiles, 1),
                then=NOTHING,
                arguments={"count": len(source)},
                source=source,
                target=self.stored.tiles[start : start + tiles],
            )
