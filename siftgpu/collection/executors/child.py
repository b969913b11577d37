"""Runs a module's `serve` in a child process, which talks over its standard input and output.

`multiprocessing` would run the caller's main module again in each process, which only scripts with
a guard survive.
"""

from __future__ import annotations

import os
import subprocess
import sys
from typing import BinaryIO


def start_child(module: str, **variables: str) -> subprocess.Popen[bytes]:
    """Start the process, with this one's import path and these further environment variables."""
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import serve; serve()"
    return subprocess.Popen(
        [sys.executable, "-c", program, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | variables,
        start_new_session=True,  # Ctrl-C is for the parent, which then stops the child
    )


def stream_to_parent() -> BinaryIO:
    """Take over the child's standard output. What libraries print goes to standard error."""
    stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return stream
