"""The interface between the stages and a GPU. A back end implements the abstract methods."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from siftgpu.errors import ContextLostError, DeviceError, SiftError
from siftgpu.gpu.commands import Commands, Step
from siftgpu.gpu.memory import Memory
from siftgpu.gpu.queue import Queue, Submission
from siftgpu.gpu.shaders import Kernel, Origin, Program, ShaderBag
from siftgpu.gpu.storage import Buffer, Texture
from siftgpu.gpu.thread import DeviceThread, Posted, is_forked_child, refuse_forked_child
from siftgpu.host.exiting import delays_exit, end_daemon_thread

T = TypeVar("T")


class Limits(NamedTuple):
    max_texture_side: int
    max_block_bytes: int  # of one storage buffer, as a program sees it


class Device(ABC):
    """An open GPU or software renderer.

    Any thread may hand it work with `call`, `post` or `free`. Those run one at a time and in order,
    and only they may use its other methods. A lost device is opened anew by the next of them.
    """

    name: str
    version: str
    software: bool
    limits: Limits
    cuda_uuid: bytes | None = None  # of an NVIDIA GPU that can share memory with CUDA

    def __init__(self, backend: str, chore: Callable[[], None] | None = None) -> None:
        self.backend = backend
        self.turn = 0  # counts the calls
        self.thread = DeviceThread("siftgpu-device", chore)
        try:
            self.thread.post(self._start).result()
        except BaseException:
            self.thread.stop()
            raise

    def _start(self) -> None:
        self.open()
        self._residents: dict[Callable[[Device], Any], Any] = {}
        self._interrupted = False
        self.memory, self.shaders, self.queue = Memory(self), ShaderBag(self), Queue(self)

    # What a back end provides.

    @abstractmethod
    def open(self) -> None:
        """Connect to the driver, and set the attributes above. Called again after a loss."""

    @abstractmethod
    def buffer(self, size: int, *, host: bool = False) -> Buffer:
        """Allocate a buffer. The host reads and writes a `host` buffer most quickly."""

    @abstractmethod
    def texture(self, width: int, height: int, layers: int, sample_bytes: int) -> Texture: ...

    @abstractmethod
    def source(self, kernel: Kernel) -> tuple[str, list[Origin]]:
        """Return a program's text with this back end's prelude, and where each line comes from."""

    @abstractmethod
    def program(self, source: str) -> Program:
        """Start to build a compute program from its text."""

    @abstractmethod
    def encode(self, steps: Sequence[Step], programs: Mapping[Kernel, Any]) -> Callable[[], None]:
        """Return a function that sends these steps to the driver."""

    @abstractmethod
    def fence(self) -> Callable[[], bool]:
        """Start all steps sent so far. Return a function that waits, and gives False on a loss."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for all steps sent so far, and make their writes visible."""

    @abstractmethod
    def poll_errors(self, doing: str) -> None:
        """Raise a `DeviceError` if the driver has noted one since it was last asked."""

    @abstractmethod
    def free_bytes(self) -> int | None:
        """Return how much memory the GPU has free now, if its driver tells."""

    @abstractmethod
    def profile(self, commands: Commands) -> dict[str, float]:
        """Run commands, and return the GPU's milliseconds by stage."""

    # Running commands.

    def commands(self) -> Commands:
        return Commands(software=self.software)

    def execute(self, commands: Commands) -> None:
        """Send commands that prepare for the next submission, and count as a part of it."""
        if commands.encoded is None:
            commands.encoded = self.encode(commands.steps, self.shaders.build(commands.kernels()))
        commands.encoded()

    def submit(self, commands: Commands, doing: str) -> Submission:
        """Start commands without waiting. `doing` names the work in errors, such as "matching"."""
        self.queue.submitted += 1
        self.execute(commands)
        return Submission(self.queue, doing, commands.receipts)

    def reclaim(self) -> None:
        """Wait for all work, and have closed storage returned to the driver."""
        self.finish()
        self.queue.note_done(self.queue.submitted)
        self.finish()  # NVIDIA's driver frees a block only once later commands have finished

    def resident(self, kind: Callable[[Device], T]) -> T:
        """Return the device's one object of a kind. It is made on first use, and after a loss."""
        if kind not in self._residents:
            self._residents[kind] = kind(self)
        found: T = self._residents[kind]
        return found

    def checkpoint(self) -> None:
        """Raise if nobody waits for the running work any more."""
        if self.thread.is_current:
            self.thread.stop_if_abandoned()
        else:
            end_daemon_thread()

    # Handing work over.

    def post(self, work: Callable[[], T]) -> Posted[T]:
        """Queue work for the device's thread. It may leave the GPU busy."""
        refuse_forked_child()
        if not self.thread.is_current:
            end_daemon_thread()
        return self.thread.post(lambda: self._serve(work))

    @delays_exit
    def call(self, work: Callable[[], T]) -> T:
        """Do work after all that is queued, and return its result."""
        refuse_forked_child()
        return self._call(work)

    def free(self, release: Callable[[], object]) -> None:
        """Have storage released, also from a finalizer. Waits for that where it can."""
        if not is_forked_child():
            with suppress(ContextLostError):  # the storage went with the device
                (self.call if self.can_wait() else self.post)(release)

    def can_wait(self) -> bool:
        """Return False in a finalizer or signal handler that runs amid a call, or late in exit."""
        return not (self.thread.is_current or sys.is_finalizing())

    def _call(self, work: Callable[[], T]) -> T:
        return self._hand_over(lambda: self._serve(work))

    def _hand_over(self, serve: Callable[[], T]) -> T:
        if not self.can_wait():
            raise DeviceError(
                "the GPU cannot be used by a finalizer or signal handler "
                "that runs during another call or while Python exits"
            )
        return self.thread.post(serve).result()

    def _serve(self, work: Callable[[], T]) -> T:
        if self.queue.lost:
            self._start()
        return self._do(work)

    def _do(self, work: Callable[[], T]) -> T:
        self.turn += 1
        try:
            if self._interrupted:  # keep the programs, but trust no storage that it was changing
                self.memory.release_idle()
                self._interrupted = False
            return work()
        except ContextLostError:
            self.queue.lost = True
            raise
        except SiftError:
            raise
        except BaseException:  # Ctrl-C or any other signal may strike at any line
            self._interrupted = True
            raise
