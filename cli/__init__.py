"""The command line. Each command is a thin module, and commands.py joins them.

This module handles the process: its arguments, its standard streams and Ctrl-C. It imports nothing
slow, so that Ctrl-C is caught from the start.
"""

from __future__ import annotations

import atexit
import gc
import glob
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

INTERRUPTED = 130  # what a shell reports for Ctrl-C


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line. Returns 0 if done, 1 if an input or the device failed, 2 for misuse."""
    return _main("commands", arguments)


def colmap_main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line of the `colmap` program, as `siftgpu-colmap` does."""
    return _main("standin", arguments)


def _main(module: str, arguments: Sequence[str] | None) -> int:
    """Call the `run` function of a module of this package with the arguments."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:  # run as a program, and not called from one
        atexit.register(gc.freeze)  # skips the last garbage collection, a tenth of a short run
        gc.set_threshold(50_000)  # at 700, collections take a twentieth of a job's Python
        if sys.platform == "win32":
            words = [name for word in words for name in _expanded(word)]
    with _standard_streams():
        try:
            with _interrupt_held():
                from .errors import run_reported

                run = import_module(f"{__name__}.{module}").run
            return run_reported(run, words)
        except (KeyboardInterrupt, Exception) as error:
            # A library that is interrupted while it is imported may raise an error of its own.
            if not any(isinstance(each, KeyboardInterrupt) for each in (error, error.__context__)):
                raise
            with suppress(OSError):
                print("siftgpu: error: interrupted", file=sys.stderr)
            return INTERRUPTED


def _expanded(word: str) -> list[str]:
    """Expand `*` and `?` to file names, which a Windows shell leaves to each program."""
    if word.startswith("-") or not {"*", "?"} & set(word):
        return [word]
    pattern = word.replace("[", "[[]")  # there, brackets are ordinary characters
    return sorted(glob.glob(pattern, recursive=True)) or [word]  # noqa: PTH207 (it may be absolute)


@contextmanager
def _interrupt_held() -> Iterator[None]:
    """Delay Ctrl-C until the block ends. NumPy prints a traceback if its import is interrupted."""
    ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not ours or threading.current_thread() is not threading.main_thread():
        yield
        return
    received = []
    signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if received:
        raise KeyboardInterrupt


@contextmanager
def _standard_streams() -> Iterator[None]:
    """Discard output to a closed or unwritable standard stream, instead of printing a traceback."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115 (until the exit)
    streams = sys.stdout, sys.stderr  # click may wrap them later
    try:
        yield
    finally:
        for stream in streams:
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and complain
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def __getattr__(name: str) -> Any:
    if name == "group":
        from .commands import NAMES, group_of

        return group_of(NAMES)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
