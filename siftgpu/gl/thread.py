"""Threads that serve calls in order, and the guard against forks."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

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


class Job(Generic[T]):
    """A call on its way through the thread. A `Future` would double the cost of a hand-off."""

    __slots__ = ("_call", "_done", "_error", "_value")

    def __init__(self, call: Callable[[], T]) -> None:
        self._call = call
        self._error: BaseException | None = None
        self._done = threading.Lock()
        self._done.acquire()

    def run(self) -> None:
        try:
            self._value = self._call()
        except BaseException as error:
            self._error = error
        del self._call

    def finish(self) -> None:
        self._done.release()

    def result(self) -> T:
        refuse_forked_child()
        with self._done:
            if self._error is not None:
                raise self._error
            return self._value


class Worker:
    """A thread that runs calls one at a time, in the order given."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Job[Any] | None] = SimpleQueue()
        self._unfinished: set[Job[Any]] = set()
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
            job.run()
            self._unfinished.remove(job)
            job.finish()
            del job
            if self._renewing:
                return self._start(self._thread.name)

    def post(self, call: Callable[[], T]) -> Job[T]:
        job = Job(call)
        self._unfinished.add(job)
        self._jobs.put(job)
        return job

    def stop(self) -> None:
        atexit.unregister(self._drain)
        self._jobs.put(None)
