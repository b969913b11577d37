"""Compiles programs in child processes, and brings their binaries back.

NVIDIA's driver compiles one program at a time in a process, however many threads or contexts ask.
Those of a collection take three seconds that way, in every fresh container. The children also fill
the driver's cache on disk, and end when they have nothing left to do.
"""

from __future__ import annotations

import pickle
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from siftgpu.errors import SiftError
from siftgpu.gpu.gl import api, egl
from siftgpu.gpu.gl.program import Binary, GlProgram
from siftgpu.host.child import start_child, stream_to_parent
from siftgpu.host.ordered import cores

_MOST_CHILDREN = 3


def children_to_spare() -> int:
    """Count the children that the cores have room for. A program that embeds Python gets none."""
    is_python = Path(sys.executable or "").name.startswith("python")
    return min(cores() // 2 - 1, _MOST_CHILDREN) if is_python else 0


def compile_elsewhere(
    uuid: bytes | None, sources: Sequence[str], children: int
) -> list[Future[Binary | None]]:
    """Start to compile for the GPU with this UUID, or else for the first EGL device.

    A result is None if the child failed. One that no child has begun can be cancelled.
    """
    binaries: list[Future[Binary | None]] = [Future() for _ in sources]
    waiting = deque(zip(sources, binaries, strict=True))
    for _ in range(children):
        threading.Thread(None, _feed, "siftgpu-compiler", (uuid, waiting), daemon=True).start()
    return binaries


def _feed(uuid: bytes | None, waiting: deque[tuple[str, Future[Binary | None]]]) -> None:
    """Hand a child one source after another, until none is left or the child fails."""
    ends = IndexError, OSError, EOFError, pickle.UnpicklingError
    with suppress(*ends), start_child(__name__, OPENBLAS_NUM_THREADS="1") as child:

        def ask(question: object) -> Binary | None:
            assert child.stdin and child.stdout
            pickle.dump(question, child.stdin)
            child.stdin.flush()
            answer: Binary | None = pickle.load(child.stdout)
            return answer

        ask(uuid)  # so that it takes no source before it has a context
        while True:
            source, future = waiting.popleft()
            if future.set_running_or_notify_cancel():
                binary = None
                try:
                    binary = ask(source)
                finally:
                    future.set_result(binary)


def serve() -> None:
    """Be the child. After a failure here, the parent compiles the program and reports any error."""
    with suppress(EOFError, BrokenPipeError, SiftError), stream_to_parent() as answers:
        uuid, devices = pickle.load(sys.stdin.buffer), egl.egl_devices()
        for device in devices:
            if uuid is None or (device.uuid() or "").replace("-", "") == f"GPU{uuid.hex()}":
                gl, answer = api.Api(device.make_current()), None
                while True:
                    pickle.dump(answer, answers)
                    answers.flush()
                    program = GlProgram(gl, pickle.load(sys.stdin.buffer))
                    program.finish()
                    answer = program.binary()
