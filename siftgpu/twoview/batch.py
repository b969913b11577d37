"""What all batches of pairs share: their storage, their recorded commands, and their one wait."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from siftgpu.gpu.commands import EVERYTHING, Commands
from siftgpu.gpu.device import Device
from siftgpu.gpu.memory import Scratch
from siftgpu.gpu.queue import Submission
from siftgpu.gpu.stream import Task
from siftgpu.gpu.thread import Posted

T = TypeVar("T")
Arrays = TypeVar("Arrays")
Result = TypeVar("Result")


class _Recording(NamedTuple):
    key: Hashable
    generation: int  # of the scratch buffers that the commands name
    commands: Commands
    arrays: Any


class _Workspace(Scratch):
    """The storage of one batch under way. It keeps its last commands, since sizes tend to recur."""

    recording: _Recording | None = None


def _spare_workspaces(device: Device) -> defaultdict[type, list[_Workspace]]:
    return defaultdict(list)


class PairBatch(ABC, Generic[Arrays, Result]):
    """Pairs that share one upload, one submission and one download. It is a stream's `Task`.

    `Arrays` are those that the recorded commands share with the host.
    """

    doing: ClassVar[str]  # names the work in errors

    def __init__(self, device: Device, key: Hashable) -> None:
        """Commands are reused for an equal `key`, so it must hold all that `record` depends on.

        With None, they are always recorded anew.
        """
        self.device, self._key = device, key
        self._running: tuple[Submission, _Workspace, Arrays] | None = None

    @abstractmethod
    def record(self, commands: Commands, scratch: Scratch) -> Arrays: ...

    @abstractmethod
    def upload(self, arrays: Arrays, meanwhile: Callable[[], None]) -> None: ...

    @abstractmethod
    def download(self, arrays: Arrays) -> Result: ...

    def prepare_next(self, arrays: Arrays) -> None:
        """Get ready for another run of the same commands, while the host would only wait."""

    def run(self) -> Result:
        """Do this batch alone, from any thread."""

        def work() -> Result:
            self.submit(lambda: None)
            return self.collect()

        return self.device.call(work)

    def submit(self, meanwhile: Callable[[], None]) -> None:
        self._spare = self.device.resident(_spare_workspaces)[type(self)]
        workspace = self._spare.pop() if self._spare else _Workspace(self.device)
        try:
            _, _, commands, arrays = self._recording(workspace)
            self.upload(arrays, meanwhile)
            self._running = self.device.submit(commands, self.doing), workspace, arrays
            if self._key is not None:
                self.prepare_next(arrays)
        except BaseException:
            self._running = None
            self._give_back(workspace, spoilt=True)
            raise
        workspace.pinned = True

    def _recording(self, workspace: _Workspace) -> _Recording:
        kept, workspace.recording = workspace.recording, None
        if self._key is None or not kept or kept[:2] != (self._key, workspace.generation):
            commands = self.device.commands()
            arrays = self.record(commands, workspace)
            commands.barrier(EVERYTHING)
            kept = _Recording(self._key, workspace.generation, commands, arrays)
        workspace.recording = kept
        return kept

    def await_upload(self, submitting: Posted[None]) -> None:
        submitting.result()

    def collect(self) -> Result:
        return self._finish(self.download)

    def discard(self) -> None:
        if self._running:
            self._finish(lambda _: None)

    def _finish(self, then: Callable[[Arrays], T]) -> T:
        assert self._running
        (submission, workspace, arrays), self._running, spoilt = self._running, None, True
        try:
            submission.wait()
            result, spoilt = then(arrays), False
            return result
        finally:
            self._give_back(workspace, spoilt=spoilt)

    def _give_back(self, workspace: _Workspace, *, spoilt: bool) -> None:
        workspace.pinned = False
        if spoilt:  # its commands may still be running, so its buffers are not reused
            workspace.release()
        self._spare.append(workspace)


class Detached(Generic[Result]):
    """A task whose caller goes on while it is submitted, and while the one before is awaited."""

    def __init__(self, task: Task[Result]) -> None:
        self.device, self._task = task.device, task
        self._is_posted, self._submitted = False, threading.Event()

    def submit(self, meanwhile: Callable[[], None]) -> None:
        self._task.submit(meanwhile)
        self._submitted.set()

    def await_upload(self, submitting: Posted[None]) -> None:
        submitting.add_done_callback(lambda _: self._submitted.set())  # also if it fails
        self._is_posted = True

    def await_submission(self) -> None:
        if self._is_posted:
            self._submitted.wait()

    def collect(self) -> Result:
        return self._task.collect()

    def discard(self) -> None:
        self._task.discard()
