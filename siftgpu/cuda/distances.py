"""Nearest neighbours on tensor cores: distances.cu in place of match_distances.comp."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from siftgpu.cuda.arrays import CudaArray
from siftgpu.cuda.starting import accelerator
from siftgpu.gpu.device import Device

if TYPE_CHECKING:
    from siftgpu.cuda.driver import Gpu

_LEAST_CAPABILITY = 80  # Ampere
_SECONDS_SAVED = 7e-12  # for each pair of descriptors, on an H100
_TILE, _TILE_BYTES = 128, 128 * (128 + 4)


def expect_matching(device: Device, products: float) -> None:
    """Say how many pairs of descriptors are to come, so that CUDA may start in time."""
    accelerator(device).expect(_SECONDS_SAVED * products)


def tensor_cores(device: Device, products: float) -> Gpu | None:
    """Return the GPU if it is ready to compare this many pairs of descriptors on tensor cores."""
    gpu = accelerator(device).offer(_SECONDS_SAVED * products)
    return gpu if gpu and gpu.capability >= _LEAST_CAPABILITY else None


def arranged(
    gpu: Gpu, descriptors: NDArray[np.uint8], runs: Iterable[tuple[int, int]]
) -> CudaArray:
    """Upload one image's descriptors, and arrange them as the `Tile`s of distances.cu.

    Each of the `runs` is a first tile and a number of descriptors. What lies between is padding.
    """
    source = CudaArray.uploaded(gpu, descriptors)
    tiles = CudaArray.empty(gpu, (-(-len(descriptors) // _TILE), _TILE_BYTES), np.uint8)
    for first, count in runs:
        addresses = tiles.address + first * _TILE_BYTES, source.address + first * _TILE * 128
        gpu.launch("arrange", (-(-count // _TILE), 1), _TILE, *addresses, count)
    return tiles


def nearest_two(gpu: Gpu, searches: Sequence[tuple[int, ...]]) -> None:
    """Start searches without waiting. Each is a tuple of the members of distances.cu's `Search`."""
    if searches:
        table = np.array(searches, np.int64)
        tiles, uploaded = int((table[:, 6] - table[:, 5]).max()), CudaArray.uploaded(gpu, table)
        gpu.launch("nearest_two", (-(-tiles // 2), len(table)), 128, uploaded.address)
