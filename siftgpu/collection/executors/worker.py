"""The work on images and pairs. It is the same in this process and in a Ray actor."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from typing import Protocol

from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.pairing import Pairing
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Library, Matched, Pair
from siftgpu.config import Config
from siftgpu.errors import SiftError
from siftgpu.features import Features
from siftgpu.matching.sides import Side
from siftgpu.sift import Sift
from siftgpu.twoview.cache import CACHE_BYTES
from siftgpu.twoview.stream import PairStream


class Workers(Protocol):
    """Results come lazily, and in order."""

    def extract(self, sources: Sequence[Source]) -> Generator[Features | SiftError, None, None]: ...

    def match(
        self, pairs: Iterable[Pair], library: Library, options: PairOptions
    ) -> Generator[Matched, None, None]: ...

    def close(self) -> None: ...


class Worker:
    """One device. An image's features and camera must not change once it has been matched."""

    def __init__(self, config: Config) -> None:
        self._config, self._sift = config, Sift._with_config(config)
        self._pairing: Pairing | None = None
        self._stream: PairStream | None = None  # keeps its images from one `match` to the next

    def extract(self, sources: Sequence[Source]) -> Generator[Features | SiftError, None, None]:
        images, masks = (s.path for s in sources), (s.mask for s in sources)
        yield from self._sift.extract_many(images, masks, return_errors=True)

    def match(
        self, pairs: Iterable[Pair], library: Library, options: PairOptions
    ) -> Generator[Matched, None, None]:
        """The GPU matches and verifies one batch while the caller writes the one before."""
        if self._stream is None:
            size = min(CACHE_BYTES, (self._config.max_memory or 2 * CACHE_BYTES) // 2)
            if self._config.max_memory:
                self._sift.close()  # its storage is better spent on descriptors
            self._stream = PairStream(self._side, self._config.device, size)
        self._pairing = Pairing(library, options, self._config.normalization)
        return self._pairing.run(self._stream, pairs)

    def _side(self, image: int) -> Side:
        assert self._pairing
        return self._pairing.side(image)

    def close(self) -> None:
        self._sift.close()
        if self._stream:
            self._stream.close()
