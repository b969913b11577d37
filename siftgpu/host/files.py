"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from siftgpu.errors import FileError


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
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
        with given.open("wb") if in_place else unfinished.open("xb") as stream:
            yield stream
        if not in_place:
            unfinished.replace(real)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            unfinished.unlink()
