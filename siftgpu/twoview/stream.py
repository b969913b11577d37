"""Many pairs in a row. The GPU works on one batch while the caller takes the one before."""

from __future__ import annotations

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

from siftgpu import cuda
from siftgpu.geometry import ransac
from siftgpu.geometry.models import Criteria, Findings
from siftgpu.gpu.discovery import open_device
from siftgpu.gpu.stream import Task, failing_last, pipelined
from siftgpu.matching import candidates, distances, matcher, screening, sets
from siftgpu.matching.bundles import BLOCK_BYTES
from siftgpu.matching.rules import Rules
from siftgpu.matching.sets import DescriptorSet
from siftgpu.twoview.batch import Detached
from siftgpu.twoview.batches import Given, MatchBatch, Outcome, Request, ScreenBatch, VerifyBatch
from siftgpu.twoview.cache import CACHE_BYTES, CudaDescriptorCache, DescriptorCache

Tag = TypeVar("Tag")
Item = TypeVar("Item")
Result = TypeVar("Result")
Batch = list[tuple[Tag, Item | None]]


class Pace(NamedTuple):
    """The size of batches. One ends when it reaches any of the first three."""

    pairs: int
    rows: int  # features or matches
    products: int  # pairs of descriptors
    ahead: int  # batches under way beyond the one that is awaited


# An H100 takes about 20 ms for a batch. Its lists stay within the 16 MiB that a storage block is
# sure to span; where blocks and memory allow, it is twice as large. A software renderer does the
# work as it is submitted, so nothing can run ahead.
GPU_PACE = Pace(pairs=128, rows=2**19 - 2**17, products=40 * 8192**2, ahead=1)
SOFTWARE_PACE = Pace(pairs=8, rows=2**14, products=4096**2, ahead=0)
_MOST_WAITING = 4  # times a pace's pairs in a batch, with those that only pass through


class PairStream:
    """Matches and verifies pairs in batches, for one thread at a time.

    Work comes with tags, which are handed back with the results, in order. Work of None passes
    through. So streams can be chained, each doing what is left to do for some of the pairs.
    """

    def __init__(
        self,
        load: Callable[[Any], DescriptorSet],
        device: int | str | None = None,
        cache_bytes: int = CACHE_BYTES,
        *,
        detached: bool = False,
    ) -> None:
        """`load` is called on the caller's thread, for each image that the device lacks.

        If `detached`, what it returns must never change. The caller then takes earlier results
        while a batch is being submitted, and the stream reads one batch further ahead.
        """
        self._load, self._device = load, open_device(device)
        self._cache = DescriptorCache(self._device, cache_bytes)
        self._cuda_cache = CudaDescriptorCache(self._device, cache_bytes)
        self._runs: dict[Hashable, sets.Runs] = {}
        self._last: Detached[Any] | None = None  # it may still be changing the caches
        pace = SOFTWARE_PACE if self._device.software else GPU_PACE
        roomy = (
            cache_bytes >= CACHE_BYTES and self._device.limits.max_block_bytes >= 2 * BLOCK_BYTES
        )
        if roomy and not self._device.software:
            pace = pace._replace(rows=2 * pace.rows, products=2 * pace.products)
        self._detached = detached and pace.ahead > 0
        self._pace = pace._replace(ahead=pace.ahead + self._detached)

    def prepare(self, rules: Rules, models: Iterable[str], guided: bool, screened: bool) -> None:
        """Have the driver build, meanwhile, the programs for matching with keypoints."""
        device = self._device
        kernels = [
            *map(distances.kernel, (None, True, False) if guided else (None,)),
            sets.ARRANGE,
            candidates.kernel(rules, with_keypoints=True),
            *[screening.AGREEMENT] * screened,
            *filter(None, matcher.kernels(rules, with_keypoints=True)),
            *(kernel for model in models for kernel in ransac.kernels(model, device.software)),
            ransac.PREPARE,
        ]
        if not device.software:  # which would build them there and then
            device.post(lambda: device.shaders.prepare(kernels))

    def expect(self, products: float) -> None:
        """Say how many pairs of descriptors are to come, so that CUDA may start in time."""
        cuda.expect_matching(self._device, products)

    def screen(
        self, requests: Iterable[tuple[Tag, Request | None]], rules: Rules
    ) -> Generator[tuple[Tag, float | None], None, None]:
        """Yield each pair's agreement. The keys are those of sets of `screening.salient`."""
        return self._search(requests, partial(ScreenBatch, rules=rules), counted=False)

    def match(
        self,
        requests: Iterable[tuple[Tag, Request | None]],
        rules: Rules,
        criteria: Criteria | None = None,
    ) -> Generator[tuple[Tag, Outcome | None], None, None]:
        return self._search(requests, partial(MatchBatch, rules=rules, criteria=criteria))

    def _search(
        self,
        requests: Iterable[tuple[Tag, Request | None]],
        kind: Callable[..., Task[list[Result]]],
        counted: bool = True,
    ) -> Generator[tuple[Tag, Result | None], None, None]:
        """Run batches of a `kind`. `counted` is whether its pairs count among those CUDA did."""
        loaded: dict[Hashable, DescriptorSet] = {}  # for the batch that is being put together
        cache, arriving = self._cache, set[Hashable]()  # the last batch's cache, and its new sets

        def products(request: Request) -> int:
            return sets.products(self._runs[request.first], self._runs[request.second])

        def share(request: Request) -> tuple[float, float]:
            tiles = 1
            for key in request[:2]:
                if not (key in cache or key in arriving or key in loaded):
                    loaded[key] = self._load(key)
                    self._runs[key] = loaded[key].runs
                tiles = max(tiles, self._runs[key][-1].end) if self._runs[key] else tiles
            return tiles * sets.TILE / self._pace.rows, products(request) / self._pace.products

        def task(batch: list[Request]) -> Task[list[Result]]:
            nonlocal cache, arriving
            if self._last:
                self._last.await_submission()
            cache = self._cache_for(batch, sum(map(products, batch)))
            cuda.done["pairs"] += len(batch) * (counted and cache is self._cuda_cache)
            cache.pinned = True
            wanted = dict.fromkeys(key for request in batch for key in request[:2])
            try:
                new = {k: loaded.get(k) or self._load(k) for k in wanted if k not in cache}
            except BaseException:
                cache.pinned = False
                raise
            loaded.clear()
            arriving, made = set(new), kind(self._device, batch, new, cache=cache)
            self._last = Detached(made) if self._detached else None
            return self._last or made

        return self._run(requests, share, task)

    def verify(
        self, given: Iterable[tuple[Tag, Given | None]], criteria: Criteria
    ) -> Generator[tuple[Tag, Findings | None], None, None]:
        return self._run(
            given,
            lambda each: (len(each.correspondences) / self._pace.rows, 0),
            lambda batch: VerifyBatch(self._device, batch, criteria),
        )

    def close(self) -> None:
        """Free the caches. The stream may still be used."""
        self._last = None
        for cache in self._cache, self._cuda_cache:
            self._device.free(cache.close)

    def _cache_for(self, batch: list[Request], products: int) -> DescriptorCache:
        """Choose between the device's own search and the tensor cores, and return its cache."""
        if any(each.guide for each in batch) or not cuda.tensor_cores(self._device, products):
            return self._cache
        return self._cuda_cache

    def _run(
        self,
        work: Iterable[tuple[Tag, Item | None]],
        share: Callable[[Item], tuple[float, float]],
        task: Callable[[list[Item]], Task[list[Result]]],
    ) -> Generator[tuple[Tag, Result | None], None, None]:
        """Yield each item's result. `share` gives its share of a batch's rows and products."""

        def with_task(
            batch: Batch[Tag, Item],
        ) -> tuple[Batch[Tag, Item], Task[list[Result]] | None]:
            items = [item for _, item in batch if item is not None]
            return batch, task(items) if items else None

        def batches(
            sized: Iterable[tuple[Tag, Item | None, tuple[float, float]]],
        ) -> Iterator[Batch[Tag, Item]]:
            batch: Batch[Tag, Item] = []
            pace, items, rows, products, running = self._pace, 0, 0.0, 0.0, False
            for tag, item, more in sized:
                batch.append((tag, item))
                items += item is not None
                rows, products = rows + more[0], products + more[1]
                full = max(rows, products) >= 1 or items >= pace.pairs
                # Passing None on at once would mean waiting for the batch that is running.
                if full or len(batch) >= _MOST_WAITING * pace.pairs or not (items or running):
                    yield batch
                    running = bool(items and pace.ahead)
                    batch, items, rows, products = [], 0, 0, 0
            if batch:
                yield batch

        shares = ((tag, item, (0, 0) if item is None else share(item)) for tag, item in work)
        with (
            failing_last(shares) as sized,
            closing(pipelined(map(with_task, batches(sized)), self._pace.ahead)) as results,
        ):
            for batch, found in results:
                remaining = iter(found or ())
                yield from ((tag, None if item is None else next(remaining)) for tag, item in batch)
