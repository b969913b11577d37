"""Lets one dispatch serve many pairs, since recording it costs the host more than a small pair.

A bundle is the work of one dispatch. Each of its blocks covers the parts of all its members, and a
table in a uniform block tells where those lie.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.shaders import constant, record
from siftgpu.gpu.storage import Range, aligned

BLOCK_BYTES = 2**24  # that a storage block is sure to span


def most_members() -> int:
    return constant("match_bundle.glsl", "BUNDLE")


def may_join(last: Range, part: Range) -> bool:
    """Tell whether one block can cover two parts, wherever in their buffer they lie."""
    return last.buffer is part.buffer and part.buffer.size <= BLOCK_BYTES


def covering(parts: Sequence[Range], unit: int) -> tuple[Range, list[int]]:
    """Return the range that covers some parts of a buffer, and where each begins, in `unit`s."""
    start = min(part.offset for part in parts)
    end = max(part.offset + part.size for part in parts)
    return Range(parts[0].buffer, start, end - start), [(p.offset - start) // unit for p in parts]


def upload_tables(
    scratch: Scratch, file: str, name: str, tables: Sequence[list[tuple[Any, ...]]]
) -> list[Range]:
    """Upload each bundle's records, and return the uniform blocks that begin with them."""
    kind = record(file, name)
    size = most_members() * kind.itemsize
    starts = list(accumulate((aligned(len(each) * kind.itemsize) for each in tables), initial=0))
    data = np.zeros(starts[-1] + size, np.uint8)
    for table, start in zip(tables, starts, strict=False):
        np.ndarray(len(table), kind, data, start)[:] = table
    array = scratch.array(f"{name} tables", data.shape, np.uint8)
    array.upload(data)
    return [Range(array.buffer, start, size) for start in starts[:-1]]
