"""Keeps compiled programs on disk. A cache that is damaged or read-only only costs time."""

from __future__ import annotations

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path

from siftgpu.errors import FileError
from siftgpu.host.files import atomic_write, make_folder

_DIGEST_BYTES = 32  # a file begins with the hash of the rest


def path_for(key: object, suffix: str, root: str | None = None) -> Path:
    """Return the file for a key's `repr`, under `root` or else in the user's cache."""
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    root = root or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual)  # noqa: PTH111
    return Path(root, "siftgpu", hashlib.sha256(repr(key).encode()).hexdigest()[:32] + suffix)


def read(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    return None


def write(path: Path, code: bytes) -> None:
    with suppress(FileError):
        make_folder(path.parent)
        with atomic_write(path) as stream:
            stream.write(hashlib.sha256(code).digest() + code)
