"""Runs a worker for each GPU of this machine, each in a process of its own."""

from __future__ import annotations

import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from queue import SimpleQueue

from siftgpu.collection.executors import sharing
from siftgpu.collection.executors.child import start_child, stream_to_parent
from siftgpu.collection.executors.sharing import Answer, SharedWork, Task, answer
from siftgpu.collection.executors.worker import Worker
from siftgpu.config import Config
from siftgpu.errors import DeviceError, SiftError, SiftWarning, SoftwareRendererWarning
from siftgpu.gpu.discovery import devices, hidden_gpus
from siftgpu.host.ordered import OrderedQueue


def every_device(software: bool) -> list[int | str]:
    """Give a device selector for each worker: every GPU, or else a few software renderers.

    Results are written in order, so a software renderer beside GPUs would only hold them up.
    """
    if not software:
        if gpus := [device.index for device in devices() if not device.software]:
            return [*gpus]
        message = "no GPU was found, so the workers do the work on the CPU, slowly"
        message += f". {hidden_gpus()}" if hidden_gpus() else ""
        warnings.warn(message, SoftwareRendererWarning, stacklevel=2)
    return ["software"] * sharing.SOFTWARE_WORKERS


def serve() -> None:
    """Answer tasks until the input ends, as it does when the parent dies."""
    tasks, answers = sys.stdin.buffer, stream_to_parent()
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError), answers:
        config = pickle.load(tasks)
        with closing(Worker(config)) as worker:
            while True:
                reply: Answer | SiftError
                try:
                    reply = answer(worker, *pickle.load(tasks))
                except SiftError as error:
                    reply = error
                pickle.dump(reply, answers, pickle.HIGHEST_PROTOCOL)
                answers.flush()


class _Child:
    """Owns one worker's process, which is started when it is needed, and again if it dies."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._closed = threading.Lock(), False

    def ask(self, task: Task) -> Answer:
        deaths: list[Warning | str] = []
        for _ in range(1 + sharing.RETRIES):
            try:
                reply = self._exchange(task)
            except (OSError, EOFError, pickle.UnpicklingError):
                death = f"the worker on device {self._config.device} died (status {self._stop()})"
                deaths.append(SiftWarning(f"{death}, and a new one did its work"))
                continue
            if isinstance(reply, SiftError):
                raise reply
            return reply[0], deaths + reply[1]
        raise DeviceError(f"{death}, {len(deaths)} times on the same task")

    def _exchange(self, task: Task) -> Answer | SiftError:
        messages: list[object] = [task]
        with self._lock:
            if self._closed:
                raise DeviceError("the workers have been stopped")
            if self._process is None:
                self._process = start_child(__name__)
                messages.insert(0, self._config)
            tasks, answers = self._process.stdin, self._process.stdout
        assert tasks and answers
        for message in messages:
            pickle.dump(message, tasks, pickle.HIGHEST_PROTOCOL)
        tasks.flush()
        reply: Answer | SiftError = pickle.load(answers)
        return reply

    def _stop(self) -> int | None:
        with self._lock:
            process, self._process = self._process, None
        if process is None:
            return None
        with suppress(OSError), process:  # which closes its pipes
            process.kill()
        return process.wait()

    def close(self) -> None:
        self._closed = True
        self._stop()


class Processes(SharedWork):
    def __init__(self, config: Config, selectors: Sequence[int | str]) -> None:
        super().__init__(len(selectors))
        self._children = [_Child(replace(config, device=device)) for device in selectors]
        self._free: SimpleQueue[_Child] = SimpleQueue()
        for child in self._children:
            self._free.put(child)

    def _answers(self, tasks: Iterable[Task]) -> Generator[Answer, None, None]:
        with OrderedQueue[Answer](self._workers, "siftgpu-worker", wait=False) as queue:
            yield from queue.map(self._ask, tasks, self._backlog)

    def _ask(self, task: Task) -> Answer:
        child = self._free.get()
        try:
            return child.ask(task)
        finally:
            self._free.put(child)

    def close(self) -> None:
        for child in self._children:
            child.close()
