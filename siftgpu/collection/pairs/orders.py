"""Lists pairs in an order that uses each image often while it is on the GPU.

Each function yields every pair once, and none holds a list of them.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from siftgpu.collection.values import ImagePair

BLOCK_SIDE = 64  # images along each side of a block of pairs
STRIP = 8  # images that are paired with a block at a time
_FAR_STEPS = (16, 32, 64, 128, 256, 512)  # from an image to its distant partners in a sequence
_RIG_STEPS = 3  # shots ahead that all of a rig's cameras are paired across


def _pair(a: int, b: int) -> ImagePair:
    return (a, b) if a < b else (b, a)


def in_order(ids: Mapping[str, int]) -> list[int]:
    """Sort images by name, with 9.jpg before 10.jpg."""

    def key(name: str) -> tuple[list[int | str], str]:
        parts = re.split(r"([0-9]+)", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    return [ids[name] for name in sorted(ids, key=key)]


def exhaustive(images: Sequence[int]) -> Iterator[ImagePair]:
    """Pair all images. They join a few at a time, so the GPU has work while the next are loaded."""
    count = len(images)
    for top in range(0, count, BLOCK_SIDE):
        for left in range(top, count, STRIP):
            for row in range(top, min(top + BLOCK_SIDE, count)):
                for column in range(max(left, row + 1), min(left + STRIP, count)):
                    yield _pair(images[row], images[column])


def across(queries: Sequence[int], images: Sequence[int]) -> Iterator[ImagePair]:
    """Pair each query with each image."""
    for top, left in product(range(0, len(queries), BLOCK_SIDE), range(0, len(images), BLOCK_SIDE)):
        for query, image in product(
            queries[top : top + BLOCK_SIDE], images[left : left + BLOCK_SIDE]
        ):
            yield _pair(query, image)


def sequential(images: Sequence[int], near: int) -> Iterator[ImagePair]:
    """Pair each image with the next `near`, and with a few far ahead."""
    steps = [*range(1, min(near + 1, len(images))), *(step for step in _FAR_STEPS if step > near)]
    for top in range(0, len(images), BLOCK_SIDE):
        for step in steps:
            for row in range(top, min(top + BLOCK_SIDE, len(images) - step)):
                yield _pair(images[row], images[row + step])


def of_rig(shots: Sequence[Sequence[int]]) -> Iterator[ImagePair]:
    """Pair the images that a rig took at once with each other, and with the next few shots."""
    for index, shot in enumerate(shots):
        later = [image for each in shots[index + 1 : index + 1 + _RIG_STEPS] for image in each]
        yield from (_pair(a, b) for a, b in (*combinations(shot, 2), *product(shot, later)))


def neighbouring(images: Sequence[int], neighbours: NDArray[np.int32]) -> Iterator[ImagePair]:
    """Pair each image with those at the indices in its row, breadth first through that graph.

    A row may be padded with -1.
    """
    seen, done = bytearray(len(images)), bytearray(len(images))
    rows, mutual = np.arange(len(images))[:, None], np.zeros(neighbours.shape, bool)
    for column in neighbours.T:
        mutual |= column[neighbours] == rows
    for start in range(len(images)):
        queue = deque([] if seen[start] else [start])
        seen[start] = True
        while queue:
            row = queue.popleft()
            for other, both in zip(neighbours[row].tolist(), mutual[row].tolist(), strict=True):
                if other < 0:
                    break
                if not (both and done[other]):
                    yield _pair(images[row], images[other])
                if not seen[other]:
                    seen[other] = True
                    queue.append(other)
            done[row] = True
