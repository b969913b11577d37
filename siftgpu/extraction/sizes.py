"""Sizes for one pass of the pipeline: its lists, its storage and the uniforms of plan.glsl."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from siftgpu.config import Config
from siftgpu.extraction.atlas import CELL, Layout, Pair, Piece, lay_out
from siftgpu.extraction.passes import KEYPOINT, Task
from siftgpu.features import DESCRIPTOR_SIZE
from siftgpu.gl.resources import aligned
from siftgpu.images.image import LUMA

BLOCK_LEAVES = 4096  # histopyramid.glsl
STATE_BYTES = 36 + 4 * 4096  # state.glsl
HEADER_BYTES = 256  # emit.comp

_OCTAVE = struct.Struct("11if")
_SETTINGS = struct.Struct("4i12f4i4If")
_MAX_OCTAVES = 24
_NOISE = 1e-6  # DoG values below this are rounding
UNIFORM_BYTES = _MAX_OCTAVES * _OCTAVE.size + _SETTINGS.size


class Density(NamedTuple):
    """Room in each list for each pixel of the searched octaves. Enough for most photos."""

    candidates: float = 1 / 32
    keypoints: float = 1 / 160
    features: float = 1 / 200


class Capacity(NamedTuple):
    candidates: int
    keypoints: int
    features: int


@dataclass(frozen=True, eq=False)
class Plan:
    """All that the recorded commands depend on, besides the storage that they name."""

    config: Config
    piece: Piece
    channels: int
    sample_bytes: int
    density: Density
    mask_bytes: int = 0
    given: int | None = None  # room for keypoints to describe; None to detect them
    has_angles: bool = False
    ranked: bool = False

    @staticmethod
    def of(task: Task, density: Density) -> Plan:
        """The same object for like tasks, so that it keeps what it has worked out."""
        pixels = task.image.pixels
        return _shared_plan(
            *(task.config, task.piece, pixels.shape[2] if pixels.ndim == 3 else 1),
            *(pixels.itemsize, density, task.mask.bits.nbytes if task.mask else 0),
            *(None if task.given is None else len(task.given), task.has_angles, task.ranked),
        )

    @cached_property
    def layout(self) -> Layout:
        return lay_out(self.piece)

    @property
    def layers(self) -> int:
        return self.config.levels + 3

    @property
    def cell_words(self) -> int:
        return (self.config.levels + 1) // 2

    @property
    def searched_pixels(self) -> int:
        return self.layout.cells * CELL * CELL

    @property
    def capped(self) -> bool:
        return self.config.max_features is not None and self.given is None

    @cached_property
    def capacity(self) -> Capacity:
        if self.given is not None:
            return Capacity(*[max(self.given, 1)] * 3)
        room = Capacity(*(1024 + int(each * self.searched_pixels) for each in self.density))
        return room._replace(features=min(room.features, self.config.max_features or room.features))

    @cached_property
    def input_parts(self) -> dict[str, Pair]:
        """Offset and size of what goes to the device."""
        pixels = -(-self.piece.size[0] * self.piece.size[1] // 1024) * 1024
        return _packed(pixels=pixels * self.channels * self.sample_bytes, mask=self.mask_bytes)

    @cached_property
    def output_parts(self) -> dict[str, Pair]:
        """Offset and size of what comes back."""
        config, features = self.config, self.capacity.features
        columns = 3 if self.ranked else 2 if config.affine_shape else 1
        element = 4 if config.tuning.raw_descriptors else 1
        width, height = self.layout.octaves[-1].size
        return _packed(
            vectors=HEADER_BYTES + 16 * columns * features,
            responses=4 * features,
            descriptors=DESCRIPTOR_SIZE * element * features * config.descriptors,
            level=4 * width * height * self.piece.exports,
        )

    @cached_property
    def results(self) -> dict[str, tuple[tuple[int, ...], type, int]]:
        """For each array that comes back: a row's shape, the type, the offset."""
        config, parts, column = self.config, self.output_parts, 16 * self.capacity.features
        element = np.float32 if config.tuning.raw_descriptors else np.uint8
        arrays = {
            "descriptors": ((DESCRIPTOR_SIZE,), element, parts["descriptors"][0]),
            "keypoints": ((4,), np.float32, HEADER_BYTES),
            "frames": ((2, 2), np.float32, HEADER_BYTES + column),
            "ranks": ((4,), np.uint32, HEADER_BYTES + 2 * column),
            "response": ((), np.float32, parts["responses"][0]),
        }
        made = {
            "descriptors": config.descriptors,
            "frames": config.affine_shape,
            "ranks": self.ranked,
        }
        return {name: array for name, array in arrays.items() if made.get(name, True)}

    @cached_property
    def buffer_bytes(self) -> dict[str, int]:
        """The least size of each buffer that passes take turns with."""
        leaves, candidates = self.layout.cells * self.cell_words, self.capacity.candidates
        sizes = {
            "leaves": 4 * leaves + 64,  # nodes are read whole
            "blocks": 4 * 257 * -(-max(leaves, candidates) // BLOCK_LEAVES),
            "tallies": 4 * candidates + 64,
            "keypoints": KEYPOINT.itemsize * self.capacity.keypoints,
            "doubtful": 8 * self.config.peaks * self.capacity.keypoints * self.capped,
            "features": 4 * self.capacity.features,
            "state": STATE_BYTES,
            "uniforms": UNIFORM_BYTES,
        }
        return {name: aligned(max(size, 1)) for name, size in sizes.items()}

    @cached_property
    def transfer_bytes(self) -> Pair:
        into, out = (
            sum(parts[next(reversed(parts))]) for parts in (self.input_parts, self.output_parts)
        )
        return into, out

    @cached_property
    def total_bytes(self) -> int:
        width, height = self.layout.extent
        buffers = sum(self.buffer_bytes.values()) + sum(self.transfer_bytes)
        return 4 * width * height * self.layers + buffers

    @cached_property
    def largest_block(self) -> int:
        parts = [*self.input_parts.values(), *self.output_parts.values()]
        return max(*self.buffer_bytes.values(), *(size for _, size in parts))

    @cached_property
    def _octave_table(self) -> bytes:
        rows = []
        for octave in self.layout.octaves:
            # The outermost pixels have too few neighbours to be extrema.
            first = (max(a - b, 1) for a, b in zip(octave.own_first, octave.origin, strict=True))
            ends = zip(octave.own_end, octave.origin, octave.size, strict=True)
            end = (min(a - b, size - 1) for a, b, size in ends)
            where = *octave.corner, *octave.size, *first, *end, *octave.origin
            rows.append(_OCTAVE.pack(*where, octave.first_cell, 2.0**octave.number))
        return b"".join(rows).ljust(_MAX_OCTAVES * _OCTAVE.size, b"\0")

    def uniforms(self, task: Task, texture_size: Pair) -> bytes:
        config, image, searched = self.config, task.image, self.layout.searched
        gain = 1 / (image.white - image.black)
        weights = (1, 0, 0) if self.channels < 3 else LUMA[::-1] if image.bgr else LUMA
        return self._octave_table + _SETTINGS.pack(
            *(searched.start, searched.stop, *self.piece.size),
            *(1 / texture_size[0], 1 / texture_size[1], *task.enlarge),
            *(*(gain * weight for weight in weights), -gain * image.black),
            *((0, 1) if image.clip else (-1e30, 1e30)),
            min(max(config.peak_threshold, _NOISE), 1e30),
            min(config.edge_threshold + 2 + 1 / config.edge_threshold, 1e30),
            *((*task.mask.origin, *task.mask.size) if task.mask else (0, 0, 0, 0)),
            *(*self.capacity, min(config.max_features or 0, 2**31)),
            task.upright_angle,
        )


_shared_plan = lru_cache(maxsize=256)(Plan)


def _packed(**sizes: int) -> dict[str, Pair]:
    parts, offset = {}, 0
    for name, size in sizes.items():
        parts[name] = offset, aligned(max(size, 1))
        offset += parts[name][1]
    return parts
