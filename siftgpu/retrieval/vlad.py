"""Each image's likely neighbours, by VLAD over a vocabulary learned from the collection.

Jegou et al., CVPR 2010, with the intra-normalisation of Arandjelovic and Zisserman, CVPR 2013.
The vectors wait in a temporary file, and are compared block by block.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from numpy.typing import NDArray

from siftgpu.features import DESCRIPTOR_SIZE, Floats

Descriptors = NDArray[np.uint8]

_WORDS = 64
_SAMPLE_IMAGES, _SAMPLE_ROWS = 256, 32768  # that the vocabulary is learned from
_BLOCK_BYTES = 2**24  # of vectors, on each side of a comparison


def learn(images: Sequence[int], load: Callable[[int], Descriptors]) -> Floats:
    """The words: k-means of a seeded sample. There are fewer if descriptors are that scarce."""
    random = np.random.default_rng(0)
    chosen = random.permutation(len(images))[:_SAMPLE_IMAGES]
    each = _SAMPLE_ROWS // len(chosen)
    parts = (load(images[index]) for index in chosen)
    sample = np.vstack([part[random.permutation(len(part))[:each]] for part in parts])
    if len(sample) <= _WORDS:
        return np.zeros((1, DESCRIPTOR_SIZE), np.float32)
    # Given labels to start from, OpenCV leaves its global random numbers alone.
    rows = sample.astype(np.float32)
    seeds = rows[random.choice(len(rows), _WORDS, replace=False)]
    labels = _nearest_word(rows, seeds).astype(np.int32)[:, None]
    rounds = (cv2.TERM_CRITERIA_MAX_ITER, 10, 0.0)
    words = cv2.kmeans(rows, _WORDS, labels, rounds, 1, cv2.KMEANS_USE_INITIAL_LABELS)[2]
    return np.asarray(words, np.float32)


def _nearest_word(rows: Floats, words: Floats) -> NDArray[np.intp]:
    nearest: NDArray[np.intp] = (rows @ words.T - (words**2).sum(axis=1) / 2).argmax(axis=1)
    return nearest


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
    return unit


def aggregate(descriptors: Descriptors, words: Floats) -> Floats:
    """An image as one vector of unit length, or of zeros if it has no features."""
    rows = descriptors.astype(np.float32)
    members = np.zeros((len(words), len(rows)), np.float32)
    members[_nearest_word(rows, words), np.arange(len(rows))] = 1
    residuals = members @ rows - members.sum(axis=1, keepdims=True) * words
    return _unit(_unit(residuals).ravel())


def neighbours(
    vectors: Iterable[Floats], wanted: int, candidates: int, scratch: Path
) -> NDArray[np.int32]:
    """For each vector, the indices of the `wanted` most similar others, best first.

    They are chosen among the first `candidates` vectors, which must be more than `wanted`.
    """
    with tempfile.TemporaryFile(dir=scratch) as file:
        count = sum(bool(file.write(vector.tobytes())) for vector in vectors)
        size = file.tell() // count
        step = max(_BLOCK_BYTES // size, 1)
        blocks = [range(start, min(start + step, count)) for start in range(0, count, step)]
        best = np.zeros((count, wanted), np.int32)
        scores = np.full(best.shape, -np.inf, np.float32)

        def merge(rows: range, columns: range, similarity: Floats) -> None:
            both = np.hstack([scores[rows], similarity])
            both[:, wanted + max(candidates - columns.start, 0) :] = -np.inf
            indices = np.hstack([best[rows], np.broadcast_to(columns, similarity.shape)])
            kept = np.argpartition(-both, wanted - 1, axis=1)[:, :wanted]
            scores[rows], best[rows] = (np.take_along_axis(x, kept, 1) for x in (both, indices))

        for index, rows in enumerate(blocks):
            first = _read(file, rows, size)
            similarity = first @ first.T
            np.fill_diagonal(similarity, -np.inf)
            merge(rows, rows, similarity)
            for columns in blocks[index + 1 :]:
                similarity = first @ _read(file, columns, size).T
                merge(rows, columns, similarity)
                merge(columns, rows, similarity.T)
    return np.take_along_axis(best, np.argsort(-scores, axis=1), 1)


def _read(file: IO[bytes], rows: range, size: int) -> Floats:
    file.seek(rows.start * size)
    return np.frombuffer(file.read(len(rows) * size), np.float32).reshape(len(rows), -1)
