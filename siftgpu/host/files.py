"""Writing a file so that it appears whole or not at all, and telling files apart by content."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import BinaryIO

from siftgpu.errors import FileError

_CHUNK_BYTES = 2**23  # large, since each chunk queues twice for Python's lock


def make_folder(folder: Path) -> None:
    """With the folders above it. pathlib's own way recurses, which a deep tree is too much for."""
    try:
        missing = takewhile(lambda path: not path.is_dir(), chain([folder], folder.parents))
        for each in reversed(list(missing)):
            each.mkdir(exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the folder {folder}: {error.strerror}") from error


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Open a hidden file beside `path` that replaces it once the block ends without error.

    A link is followed. A pipe or a device, such as /dev/null, is written to and not replaced.
    """
    given, real = Path(path), Path(os.path.realpath(path))
    unfinished = real.parent / f".siftgpu-{uuid.uuid4().hex}.part"
    try:
        in_place = given.exists() and not given.is_file()
        with given.open("wb") if in_place else unfinished.open("x+b") as stream:
            yield stream
        if not in_place:
            unfinished.replace(real)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()


def unfinished_files(folder: Path) -> list[Path]:
    """Those that `atomic_write` is writing here, or left when its process was killed."""
    return list(folder.glob(".siftgpu-*.part"))


def digest(stream: BinaryIO) -> str:
    """Of a whole open file."""
    stream.seek(0)
    hashed = hashlib.sha256()
    while chunk := stream.read(_CHUNK_BYTES):
        hashed.update(chunk)
    return hashed.hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return digest(stream)
