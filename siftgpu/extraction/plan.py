"""The plan for one pass of the pipeline: the room in its lists, and the sizes of its storage."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from siftgpu.config import Config
from siftgpu.extraction.atlas import CELL, Atlas, Pair, Region, lay_out
from siftgpu.extraction.passes import PassInput
from siftgpu.features import DESCRIPTOR_SIZE
from siftgpu.gl.resources import aligned
from siftgpu.shaderbag import constant, record


def pyramid_blocks(leaves: int) -> int:
    return -(-leaves // constant("list_histopyramid.glsl", "BLOCK_LEAVES"))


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
class PassPlan:
    """All that the recorded commands depend on, besides the storage that they name."""

    config: Config
    region: Region
    channels: int
    sample_bytes: int
    density: Density
    mask_bytes: int = 0
    given: int | None = None  # room for keypoints to describe; None to detect them
    has_angles: bool = False
    ranked: bool = False
    from_cuda: bool = False  # the pixels lie in memory that CUDA shares
    to_cuda: bool = False  # so do the results, but for their header

    @staticmethod
    def of(inputs: PassInput, density: Density) -> PassPlan:
        """The same object for like inputs, so that it keeps what it has worked out."""
        pixels = inputs.image.pixels
        return _shared_plan(
            *(inputs.config, inputs.region, pixels.shape[2] if pixels.ndim == 3 else 1),
            *(pixels.itemsize, density, inputs.mask.bits.nbytes if inputs.mask else 0),
            *(
                None if inputs.given is None else len(inputs.given),
                inputs.has_angles,
                inputs.ranked,
            ),
            *(not isinstance(pixels, np.ndarray), inputs.on_device),
        )

    @cached_property
    def atlas(self) -> Atlas:
        return lay_out(self.region)

    @property
    def layers(self) -> int:
        return self.config.levels + 3

    @property
    def cell_words(self) -> int:
        return (self.config.levels + 1) // 2

    @property
    def searched_pixels(self) -> int:
        return self.atlas.cells * CELL * CELL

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
        pixels = -(-self.region.size[0] * self.region.size[1] // 1024) * 1024
        return _packed(pixels=pixels * self.channels * self.sample_bytes, mask=self.mask_bytes)

    @cached_property
    def output_parts(self) -> dict[str, Pair]:
        """Offset and size of what comes back."""
        config, features = self.config, self.capacity.features
        last_column = "RANKS" if self.ranked else "FRAMES" if config.affine_shape else "KEYPOINTS"
        element = 4 if config.tuning.raw_descriptors else 1
        width, height = self.atlas.octaves[-1].size
        return _packed(
            header=record("extract_header.glsl", "Header").itemsize,
            vectors=self._column_offset(last_column) + 16 * features,
            responses=4 * features,
            descriptors=DESCRIPTOR_SIZE * element * features * config.descriptors,
            level=4 * width * height * self.region.exports,
        )

    def _column_offset(self, name: str) -> int:
        return constant("list_emit.comp", name) * aligned(16 * self.capacity.features)

    @cached_property
    def results(self) -> dict[str, tuple[tuple[int, ...], np.dtype[Any], int]]:
        """For each array of `FeatureArrays` that is made: a row's shape, the type, the offset."""
        config, start = self.config, {name: part[0] for name, part in self.output_parts.items()}
        element = "f4" if config.tuning.raw_descriptors else "u1"
        keypoints, frames, ranks = (
            start["vectors"] + self._column_offset(name)
            for name in ("KEYPOINTS", "FRAMES", "RANKS")
        )
        arrays = {
            "keypoints": (True, (4,), "f4", keypoints),
            "frames": (config.affine_shape, (2, 2), "f4", frames),
            "ranks": (self.ranked, (4,), "u4", ranks),
            "response": (True, (), "f4", start["responses"]),
            "descriptors": (config.descriptors, (DESCRIPTOR_SIZE,), element, start["descriptors"]),
        }
        return {
            name: (row, np.dtype(kind), offset)
            for name, (made, row, kind, offset) in arrays.items()
            if made
        }

    @cached_property
    def buffer_bytes(self) -> dict[str, int]:
        """The least size of each buffer that passes take turns with."""
        leaves, candidates = self.atlas.cells * self.cell_words, self.capacity.candidates
        block_bytes = record("list_histopyramid.glsl", "Block").itemsize
        sizes = {
            "leaves": 4 * leaves + 64,  # sixteen leaves are read together
            "blocks": block_bytes * pyramid_blocks(max(leaves, candidates)),
            "featurebits": 4 * candidates + 64,
            "keypoints": record("extract_keypoint.glsl", "Keypoint").itemsize
            * self.capacity.keypoints,
            "boundarybin": 8 * self.config.peaks * self.capacity.keypoints * self.capped,
            "features": 4 * self.capacity.features,
            "state": record("extract_state.glsl", "State").itemsize,
            "uniforms": record("extract_plan.glsl", "Plan").itemsize,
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
        width, height = self.atlas.extent
        buffers = sum(self.buffer_bytes.values()) + sum(self.transfer_bytes)
        return 4 * width * height * self.layers + buffers

    @cached_property
    def largest_block(self) -> int:
        parts = [*self.input_parts.values(), *self.output_parts.values()]
        return max(*self.buffer_bytes.values(), *(size for _, size in parts))


_shared_plan = lru_cache(maxsize=256)(PassPlan)


def _packed(**sizes: int) -> dict[str, Pair]:
    parts, offset = {}, 0
    for name, size in sizes.items():
        parts[name] = offset, aligned(max(size, 1))
        offset += parts[name][1]
    return parts
