"""Threads that serve calls in order, and the guard against forks."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from siftgpu.errors import DeviceError

T = TypeVar("T")
_owner: int | None = None  # the process that first used a driver


def is_forked_child() -> bool:
    return _owner is not None and _owner != os.getpid()


def refuse_forked_child() -> None:
    """Drivers hang in a child forked after their use. Call this before taking any lock."""
    if is_forked_child():
        raise DeviceError(
            "the GPU cannot be used in a process forked from one that has used it; "
            "start workers with multiprocessing.get_context('spawn')"
        )


def claim_process() -> None:
    """Note that a driver is about to be loaded."""
    global _owner
    refuse_forked_child()
    _owner = os.getpid()


class _Pending(Future[T]):
    def result(self, timeout: float | None = None) -> T:
        refuse_forked_child()  # where no thread would ever finish it
        return super().result(timeout)


class Worker:
    """A thread that runs calls one at a time, in the order given.

    Unlike a `ThreadPoolExecutor` it still serves while Python exits, and can change its thread.
    """

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._unfinished: set[Future[Any]] = set()
        self._start(name)
        atexit.register(self._drain)

    def _start(self, name: str) -> None:
        self._renewing = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def renew(self) -> None:
        """From within a call: have a new thread serve the calls after it."""
        self._renewing = True

    @property
    def idle(self) -> bool:
        return not self._unfinished

    @property
    def is_current(self) -> bool:
        return threading.get_ident() == self._thread.ident

    def _drain(self) -> None:
        """The process aborts if Python ends a thread that is inside OpenCV."""
        if not is_forked_child():
            self.post(lambda: None).result()

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._run(*job)
            del job  # which may hold the caller's image
            if self._renewing:
                return self._start(self._thread.name)

    def _run(self, future: Future[T], call: Callable[[], T]) -> None:
        """The thread counts as idle by the time that the result is seen."""
        if not future.set_running_or_notify_cancel():
            return self._unfinished.remove(future)
        try:
            value = call()
        except BaseException as error:
            self._unfinished.remove(future)
            future.set_exception(error)
        else:
            self._unfinished.remove(future)
            future.set_result(value)

    def post(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = _Pending()
        self._unfinished.add(future)
        self._jobs.put((future, call))
        return future

    def stop(self) -> None:
        atexit.unregister(self._drain)
        self._jobs.put(None)
