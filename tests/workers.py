"""Finding and killing the processes that a job's workers run in."""

import os
import signal
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from siftgpu.collection.report import Watcher


def descendants():
    """The command line of each process below this one, by its id."""
    parents, commands = {}, {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            commands[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
            parents[int(folder.name)] = int((folder / "stat").read_text().split(")")[-1].split()[1])
    found = [os.getpid()]
    for known in found:
        found += [child for child, parent in parents.items() if parent == known]
    return {process: commands[process] for process in found[1:]}


def workers(mark):
    return [process for process, line in descendants().items() if mark in line]


def killer(mark, killed):
    """A watcher that kills one of two workers early in each stage, and lists the stages."""

    @contextmanager
    def progress(total, unit):
        done = count(1)

        def advance():
            if next(done) == 2 and unit not in killed:  # each has answered, and has more to do
                first, _ = workers(mark)
                os.kill(first, signal.SIGKILL)
                killed.append(unit)

        yield advance

    return Watcher(lambda failure: None, progress)
