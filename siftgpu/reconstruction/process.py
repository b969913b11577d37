"""Runs the mapper in a process of its own.

COLMAP's solvers cannot be interrupted, and a failed check in them aborts. In a process of their
own, Ctrl-C stops them at once and an abort becomes an error. pycolmap also loads there while the
GPU works here, and leaves the caller's signal handlers and logging alone.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from siftgpu.collection.executors.child import start_child, stream_to_parent
from siftgpu.collection.extras import require
from siftgpu.collection.report import Progress
from siftgpu.errors import FileError, SiftError
from siftgpu.reconstruction.options import ModelOptions
from siftgpu.reconstruction.report import ModelReport

_LIBRARIES = "pycolmap", "scipy"
# The linear algebra's own threads would make the model depend on the number of cores.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class MappingTask(NamedTuple):
    database: Path
    staging: Path  # an empty folder for the results
    options: ModelOptions
    report: ModelReport  # so far


class MappingProcess:
    """Owns the process, which starts at once and then waits for its one task."""

    def __init__(self) -> None:
        for module in _LIBRARIES:
            if not find_spec(module):
                require(module, "colmap")  # which says how to get it
        self._process = start_child(__name__, **_ONE_THREAD)

    def run(
        self, task: MappingTask, progress: Progress, warn: Callable[[str], None]
    ) -> ModelReport:
        """Have the models made, and pass on the progress and the warnings."""
        tasks, messages = self._process.stdin, self._process.stdout
        assert tasks and messages
        with suppress(OSError):  # if it has ended, its last message says why
            pickle.dump(task, tasks)
            tasks.flush()
        with ExitStack() as bar:
            while True:
                try:
                    message = pickle.load(messages)
                except (EOFError, pickle.UnpicklingError):
                    raise SiftError(
                        f"the mapper died (status {self._process.wait()}); {task.database} is "
                        "whole, so another --mapper can be tried without matching again"
                    ) from None
                match message:
                    case ModelReport():
                        return message
                    case SiftError():
                        raise message
                    case "warning", text:
                        warn(text)
                    case "begin", total, unit:
                        advance = bar.enter_context(progress(total, unit))
                    case "advance":
                        advance()
                    case "end":
                        bar.close()

    def close(self) -> None:
        with suppress(OSError), self._process:  # which closes its pipes, and waits
            self._process.kill()


def serve() -> None:
    """Do one task in the child. It ends at once if the parent does, which closes its input."""
    messages = stream_to_parent()

    def send(message: object) -> None:
        pickle.dump(message, messages)
        messages.flush()

    @contextmanager
    def progress(total: int, unit: str) -> Iterator[Callable[[], None]]:
        send(("begin", total, unit))
        yield partial(send, "advance")
        send("end")

    def follow_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        try:
            for module in _LIBRARIES:
                require(module, "colmap")
            from siftgpu.reconstruction.mapping.build import build

            task = pickle.load(sys.stdin.buffer)
            threading.Thread(target=follow_parent, daemon=True).start()
            send(build(task, progress, lambda text: send(("warning", text))))
        except SiftError as error:
            send(error)
        except OSError as error:
            send(FileError(f"cannot write the model: {error}"))
        except MemoryError:
            send(SiftError("the computer ran out of memory while mapping; try fewer --pairs"))
    os._exit(0)
