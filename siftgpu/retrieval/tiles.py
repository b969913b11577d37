"""Cutting a search into tiles. Scores are symmetric, so two shards meet in only one of them."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np

from siftgpu.retrieval.index import Ranking, Shard

Tile = tuple[Iterator[Shard], Iterator[Shard] | None]  # rows and columns, as a search has them


def in_tiles(
    rows: Sequence[Shard],
    columns: Sequence[Shard] | None,
    size: tuple[int, int],
    run: Callable[[Iterable[Tile]], Generator[Ranking, None, None]],
) -> Generator[Ranking, None, None]:
    """A search's rankings, from those that `run` yields for tiles of up to `size` shards."""

    def shard(index: int) -> Shard:
        return columns[index - len(rows)] if columns and index >= len(rows) else rows[index]

    cuts = list(_cuts(len(rows), columns if columns is None else len(columns), *size))
    tiles = ((map(shard, band), map(shard, side) if side else None) for band, side in cuts)
    indices = (index for band, side in cuts for index in (*band, *side))
    best: dict[int, Ranking] = {}
    with closing(run(tiles)) as results:
        for index, ranking in zip(indices, results, strict=True):
            best[index] = _merged(best[index], ranking) if index in best else ranking
    yield from map(best.pop, sorted(best))


def _cuts(rows: int, columns: int | None, height: int, width: int) -> Iterator[tuple[range, range]]:
    """Columns are numbered after the rows. A tile without any searches among its rows."""
    for top in range(0, rows, height):
        band = range(rows)[top : top + height]
        if columns is None:
            yield band, range(0)
        others = range(band.stop, rows) if columns is None else range(rows, rows + columns)
        yield from ((band, others[left : left + width]) for left in range(0, len(others), width))


def _merged(first: Ranking, second: Ranking) -> Ranking:
    """The same rows' best among two sets of candidates."""
    numbers, scores = (np.hstack(both) for both in zip(first, second, strict=True))
    keys = np.sort(-scores.view(np.int32).astype(np.int64) << 32 | numbers.view(np.uint32))
    keys = keys[:, : first.numbers.shape[1]]
    return Ranking(keys.astype(np.int32), (-(keys >> 32)).astype(np.int32).view(np.float32))
