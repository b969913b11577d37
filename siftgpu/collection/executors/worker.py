"""The work on images and pairs. It is the same in this process and in a Ray actor."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import lru_cache
from itertools import tee
from typing import Protocol

from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Library, Matched, Pair, Parcel, TwoView, View
from siftgpu.config import Config
from siftgpu.errors import SiftError
from siftgpu.features import Features, Matches
from siftgpu.host.ordered import cores
from siftgpu.matching.many import PairMatcher
from siftgpu.sift import Sift

_CACHE_BYTES = 2**29  # of descriptors on the GPU
_VIEWS = 256  # images whose positions are kept at hand
_BACKLOG = 1024  # pairs that may wait for verification


class Workers(Protocol):
    """Results come lazily, and in order."""

    def extract(self, sources: Sequence[Source]) -> Generator[Features | SiftError, None, None]: ...

    def match(
        self, pairs: Iterable[Pair], library: Library, options: PairOptions
    ) -> Generator[Matched, None, None]: ...

    def close(self) -> None: ...


class Worker:
    """One device and this machine's cores. An image's features must not change once matched."""

    def __init__(self, config: Config) -> None:
        self._config, self._sift = config, Sift._with_config(config)
        self._library: Library = Parcel({})
        self._matcher: PairMatcher[int] | None = None

    def extract(self, sources: Sequence[Source]) -> Generator[Features | SiftError, None, None]:
        images, masks = (s.path for s in sources), (s.mask for s in sources)
        yield from self._sift.extract_many(images, masks, return_errors=True)

    def match(
        self, pairs: Iterable[Pair], library: Library, options: PairOptions
    ) -> Generator[Matched, None, None]:
        """The GPU matches, a pool verifies and the caller writes, all at once."""
        self._library, view = library, lru_cache(_VIEWS)(library.view)
        backlog: deque[Matched | Future[Matched]] = deque()
        ours, theirs = tee(pairs)
        pool = ThreadPoolExecutor(cores(), "siftgpu-verify")
        try:
            with closing(self._pair_matcher().match(theirs)) as results:
                for pair, matches in zip(ours, results, strict=True):
                    if library.verifies:
                        backlog.append(_verify(pool, pair, matches, view(pair[0]), view(pair[1])))
                    else:
                        backlog.append(Matched(pair, matches, None))
                    while backlog and (len(backlog) > _BACKLOG or _is_done(backlog[0])):
                        yield _result(backlog.popleft())
            yield from map(_result, backlog)
        finally:
            pool.shutdown(cancel_futures=True)

    def _pair_matcher(self) -> PairMatcher[int]:
        if self._matcher is None:
            self._sift.close()  # its storage is better spent on descriptors
            self._matcher = PairMatcher(
                lambda image: self._library.descriptors(image),
                cache_bytes=min(_CACHE_BYTES, (self._config.max_memory or 2 * _CACHE_BYTES) // 2),
                device=self._config.device,
            )
        return self._matcher

    def close(self) -> None:
        self._sift.close()
        if self._matcher:
            self._matcher.close()


def _verify(
    pool: ThreadPoolExecutor, pair: Pair, matches: Matches, a: View, b: View
) -> Matched | Future[Matched]:
    from siftgpu.collection import twoview

    if len(matches) < twoview.MIN_INLIERS:  # as most pairs are: not worth a thread's waking
        return Matched(pair, matches, TwoView())
    return pool.submit(lambda: Matched(pair, matches, twoview.estimate(a, b, matches.pairs)))


def _is_done(entry: Matched | Future[Matched]) -> bool:
    return isinstance(entry, Matched) or entry.done()


def _result(entry: Matched | Future[Matched]) -> Matched:
    return entry if isinstance(entry, Matched) else entry.result()
