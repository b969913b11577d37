"""Does the work on images and pairs, in the same way in this process and in any other."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from siftgpu.collection.pair_options import PairOptions
from siftgpu.collection.sources import Source
from siftgpu.collection.values import Descriptors, FeatureStore, ImagePair, MatchedPair
from siftgpu.collection.verification.pipeline import PairPipeline, SetKey, prepare
from siftgpu.config import Config
from siftgpu.errors import SiftError
from siftgpu.features import Features
from siftgpu.gpu.discovery import open_device
from siftgpu.matching.sets import DescriptorSet
from siftgpu.retrieval import search, signatures, vocabulary
from siftgpu.retrieval.index import Ranking, Shard
from siftgpu.retrieval.signatures import Signature
from siftgpu.retrieval.vocabulary import Vocabulary
from siftgpu.sift import Sift
from siftgpu.twoview import nearest
from siftgpu.twoview.cache import CACHE_BYTES
from siftgpu.twoview.stream import PairStream


class Worker:
    """Works on one device. Results come lazily, and in order.

    It caches images, whose features and camera must not change once they have been matched.
    """

    def __init__(self, config: Config) -> None:
        self._config, self._sift = config, Sift._with_config(config)
        self._pipeline: PairPipeline | None = None
        self._stream: PairStream | None = None  # keeps its images from one `match` to the next
        self._expected: tuple[PairOptions, bool] | None = None

    def expect(self, options: PairOptions, verifies: bool) -> None:
        """Say that pairs will follow the extraction, so that their programs can be built early."""
        self._expected = options, verifies

    def extract(self, sources: Sequence[Source]) -> Generator[Features | SiftError, None, None]:
        def images() -> Iterator[Path]:
            for source in sources:
                yield source.path
                if self._expected:  # the device is open by now, and idle while photos are decoded
                    pairs = len(sources) * min(len(sources) // 2, 30)  # a guess
                    products = pairs * (self._config.max_features or 8192) ** 2
                    prepare(self._open_stream(), *self._expected, products)
                    self._expected = None

        yield from self._sift.extract_many(images(), (s.mask for s in sources), return_errors=True)

    def match(
        self, pairs: Iterable[ImagePair], store: FeatureStore, options: PairOptions
    ) -> Generator[MatchedPair, None, None]:
        """Match and verify pairs. The GPU does one batch while the caller writes the one before."""
        if self._config.max_memory:
            self._sift.close()  # its storage is better spent on descriptors
        self._pipeline = PairPipeline(store, options, self._config.normalization)
        return self._pipeline.run(self._open_stream(), pairs)

    def learn(self, sample: Descriptors) -> Generator[Vocabulary, None, None]:
        yield vocabulary.learn(sample, self._assign)

    def describe(
        self, images: Iterable[Descriptors], words: Vocabulary
    ) -> Generator[Signature, None, None]:
        return signatures.describe(open_device(self._config.device), images, words, self._assign)

    def _assign(self, rows: Descriptors, words: Descriptors) -> NDArray[np.int32]:
        if open_device(self._config.device).software:
            return vocabulary.assign_on_host(rows, words)
        return nearest(rows, words, 1, self._config.device)[0][:, 0]

    def search(
        self, rows: Sequence[Shard], columns: Sequence[Shard] | None, wanted: int
    ) -> Generator[Ranking, None, None]:
        """Yield a ranking for each shard of the rows, then of the columns, if there are any."""
        device = open_device(self._config.device)
        return search.search(device, rows, columns, wanted, self._config.max_memory)

    def _open_stream(self) -> PairStream:
        if self._stream is None:
            size = min(CACHE_BYTES, (self._config.max_memory or 2 * CACHE_BYTES) // 2)
            self._stream = PairStream(self._load, self._config.device, size, detached=True)
        return self._stream

    def _load(self, key: SetKey) -> DescriptorSet:
        assert self._pipeline
        return self._pipeline.descriptor_set(key)

    def close(self) -> None:
        self._sift.close()
        if self._stream:
            self._stream.close()
