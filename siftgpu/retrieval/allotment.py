"""Where to spend the pairs: some images overlap few others, and some more than they may choose.

There are as many pairs as if each image took its best `wanted`. A pair is the choice of the image
that ranks it higher, which leaves the other a place for its next. Every image keeps the better half
of its best, and the other pairs go to the highest scores, measured against those nearby.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from siftgpu.features import Floats
from siftgpu.retrieval.index import Ranking

_FEWEST = 4  # of its best that an image keeps. With fewer, the pairs fall into more pieces.
_BLOCK = 1024  # rows at a time


def allotted(ranking: Ranking, images: int, wanted: int) -> NDArray[np.int32]:
    """Up to `wanted` numbers for each row, and then -1. Queries follow the images, and get all."""
    found = ranking.numbers[:, :wanted].copy()
    if ranking.numbers.shape[1] <= wanted:
        return found
    ranking = Ranking(ranking.numbers[:images], ranking.scores[:images])
    worth, their_ranks = np.empty_like(ranking.scores), np.empty(ranking.scores.shape, np.int16)
    for block in (slice(top, top + _BLOCK) for top in range(0, images, _BLOCK)):
        worth[block], their_ranks[block] = _weighed(ranking, block, wanted)
    chosen = _highest(worth, int(np.count_nonzero(worth[:, :wanted] >= 0)))

    # Spare places name those that chose the image. That adds no pair, but orders the pairs so that
    # each image is loaded less often.
    theirs = chosen[ranking.numbers, their_ranks] & (their_ranks >= 0)
    spare = wanted - chosen.sum(axis=1, keepdims=True)
    chosen |= theirs & (theirs.cumsum(axis=1, dtype=np.int16) <= spare)
    filled = np.arange(wanted) < chosen.sum(axis=1, keepdims=True)
    found[:images] = -1
    found[:images][filled] = ranking.numbers[chosen]
    return found


def _weighed(ranking: Ranking, block: slice, wanted: int) -> tuple[Floats, NDArray[np.intp]]:
    """Each candidate's worth if the row may choose it, and the rank that it gives the row.

    Either is -1 where there is none.
    """
    numbers, scores = ranking.numbers[block], ranking.scores[block]
    rows = block.start + np.arange(len(numbers), dtype=np.int32)[:, None]
    ranks = np.arange(numbers.shape[1])
    their_ranks = (ranking.numbers[numbers] == rows[..., None]).argmax(axis=2)
    listed = ranking.numbers[numbers, their_ranks] == rows
    own = ~listed | (ranks < their_ranks) | ((ranks == their_ranks) & (rows < numbers))
    own &= own.cumsum(axis=1) <= wanted

    # One measure for the whole collection would let a rich scene take the pairs of a bare one.
    last = ranking.scores[:, wanted - 1]
    usual = np.sqrt(last[rows] * last[numbers].mean(axis=1, keepdims=True))
    worth = (scores + listed * ranking.scores[numbers, their_ranks]) / np.maximum(usual, 1e-9)
    worth[:, ranks < np.clip(wanted / 2, _FEWEST, wanted)] = np.inf
    return np.where(own, worth, np.float32(-1)), np.where(listed, their_ranks, -1)


def _highest(values: Floats, count: int) -> NDArray[np.bool_]:
    """Of equals, those in the first columns."""
    least = np.partition(values, -count, axis=None)[-count]
    chosen: NDArray[np.bool_] = values > least
    chosen.T.flat[np.flatnonzero(least == values.T)[: count - chosen.sum()]] = True
    return chosen
