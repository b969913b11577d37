"""Finding the images in a folder."""

from __future__ import annotations

import heapq
import os
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from siftgpu.errors import FileError, SiftWarning
from siftgpu.images.headers import shown

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k", ".heic", ".heif", ".hif", ".avif"),
)
VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".ts", ".mpg", ".mpeg"),
    *(".wmv", ".flv", ".3gp", ".mxf", ".ogv", ".y4m"),
)
# Pictures that no decoder here reads: cameras' RAW files, then other formats.
_UNREAD_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2"),
    *(".rwl", ".sr2", ".srf", ".srw", ".x3f"),
    *(".dcm", ".exr", ".fits", ".gif", ".hdr", ".insp", ".insv", ".jxl", ".mpo", ".psd", ".tga"),
)
_SYSTEM_FOLDERS = ("@eaDir", "__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found")


def find_images(
    folder: str | os.PathLike[str], passed_over: Counter[str] | None = None
) -> list[Path]:
    """The images in and below a folder, by suffix, sorted. Hidden entries are left out.

    Videos, and pictures of a kind that is not read, are counted by suffix in `passed_over`.
    """
    images = []
    for path in files_below(Path(folder)):
        suffix = path.suffix.lower()
        if suffix in SUFFIXES and not (os.path.exists(path) and path.is_fifo()):  # noqa: PTH110
            images.append(path)  # also a broken link, so that it gets reported
        elif passed_over is not None and suffix in _UNREAD_SUFFIXES + VIDEO_SUFFIXES:
            passed_over[suffix] += 1
    return sorted(images)


def files_below(top: Path) -> Iterator[Path]:
    """Follows links, and enters each folder once: by the way with the fewest links."""
    waiting, entered = [(0, top)], set()
    while waiting:
        links, folder = heapq.heappop(waiting)
        try:
            status = folder.stat()  # some file systems have no inodes
            real = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(folder)
            if real in entered:
                continue
            entered.add(real)
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError as error:
            if folder is top:
                raise FileError(f"cannot read {shown(top)}: {error.strerror}") from error
            warnings.warn(f"left out {shown(folder)}: {error.strerror}", SiftWarning, stacklevel=3)
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if os.path.isdir(entry):  # noqa: PTH112 (the entry's own method raises for a bad link)
                heapq.heappush(waiting, (links + entry.is_symlink(), folder / entry.name))
            else:
                yield folder / entry.name
