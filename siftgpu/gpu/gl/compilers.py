"""Compiles programs in child processes, and keeps their binaries on disk.

NVIDIA's driver compiles one program at a time in a process, however many threads or contexts ask.
Those of a collection take three seconds that way, in every fresh container. The driver's own cache
cannot hold the children's work: processes that run at once each get a file, and read no other.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from siftgpu.errors import SiftError
from siftgpu.gpu import disk_cache
from siftgpu.gpu.gl import api, egl
from siftgpu.gpu.gl.program import GlProgram
from siftgpu.host.child import start_child, stream_to_parent
from siftgpu.host.ordered import cores

if TYPE_CHECKING:
    from siftgpu.gpu.gl.device import GlDevice

_MOST_CHILDREN = 3
_CHILD_VARIABLES = {"OPENBLAS_NUM_THREADS": "1", "__GL_SHADER_DISK_CACHE": "0"}


class _Job(NamedTuple):
    source: str
    path: Path  # in the cache
    binary: Future[bytes | None]  # None if the child failed


def children_to_spare() -> int:
    """Count the children that the cores have room for. A program that embeds Python gets none."""
    is_python = Path(sys.executable or "").name.startswith("python")
    return min(cores() // 2 - 1, _MOST_CHILDREN) if is_python else 0


def start_programs(device: GlDevice, sources: Sequence[str]) -> list[GlProgram]:
    """Load or build programs here until one has to be compiled, and leave the rest to children."""
    gl, children, programs = device.gl, children_to_spare(), []
    root = os.environ.get("__GL_SHADER_DISK_CACHE_PATH")  # so that both caches are kept or neither
    waiting: deque[_Job] = deque()
    for source in sources:
        path = disk_cache.path_for((device.name, device.version, source), ".bin", root)
        job = _Job(source, path, Future())
        if stored := disk_cache.read(path):
            job.binary.set_result(stored)
        elif children > 0 and gl.has_compiled:
            waiting.append(job)
        else:
            programs.append(GlProgram(gl, source))
            continue
        programs.append(GlProgram(gl, source, job.binary))
    for _ in range(min(children, len(waiting))):
        work = device.cuda_uuid, waiting
        threading.Thread(None, _feed, "siftgpu-compiler", work, daemon=True).start()
    return programs


def _feed(uuid: bytes | None, waiting: deque[_Job]) -> None:
    """Hand a child one source after another, until none is left or the child fails."""
    ends = IndexError, OSError, EOFError, pickle.UnpicklingError
    with suppress(*ends), start_child(__name__, **_CHILD_VARIABLES) as child:

        def ask(question: object) -> bytes | None:
            assert child.stdin and child.stdout
            pickle.dump(question, child.stdin)
            child.stdin.flush()
            answer: bytes | None = pickle.load(child.stdout)
            return answer

        ask(uuid)  # so that it takes no source before it has a context
        while True:
            job, binary = waiting.popleft(), None
            if job.binary.set_running_or_notify_cancel():
                try:
                    if binary := ask(job.source):
                        disk_cache.write(job.path, binary)
                finally:
                    job.binary.set_result(binary)


def serve() -> None:
    """Be the child, on the GPU with the UUID that comes first, or without one on any device.

    After a failure here, the parent compiles the program and reports any error.
    """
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
