"""The one loop that keeps a device busy while the caller takes earlier results."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from siftgpu.errors import DeviceError, SiftError
from siftgpu.gpu.device import Device
from siftgpu.gpu.thread import Posted, is_forked_child

T = TypeVar("T")
Tag = TypeVar("Tag")
Result = TypeVar("Result", covariant=True)


class Task(Protocol[Result]):
    """One batch of work. All methods but `await_upload` run on the device's thread."""

    device: Device

    def submit(self, meanwhile: Callable[[], None]) -> None:
        """Upload the inputs and start the device. Call `meanwhile` before any long wait."""

    def await_upload(self, submitting: Posted[None]) -> None:
        """Hold the caller's thread for as long as `submit` needs what the caller may change."""

    def collect(self) -> Result:
        """Wait for the device, download the results, and give the storage back."""

    def discard(self) -> None:
        """Give back any storage that is still held."""


class _Running(Generic[T]):
    """A task on its way. It is collected right after the next is submitted, so the GPU has work."""

    def __init__(self, task: Task[T], previous: _Running[T] | None) -> None:
        self._task, self._queue = task, task.device.queue
        self._outcome: list[T] | SiftError | None = None
        self._submitting = task.device.post(partial(self._submit, previous))
        self._collecting: Posted[None] | None = None
        if previous:
            previous._collecting = self._submitting

    def _submit(self, previous: _Running[T] | None) -> None:
        self._queue = self._task.device.queue
        collect_previous = previous._collect if previous else lambda: None
        self._task.submit(collect_previous)
        collect_previous()

    def _collect(self) -> None:
        """Collect once. An error is kept, since it is not the next task's."""
        if self._outcome is None and not self._submitting.exception():
            try:
                self._outcome = [self._task.collect()]
            except SiftError as error:
                self._outcome = error

    def await_upload(self) -> None:
        self._task.await_upload(self._submitting)

    def result(self) -> T:
        if self._outcome is None:
            self._await_outcome()
        if isinstance(self._outcome, SiftError):
            raise self._outcome
        assert self._outcome
        return self._outcome[0]

    def _await_outcome(self) -> None:
        self._submitting.result()
        if self._collecting:
            with suppress(SiftError):  # the next task raises it in its turn
                self._collecting.result()
        if self._outcome is None:
            self._task.device.post(self._collect).result()

    def abandon(self) -> None:
        """Have the task stopped and discarded, without waiting."""
        self._submitting.abandon()
        if not (self._queue.lost or is_forked_child()):
            self._task.device.post(self._discard)

    def _discard(self) -> None:
        with suppress(DeviceError):
            self._task.discard()


def pipelined(
    work: Iterable[tuple[Tag, Task[T] | None]], ahead: int
) -> Generator[tuple[Tag, T | None], None, None]:
    """Yield each tag with its task's result, lazily and in order. None passes through.

    Up to `ahead` further items have been taken from `work` by the time that one is yielded.
    """
    queue: deque[tuple[Tag, _Running[T] | None]] = deque()

    def oldest() -> tuple[Tag, T | None]:
        tag, running = queue[0]
        result = running.result() if running else None
        queue.popleft()
        return tag, result

    try:
        for tag, task in work:
            running = _Running(task, queue[-1][1] if queue else None) if task else None
            queue.append((tag, running))
            if running:
                running.await_upload()
            while len(queue) > ahead or (queue and queue[0][1] is None):
                yield oldest()
        while queue:
            yield oldest()
    finally:
        for _, running in queue:
            if running:
                running.abandon()


@contextmanager
def failing_last(inputs: Iterable[T]) -> Iterator[Iterator[T]]:
    """Give an iterator that simply ends where `inputs` raises, and raise that after the block.

    A stream reads ahead, and would otherwise lose the results of the inputs before the failure.
    """
    failure: list[Exception] = []

    def until_failure() -> Generator[Any, None, None]:
        try:
            yield from inputs
        except Exception as error:
            failure.append(error)

    with closing(until_failure()) as items:
        yield items
    if failure:
        raise failure.pop()
