"""Work on a pool of threads, with the results in the order of the inputs."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")


def cores() -> int:
    """Those that this process may run on, which in a container can be few of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class OrderedQueue(Generic[T]):
    """First in, first out. Leaving its `with` block drops the work that has not begun."""

    def __init__(self, threads: int, name: str, *, wait: bool = True) -> None:
        """With `wait`, leaving the block waits for the work that has begun."""
        self._pool, self._wait = ThreadPoolExecutor(threads, name), wait
        self._futures: deque[Future[T]] = deque()

    def put(self, work: Callable[..., T], *arguments: Any) -> None:
        self._futures.append(self._pool.submit(work, *arguments))

    def put_result(self, result: T) -> None:
        """One that needs no work takes its turn among the others."""
        self._futures.append(Future())
        self._futures[-1].set_result(result)

    def get(self) -> T:
        """The oldest result, once it is ready. Raises what its work raised."""
        return self._futures.popleft().result()

    def due(self, backlog: int) -> bool:
        """Whether the oldest result is ready, or more than `backlog` are under way."""
        return bool(self._futures) and (len(self) > backlog or self._futures[0].done())

    def results(self, backlog: int = 0) -> Iterator[T]:
        """The results that are due. Without a backlog, that is all of them."""
        while self.due(backlog):
            yield self.get()

    def __len__(self) -> int:
        return len(self._futures)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pool.shutdown(self._wait, cancel_futures=True)
