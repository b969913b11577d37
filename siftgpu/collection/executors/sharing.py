"""Cuts a job into tasks for workers in other processes."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import count, islice
from typing import Any

from siftgpu.collection.executors.worker import Worker
from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Descriptors, FeatureStore, ImagePair, MatchedPair, MemoryStore
from siftgpu.errors import SiftError
from siftgpu.features import Features
from siftgpu.retrieval.index import Ranking, Shard
from siftgpu.retrieval.signatures import Signature
from siftgpu.retrieval.tiles import Tile, in_tiles
from siftgpu.retrieval.vocabulary import Vocabulary

RETRIES = 3  # of a task whose worker died
SOFTWARE_WORKERS = 2  # for each machine; few, since each uses many cores
_MOST_SOURCES, _MOST_PAIRS, _MOST_IMAGES, _MOST_SHARDS = 64, 1024, 128, 12  # in a task

Task = tuple[Any, ...]  # a method of `Worker` that yields its results, and its arguments
Answer = tuple[list[Any], list[Warning | str]]  # a task's results, and its warnings


def answer(worker: Worker, work: Callable[..., Iterable[Any]], *arguments: Any) -> Answer:
    """Do one task in a worker's process, and catch its warnings for the job to repeat."""
    with warnings.catch_warnings(record=True) as caught:
        results = list(work(worker, *arguments))
    return results, [each.message for each in caught]


class SharedWork(ABC):
    """Does what a `Worker` does by sending tasks to processes, which must see the same files."""

    close: Callable[[], None]

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._backlog = 2 * workers  # tasks under way, so that no worker waits for the writer

    @abstractmethod
    def _answers(self, tasks: Iterable[Task]) -> Generator[Answer, None, None]:
        """Yield the answers in the tasks' order. A task is taken only when a worker is free."""

    def expect(self, options: PairOptions, verifies: bool) -> None:  # noqa: B027
        """Do nothing, since a worker builds its programs when it first needs them."""

    def extract(self, sources: Sequence[Source]) -> Generator[Features | SiftError, None, None]:
        parts = self._parts((each.absolute() for each in sources), _MOST_SOURCES)
        return self._run((Worker.extract, part) for part in parts)

    def match(
        self, pairs: Iterable[ImagePair], store: FeatureStore, options: PairOptions
    ) -> Generator[MatchedPair, None, None]:
        def tasks() -> Iterator[Task]:
            remaining = iter(pairs)
            for size in self._sizes(_MOST_PAIRS):
                part, images = [], set[int]()
                for pair in islice(remaining, size):
                    part.append(pair)
                    images.update(pair)
                    if len(images) >= _MOST_IMAGES:
                        break
                if not part:
                    return
                yield Worker.match, part, MemoryStore.of(store, part), options

        return self._run(tasks())

    def learn(self, sample: Descriptors) -> Generator[Vocabulary, None, None]:
        return self._run([(Worker.learn, sample)])

    def describe(
        self, images: Iterable[Descriptors], words: Vocabulary
    ) -> Generator[Signature, None, None]:
        parts = self._parts(images, _MOST_IMAGES)
        return self._run((Worker.describe, part, words) for part in parts)

    def search(
        self, rows: Sequence[Shard], columns: Sequence[Shard] | None, wanted: int
    ) -> Generator[Ranking, None, None]:
        def run(tiles: Iterable[Tile]) -> Generator[Ranking, None, None]:
            return self._run(
                (Worker.search, list(band), others and list(others), wanted)
                for band, others in tiles
            )

        return in_tiles(rows, columns, (_MOST_SHARDS, _MOST_SHARDS), run)

    def _sizes(self, most: int) -> Iterator[int]:
        """Yield task sizes that double with each round of the workers, to share a small job too."""
        last = most.bit_length() - 1
        return (2 ** min(index // self._workers, last) for index in count())

    def _parts(self, items: Iterable[Any], most: int) -> Iterator[list[Any]]:
        remaining = iter(items)
        for size in self._sizes(most):
            if not (part := list(islice(remaining, size))):
                return
            yield part

    def _run(self, tasks: Iterable[Task]) -> Generator[Any, None, None]:
        with closing(self._answers(tasks)) as answers:
            for results, raised in answers:
                for warning in raised:
                    warnings.warn(warning, stacklevel=2)
                yield from results


Workers = Worker | SharedWork
