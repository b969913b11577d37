"""Matching many pairs among the same images, whose descriptors stay on the GPU in between."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import Future
from itertools import accumulate, islice
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from siftgpu.errors import ContextLostError
from siftgpu.features import Matches
from siftgpu.gl.commands import Commands
from siftgpu.gl.discovery import open_device
from siftgpu.gl.resources import Buffer, Fence, HostBuffer, aligned
from siftgpu.matching.matcher import PAIR_BYTES, Matcher, Stored, arrange, stored_bytes
from siftgpu.matching.pair import descriptors_of
from siftgpu.matching.rules import Rules, no_matches

Key = TypeVar("Key", bound=Hashable)
_BATCH = 16  # pairs for each wait


class PairMatcher(Generic[Key]):
    """For one thread at a time. `load` is called on it for descriptors that the cache lacks.

    The cache drops the least recently used, and exceeds `cache_bytes` only if one batch does.
    """

    def __init__(
        self,
        load: Callable[[Key], NDArray[np.uint8]],
        rules: Rules | None = None,
        *,
        cache_bytes: int = 2**29,
        device: int | str | None = None,
    ) -> None:
        self._load, self._rules, self._cache_bytes = load, rules or Rules(), cache_bytes
        self._context = open_device(device)
        self._sizes: OrderedDict[Key, int] = OrderedDict()  # the cache, as this thread sees it
        self._stored: dict[Key, Stored] = {}  # and as the posted work does
        self._gl = self._context.gl  # which holds them; a reset gives the context another
        self.uploads = 0

    def match(self, pairs: Iterable[tuple[Key, Key]]) -> Generator[Matches, None, None]:
        """The matches of each pair, in order. The GPU works one batch ahead of the caller."""
        remaining = iter(pairs)
        before: Future[list[NDArray[np.int32] | None]] | None = None
        try:
            while True:
                batch = list(islice(remaining, _BATCH))
                job = self._post(batch) if batch else None
                for nearest in before.result() if before else ():
                    yield no_matches() if nearest is None else self._rules.matches(nearest)
                if (before := job) is None:
                    return
        except Exception:
            self.close()  # the two views of the cache may differ now
            raise

    def close(self) -> None:
        def release() -> None:
            while self._stored:
                self._stored.popitem()[1].buffer.close()

        self._sizes.clear()
        self._context.call(release)

    def _post(self, batch: list[tuple[Key, Key]]) -> Future[list[NDArray[np.int32] | None]]:
        wanted = dict.fromkeys(key for pair in batch for key in pair)
        new = {key: descriptors_of(self._load(key)) for key in wanted if key not in self._sizes}
        self.uploads += len(new)
        self._sizes.update((key, descriptors.nbytes) for key, descriptors in new.items())
        for key in wanted:
            self._sizes.move_to_end(key)
        dropped, held = [], sum(self._sizes.values()) if new else 0
        while held > self._cache_bytes and len(self._sizes) > len(wanted):
            key, size = self._sizes.popitem(last=False)
            dropped.append(key)
            held -= size
        return self._context.post(lambda: self._run(batch, new, dropped))

    def _run(
        self, batch: list[tuple[Key, Key]], new: dict[Key, NDArray[np.uint8]], dropped: list[Key]
    ) -> list[NDArray[np.int32] | None]:
        context, matcher = self._context, self._context.resident(Matcher)
        if self._stored and self._gl.lost:
            raise ContextLostError("the GPU lost its descriptors; the next call starts afresh")
        self._gl = context.gl
        for key in dropped:
            self._stored.pop(key).buffer.close()
        offsets = list(accumulate((aligned(each.nbytes) for each in new.values()), initial=0))
        staging = matcher.scratch.room("staging", offsets[-1], HostBuffer)
        commands = Commands(context.gl)
        for (key, descriptors), offset in zip(new.items(), offsets, strict=False):
            length = len(descriptors)
            self._stored[key] = Stored(Buffer(context, stored_bytes(length)), length)
            staging.write(descriptors, offset)
            arrange(commands, matcher.shaders, staging.part(offset), self._stored[key])
        commands.run()

        sides = [(self._stored[a], self._stored[b]) for a, b in batch]
        sizes = [aligned(PAIR_BYTES * a.length) if b.length else 0 for a, b in sides]
        out: HostBuffer = matcher.scratch.room("pairs", sum(sizes), HostBuffer)
        work = list(zip(sides, accumulate(sizes, initial=0), sizes, strict=False))
        for pair, offset, size in work:
            if size:
                commands = Commands(context.gl)
                matcher.compare(commands, *pair, self._rules, out.part(offset, size))
                commands.run()
        Fence(context).wait("matching")
        return [
            out.read((a.length, 2), np.int32, offset) if size else None
            for (a, _), offset, size in work
        ]
