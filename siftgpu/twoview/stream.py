"""Many pairs in a row. The GPU works on one batch while the caller takes the one before."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from siftgpu.cuda import starting
from siftgpu.cuda.distances import LEAST_CAPABILITY, SECONDS_SAVED
from siftgpu.geometry import ransac
from siftgpu.geometry.models import Criteria, Fits
from siftgpu.gl.discovery import open_device
from siftgpu.gl.thread import is_forked_child
from siftgpu.matching import distances, matcher
from siftgpu.matching.rules import Rules
from siftgpu.matching.sides import Side
from siftgpu.shaderbag import Constant, ShaderBag
from siftgpu.twoview.batches import Batches, Flight, Given, Outcome, Request
from siftgpu.twoview.cache import CACHE_BYTES, CudaSideCache, SideCache

Tag = TypeVar("Tag")
Item = TypeVar("Item")


class Pace(NamedTuple):
    """A batch ends when it reaches any of the first three."""

    pairs: int
    rows: int  # features or matches
    products: int  # pairs of descriptors
    ahead: int  # batches in flight beyond the one that is awaited


# An H100 takes about 20 ms for a batch. Its lists stay within the 16 MiB that a storage block is
# sure to span. A software renderer does the work as it is submitted, so nothing can run ahead.
_PACE = Pace(pairs=128, rows=2**19 - 2**17, products=40 * 8192**2, ahead=1)
_TENSOR_PACE = _PACE._replace(rows=2 * _PACE.rows, products=2 * _PACE.products)  # NVIDIA spans more
_SOFTWARE_PACE = Pace(pairs=8, rows=2**14, products=4096**2, ahead=0)


class PairStream:
    """For one thread at a time. `load` is called on it for the sides that the device lacks.

    Work comes with tags, which are handed back with the results, in order. Work of None passes
    through. So streams can be chained, each doing what is left to do for some of the pairs.
    """

    def __init__(
        self,
        load: Callable[[Any], Side],
        device: int | str | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._load, self._context = load, open_device(device)
        self._cache = SideCache(self._context, cache_bytes)
        self._cuda_cache = CudaSideCache(self._context, cache_bytes)
        self._roomy = cache_bytes >= CACHE_BYTES  # or else the user has limited the memory
        self._lengths: dict[Hashable, int] = {}
        self._software = self._context.traits.software
        self._pace = _SOFTWARE_PACE if self._software else _PACE

    def prepare(self, rules: Rules, models: Iterable[str], guided: bool) -> None:
        """Have the driver build programs meanwhile that placed sides will need. Does not wait."""
        needed: list[tuple[str, dict[str, Constant]]] = [
            *map(distances.program, (None, True, False) if guided else (None,)),
            ("match_arrange", {}),
            *matcher.programs(rules, placed=True).items(),
            *(each for model in models for each in ransac.programs(model, self._software).items()),
            ("geometry_prepare", {}),
        ]

        def start() -> None:
            for name, constants in needed:
                self._context.resident(ShaderBag).prepare(name, **constants)

        if not self._software:  # which would build them there and then
            self._context.post(start)

    def expect(self, products: float) -> None:
        """Say how many pairs of descriptors are to come, so that CUDA may start in time."""
        starting.fast_path(self._context).expect(SECONDS_SAVED * products)

    def _cache_for(self, batch: Sequence[Request]) -> SideCache:
        """Which also decides whether OpenGL or the tensor cores search."""
        if any(request.guide for request in batch):
            return self._cache
        products = sum(self._lengths[each.first] * self._lengths[each.second] for each in batch)
        gpu = starting.fast_path(self._context).offer(SECONDS_SAVED * products)
        if not gpu or gpu.capability < LEAST_CAPABILITY:
            return self._cache
        starting.done["pairs"] += len(batch)
        return self._cuda_cache

    def match(
        self,
        requests: Iterable[tuple[Tag, Request | None]],
        rules: Rules,
        criteria: Criteria | None = None,
    ) -> Generator[tuple[Tag, Outcome | None], None, None]:
        loaded: dict[Hashable, Side] = {}  # for the batch that is being put together
        last: Flight | None = None
        cache = self._cache  # that of the last batch

        def size(request: Request) -> tuple[int, int]:
            for key in request[:2]:
                if key not in cache and key not in loaded:
                    loaded[key] = self._load(key)
                    self._lengths[key] = len(loaded[key].descriptors)
            rows, columns = self._lengths[request.first], self._lengths[request.second]
            return max(rows, columns) + 128, rows * columns

        def submit(batch: Sequence[Request]) -> Callable[[Batches], Flight]:
            nonlocal cache
            cache = used = self._cache_for(batch)
            used.pinned = True
            wanted = dict.fromkeys(key for request in batch for key in request[:2])
            new = {k: loaded.get(k) or self._load(k) for k in wanted if k not in used}
            loaded.clear()

            def start(batches: Batches) -> Flight:
                nonlocal last
                try:
                    last = batches.match(batch, new, rules, criteria, used, last)
                    return last
                except BaseException:  # it may hold sides that were never filled
                    used.close()
                    raise

            return start

        def pace() -> Pace:
            return _TENSOR_PACE if cache is self._cuda_cache and self._roomy else self._pace

        return self._run(requests, size, submit, pace)

    def verify(
        self, given: Iterable[tuple[Tag, Given | None]], criteria: Criteria
    ) -> Generator[tuple[Tag, Fits | None], None, None]:
        def submit(batch: Sequence[Given]) -> Callable[[Batches], Flight]:
            return lambda batches: batches.verify(batch, criteria)

        return self._run(
            given, lambda each: (len(each.correspondences), 0), submit, lambda: self._pace
        )

    def close(self) -> None:
        """Free the cache. The stream may still be used."""
        self._context.free(self._close_caches)

    def _close_caches(self) -> None:
        self._cache.close()
        self._cuda_cache.close()

    def _run(
        self,
        work: Iterable[tuple[Tag, Item | None]],
        size: Callable[[Item], tuple[int, int]],
        submit: Callable[[Sequence[Item]], Callable[[Batches], Flight]],
        pace: Callable[[], Pace],
    ) -> Generator[tuple[Tag, Any], None, None]:
        context, ahead = self._context, self._pace.ahead
        flying: deque[tuple[list[tuple[Tag, Item | None]], Flight | None]] = deque()
        failure: list[Exception] = []

        def start(batch: list[Item]) -> Flight:
            try:
                begin = submit(batch)
                return context.post(lambda: begin(context.resident(Batches))).result()
            finally:
                self._cache.pinned = self._cuda_cache.pinned = False

        def land() -> Iterator[tuple[Tag, Any]]:
            batch, flight = flying[0]
            results = iter(context.post(flight.land).result() if flight else ())
            flying.popleft()
            return ((tag, None if item is None else next(results)) for tag, item in batch)

        try:
            for batch in self._batches(work, size, pace, failure):
                items = [item for _, item in batch if item is not None]
                flying.append((batch, start(items) if items else None))
                while len(flying) > ahead or (flying and flying[0][1] is None):
                    yield from land()
            while flying:
                yield from land()
            if failure:
                raise failure.pop()
        finally:
            for _, flight in flying:
                if flight and not context.lost and not is_forked_child():
                    context.post(flight.abandon)

    def _batches(
        self,
        work: Iterable[tuple[Tag, Item | None]],
        size: Callable[[Item], tuple[int, int]],
        pace: Callable[[], Pace],
        failure: list[Exception],
    ) -> Iterator[list[tuple[Tag, Item | None]]]:
        """An error in the work or in loading ends them, and waits for the results before it."""
        batch: list[tuple[Tag, Item | None]] = []
        rows = products = 0
        try:
            for tag, item in work:
                more = (0, 0) if item is None else size(item)
                rows, products = rows + more[0], products + more[1]
                batch.append((tag, item))
                most = pace()
                if (
                    not 0 < rows < most.rows
                    or len(batch) >= most.pairs
                    or products >= most.products
                ):
                    yield batch
                    batch, rows, products = [], 0, 0
        except Exception as error:
            failure.append(error)
        if batch:
            yield batch
