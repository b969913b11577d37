"""Query expansion: an image is likely to overlap those that its best neighbours overlap."""

from __future__ import annotations

import numpy as np

from siftgpu.retrieval.index import Ranking

DEPTH = 50  # of the rankings to expand, at least
_SPEAKERS = 12  # an image's best, whose scores are averaged by their own likeness to it
_SHARE = 0.35  # of that average, beside an image's own score
_BLOCK = 1024  # rows at a time


def expanded(ranking: Ranking) -> Ranking:
    """Row n is image n's, and every place in it is filled.

    The new scores are sums of square roots, so that one close neighbour does not drown the others.
    """
    found = Ranking(np.empty_like(ranking.numbers), np.empty_like(ranking.scores))
    for top in range(0, len(ranking.numbers), _BLOCK):
        found.numbers[top : top + _BLOCK], found.scores[top : top + _BLOCK] = _block(ranking, top)
    return found


def _block(ranking: Ranking, top: int) -> Ranking:
    own_numbers, own_scores = (
        ranking.numbers[top : top + _BLOCK],
        np.sqrt(ranking.scores[top : top + _BLOCK]),
    )
    count, speakers, say = len(own_numbers), own_numbers[:, :_SPEAKERS], own_scores[:, :_SPEAKERS]
    say = _SHARE * say / np.maximum(say.sum(axis=1, keepdims=True), 1e-9)
    lent = say[..., None] * np.sqrt(ranking.scores[speakers, :DEPTH])
    numbers = np.hstack([own_numbers, ranking.numbers[speakers, :DEPTH].reshape(count, -1)])
    scores = np.hstack([own_scores, lent.reshape(count, -1)])

    # Sorting with its place attached gathers each number's scores, always in the same order.
    keys = np.sort(numbers.astype(np.int64) << 16 | np.arange(numbers.shape[1]))
    numbers, scores = keys >> 16, np.take_along_axis(scores, keys & 0xFFFF, 1)
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    totals = np.full(numbers.shape, -1, np.float32)
    totals.flat[firsts] = np.add.reduceat(scores.ravel(), firsts)
    totals[numbers == top + np.arange(count)[:, None]] = -1
    keys = np.sort(-totals.view(np.int32).astype(np.int64) << 32 | numbers)  # as the floats sort
    keys = keys[:, : own_numbers.shape[1]]
    return Ranking(keys.astype(np.int32), (-(keys >> 32)).astype(np.int32).view(np.float32))
