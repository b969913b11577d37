"""Decoding a baseline JPEG file's luma with jpeg.cu.

nvJPEG is not used because it does not tell of damage. It then gives other pixels than libjpeg
does, some of them from the file before.
"""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftgpu.cuda.arrays import CudaArray

if TYPE_CHECKING:
    from siftgpu.cuda.driver import Gpu

_CHUNK, _THREADS, _CHUNK_BYTES = 128, 256, 16  # as in jpeg.cu
_ROUNDS = 4  # a flat area of over 64 kB of codes may need more, and goes to the CPU


class Scan(NamedTuple):
    """What a file's header tells."""

    size: tuple[int, int]
    sampling: tuple[int, int]  # blocks of luma in a unit, across and down
    quantisation: bytes  # of the luma
    huffman: tuple[bytes, ...]  # DC and AC of each component: 16 counts, then the symbols


@lru_cache(maxsize=16)
def _tables(huffman: tuple[bytes, ...]) -> NDArray[np.uint16]:
    tables = np.zeros((6, 2**16), np.uint16)
    for table, packed in zip(tables, huffman, strict=False):
        counts, symbols = np.frombuffer(packed[:16], np.uint8), np.frombuffer(packed[16:], np.uint8)
        lengths = np.arange(1, 17, dtype=np.uint16).repeat(counts)
        entries = (lengths << 8 | symbols).repeat(2**16 >> lengths.astype(np.int32))
        table[: len(entries)] = entries
    return tables


def decode(gpu: Gpu, scan: Scan, codes: NDArray[np.uint8]) -> CudaArray | None:
    """None if the codes are damaged, or do not fall into step. For any thread."""
    (width, height), (wide, high) = scan.size, scan.sampling
    across, down = -(-width // (8 * wide)), -(-height // (8 * high))
    blocks, groups = across * down * wide * high, -(-len(codes) // (_CHUNK * _THREADS))
    unit_blocks = wide * high + len(scan.huffman) // 2 - 1
    with gpu.aside() as own:
        source, tables = (CudaArray.uploaded(own, each) for each in (codes, _tables(scan.huffman)))
        members = source.address, tables.address, wide, high, unit_blocks, across, down, 0
        job = CudaArray.uploaded(own, np.array([*members, len(codes), 0, 0, *scan.quantisation]))
        chunks = own.allocate(groups * _THREADS * _CHUNK_BYTES)
        coefficients, pixels = own.allocate(128 * blocks), own.allocate(64 * blocks)
        own.clear(coefficients)
        own.launch("jpeg:find_end", (-(-len(codes) // 1024), 1), 1024, job.address)
        for number in range(_ROUNDS):
            own.launch(
                "jpeg:fall_into_step", (groups, 1), _THREADS, job.address, chunks.address, number
            )
        places = job.address, chunks.address, coefficients.address
        own.launch("jpeg:write_coefficients", (groups, 1), _THREADS, *places)
        places = job.address, coefficients.address, pixels.address
        own.launch("jpeg:write_pixels", (-(-blocks // 128), 1), 128, *places)
        own.sleep_until_done()
        refused, complete = np.asarray(job)[9:11]
    if refused or not complete:
        return None
    strides = 8 * wide * across, 1
    return CudaArray(gpu, pixels.address, (height, width), strides, np.dtype(np.uint8), pixels)
