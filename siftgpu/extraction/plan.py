"""The plan for one pass of the pipeline: the room in its lists, and the sizes of its storage."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from siftgpu.config import Config
from siftgpu.extraction.atlas import CELL, Atlas, Region, lay_out
from siftgpu.extraction.passes import PassInput
from siftgpu.features import DESCRIPTOR_SIZE
from siftgpu.gpu.shaders import constant, record
from siftgpu.gpu.storage import ALIGNMENT, aligned

LEAST_SHORTLIST = 16384  # fewer keypoints would not fill a large GPU


def pyramid_blocks(leaves: int) -> int:
    return -(-leaves // constant("list_histopyramid.glsl", "BLOCK_LEAVES"))


def usual_shortlist(config: Config) -> int:
    """Return how many keypoints get a shape and angles at first, or 0 for all.

    Those with the highest bounds on their scores do, and in most photos this many include all that
    the cap keeps.
    """
    if config.max_features is None or (
        config.rank == "score" and not config.tuning.has_score_bound
    ):
        return 0
    return max(config.max_features * 9 // 4, LEAST_SHORTLIST)


@cache
def header_record() -> np.dtype[Any]:
    """Return the type of an image's header, padded so that those of a batch form an array."""
    fields: Any = record("extract_header.glsl", "Header").fields
    names = list(fields)
    offsets, formats = [fields[name][1] for name in names], ["u4"] * len(names)
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": ALIGNMENT})


class Part(NamedTuple):
    """Where a block lies. Each further image of a batch has its own, `stride` bytes on."""

    buffer: str
    offset: int
    size: int
    stride: int


class Column(NamedTuple):
    """Where an array of `FeatureArrays` lies in a block, and what its rows are."""

    block: str
    offset: int
    row: tuple[int, ...]
    dtype: type[np.generic]


class Density(NamedTuple):
    """Room in each list for each pixel of the searched octaves. Enough for most photos."""

    candidates: float = 1 / 32
    keypoints: float = 1 / 160
    features: float = 1 / 200
    shortlist: float = 1.0  # its length, as a multiple of the usual one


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
    level_bytes: int = 4
    mask_bytes: int = 0
    given: int | None = None  # room for keypoints to describe; None to detect them
    has_angles: bool = False
    ranked: bool = False
    from_cuda: bool = False  # the pixels lie in memory that CUDA shares
    to_cuda: bool = False  # so do the results, but for their header
    batch: int = 1  # images

    @staticmethod
    def of(inputs: PassInput, density: Density) -> PassPlan:
        """Return the same object for like inputs, so that it keeps what it has worked out."""
        pixels = inputs.images[0].pixels
        return _shared_plan(
            inputs.config,
            inputs.region,
            channels=pixels.shape[2] if pixels.ndim == 3 else 1,
            sample_bytes=pixels.itemsize,
            density=density,
            level_bytes=inputs.level_bytes,
            mask_bytes=inputs.mask.bits.nbytes if inputs.mask else 0,
            given=None if inputs.given is None else len(inputs.given),
            has_angles=inputs.has_angles,
            ranked=inputs.ranked,
            from_cuda=not isinstance(pixels, np.ndarray),
            to_cuda=inputs.to_cuda,
            batch=len(inputs.images),
        )

    @cached_property
    def atlas(self) -> Atlas:
        return lay_out(self.region)

    @property
    def layers(self) -> int:
        return self.config.levels + 3

    @property
    def texture_shape(self) -> tuple[int, int, int]:
        return *self.atlas.extent, self.layers * self.batch

    @property
    def fine_levels(self) -> int:
        """The number of levels, from 1 on, that have remainders: see extract_remainders.glsl."""
        return self.config.levels + 1 if self.level_bytes == 2 else 0

    @property
    def cell_words(self) -> int:
        return (self.config.levels + 1) // 2

    @property
    def searched_pixels(self) -> int:
        return self.atlas.cells * CELL * CELL

    @cached_property
    def capped(self) -> bool:
        return self.config.max_features is not None and self.given is None

    @cached_property
    def shortlist_length(self) -> int:
        """About how many keypoints get a shape and angles, or 0 for all."""
        return int(self.density.shortlist * usual_shortlist(self.config)) if self.capped else 0

    @cached_property
    def capacity(self) -> Capacity:
        if self.given is not None:
            return Capacity(*[max(self.given, 1)] * 3)
        room = Capacity(*(1024 + int(each * self.searched_pixels) for each in self.density[:3]))
        return room._replace(features=min(room.features, self.config.max_features or room.features))

    @cached_property
    def pixel_bytes(self) -> int:
        """One image's bytes, in the whole groups that pyramid_ingest.comp reads."""
        pixels = -(-self.region.size[0] * self.region.size[1] // 1024) * 1024
        return pixels * self.channels * self.sample_bytes

    def _column_offset(self, name: str) -> int:
        return constant("list_emit.comp", name) * aligned(16 * self.capacity.features)

    @cached_property
    def results(self) -> dict[str, Column]:
        """The arrays of `FeatureArrays` that the pass makes."""
        config = self.config
        columns = {
            "keypoints": Column("vectors", self._column_offset("KEYPOINTS"), (4,), np.float32),
            "response": Column("responses", 0, (), np.float32),
        }
        if config.affine_shape:
            columns["frames"] = Column("vectors", self._column_offset("FRAMES"), (2, 2), np.float32)
        if self.ranked:
            columns["ranks"] = Column("vectors", self._column_offset("RANKS"), (4,), np.uint32)
        if config.descriptors:
            element = np.float32 if config.tuning.raw_descriptors else np.uint8
            columns["descriptors"] = Column("descriptors", 0, (DESCRIPTOR_SIZE,), element)
        return columns

    def _work_blocks(self) -> dict[str, int]:
        """Return the bytes of each block that stays on the device, and is a buffer of its own."""
        capacity, leaves = self.capacity, self.atlas.cells * self.cell_words
        block_bytes = record("list_histopyramid.glsl", "PyramidBlock").itemsize
        return {
            "remainders": 4 * self.atlas.words * self.fine_levels,
            "leaves": 4 * leaves + 64,  # sixteen leaves are read together
            "blocks": block_bytes * pyramid_blocks(max(leaves, capacity.candidates)),
            "featurebits": 4 * capacity.candidates + 64,
            "keypoints": record("extract_keypoint.glsl", "Keypoint").itemsize * capacity.keypoints,
            "boundarybin": 8 * self.config.peaks * capacity.keypoints * self.capped,
            "shortlist": 4 * capacity.keypoints * bool(self.shortlist_length),
            "features": 4 * capacity.features,
            "state": record("extract_state.glsl", "State").itemsize,
            "plan": record("extract_plan.glsl", "Plan").itemsize,
        }

    def _staged_blocks(self) -> dict[str, tuple[str, int]]:
        """Return the staging buffer and the bytes of each block that goes in or comes out."""
        config, features = self.config, self.capacity.features
        last_column = "RANKS" if self.ranked else "FRAMES" if config.affine_shape else "KEYPOINTS"
        element = (4 if config.tuning.raw_descriptors else 1) * config.descriptors
        width, height = self.atlas.octaves[-1].size
        output = "cuda output" if self.to_cuda else "output"
        return {
            "pixels": ("cuda input" if self.from_cuda else "input", self.pixel_bytes * self.batch),
            "mask": ("input", self.mask_bytes),
            "header": ("output", header_record().itemsize),
            "vectors": (output, self._column_offset(last_column) + 16 * features),
            "responses": (output, 4 * features),
            "descriptors": (output, DESCRIPTOR_SIZE * element * features),
            "level": (output, 4 * width * height * self.region.exports),
        }

    @cached_property
    def parts(self) -> dict[str, Part]:
        """Where each block lies, by its name in the programs."""
        blocks = {name: (name, size) for name, size in self._work_blocks().items()}
        parts: dict[str, Part] = {}
        ends: Counter[str] = Counter()
        for name, (buffer, size) in (blocks | self._staged_blocks()).items():
            size, shared = aligned(max(size, 1)), name in ("plan", "pixels", "mask")
            parts[name] = Part(buffer, ends[buffer], size, 0 if shared else size)
            ends[buffer] += size if shared else size * self.batch
        return parts

    def _buffer_bytes(self, blocks: Iterable[str]) -> dict[str, int]:
        parts = map(self.parts.__getitem__, blocks)  # a buffer's last part tells where it ends
        return {p.buffer: p.offset + p.size + p.stride * (self.batch - 1) for p in parts}

    @cached_property
    def work_bytes(self) -> dict[str, int]:
        return self._buffer_bytes(self._work_blocks())

    @cached_property
    def staging_bytes(self) -> dict[str, int]:
        return self._buffer_bytes(self._staged_blocks())

    @cached_property
    def total_bytes(self) -> int:
        buffers = self.work_bytes | self.staging_bytes
        return self.level_bytes * math.prod(self.texture_shape) + sum(buffers.values())

    @cached_property
    def largest_block(self) -> int:
        return max(part.size for part in self.parts.values())


_shared_plan = lru_cache(maxsize=256)(PassPlan)
